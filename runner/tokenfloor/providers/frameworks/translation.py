"""Translates a list of messages, and remembers where each item came from so that an error can name its message."""

from collections.abc import Callable, Iterable, Sequence

from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Message
from tokenfloor.providers.formats import UnknownPart, converse, gemini, read_messages
from tokenfloor.providers.frameworks import ai_sdk, langchain

# Turns one message into items of a provider's format. Raises UnknownPart.
Translator = Callable[[Json], Sequence[Json]]


def from_any_framework(message: Json) -> Sequence[Json]:
    """A message that `read_messages` reads already is returned as it is."""
    for source in (gemini, converse, langchain, ai_sdk):
        if source.recognises(message):
            items: list[Json] = source.translate(message)
            return items
    return [message]


class Translation:
    """Messages in a provider's format. Raises UnknownPart, with the index of the message as it was written."""

    def __init__(self, written: Iterable[object], translate: Translator | None = None) -> None:
        self.by_message: list[Sequence[Json]] = []
        for index, message in enumerate(written):
            if not isinstance(message, dict):
                raise UnknownPart("no `role`, since it is not an object", index)
            try:
                self.by_message.append((translate or from_any_framework)(message))
            except UnknownPart as problem:
                raise UnknownPart(problem.what, index, problem.malformed) from None
        self.items = [item for items in self.by_message for item in items]

    def read(self) -> list[Message]:
        try:
            return read_messages(self.items)
        except UnknownPart as problem:
            origins = [index for index, items in enumerate(self.by_message) for _ in items]
            raise UnknownPart(problem.what, origins[problem.index], problem.malformed) from None
