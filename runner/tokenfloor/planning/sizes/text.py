"""Estimates the tokens of text and messages with core/tokens.py. A model's fitted ratio then scales them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from tokenfloor.core.tokens import BYTES_PER_TOKEN, text_tokens
from tokenfloor.core.transcript import Message
from tokenfloor.providers.tool_calls import arguments_to_send

# What a provider's chat format adds to the text.
MESSAGE_TOKENS, TOOL_CALL_TOKENS, REQUEST_TOKENS = 4, 12, 3


@dataclass(slots=True)
class TextSize:
    """A size in tokens and in bytes."""

    tokens: float = 0
    text_bytes: float = 0  # of message text, which some limiters go by

    def __add__(self, other: "TextSize") -> "TextSize":
        return TextSize(self.tokens + other.tokens, self.text_bytes + other.text_bytes)

    def __mul__(self, factor: float) -> "TextSize":
        return TextSize(self.tokens * factor, self.text_bytes * factor)

    def __sub__(self, other: "TextSize") -> "TextSize":
        return self + other * -1

    def at(self, ratio: float) -> "TextSize":
        """Return the size for a model that counts `ratio` tokens for each estimated one."""
        return TextSize(self.tokens * ratio, self.text_bytes)


NOTHING = TextSize()
REQUEST = TextSize(REQUEST_TOKENS)


def size_of(text: str, messages: int = 0) -> TextSize:
    utf8 = text.encode(errors="replace")
    return TextSize(text_tokens(utf8) + MESSAGE_TOKENS * messages, len(utf8))


def size_of_messages(messages: Sequence[Message]) -> TextSize:
    calls = [call for message in messages for call in message.tool_calls]
    written = "".join(call.name + json.dumps(arguments_to_send(call), ensure_ascii=False) for call in calls)
    of_calls = TextSize(size_of(written).tokens + TOOL_CALL_TOKENS * len(calls))
    return size_of("".join([message.text for message in messages]), len(messages)) + of_calls


def size_of_prose(tokens: float, ratio: float) -> TextSize:
    """Return the size of text that is not written yet, and that a model with this ratio will count as `tokens`."""
    return TextSize(1, BYTES_PER_TOKEN) * (tokens / ratio)


def mean_size(sizes: Sequence[TextSize]) -> TextSize:
    return sum(sizes, NOTHING) * (1 / max(1, len(sizes)))
