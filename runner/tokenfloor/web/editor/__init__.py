"""The profile editor: change an assumption, and see the bill and the floor move."""

from tokenfloor.web.editor.app import editor_app

__all__ = ["editor_app"]
