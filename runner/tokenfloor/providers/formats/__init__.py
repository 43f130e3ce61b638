"""The providers' wire formats. Nothing else reads or writes a provider's messages."""

from tokenfloor.providers.formats.content import UnknownPart, read_result
from tokenfloor.providers.formats.items import read_messages, system_text, tool_names
from tokenfloor.providers.formats.reasoning import split_reasoning

__all__ = ["UnknownPart", "read_messages", "read_result", "split_reasoning", "system_text", "tool_names"]
