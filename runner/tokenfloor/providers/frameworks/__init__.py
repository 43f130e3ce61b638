"""Agent frameworks' messages, translated into the providers' formats for `formats.read_messages` to read."""

from tokenfloor.providers.frameworks.translation import Translation, Translator

__all__ = ["Translation", "Translator"]
