"""One conversation from any kind of file, in the shape that all kinds share."""

from dataclasses import dataclass

from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Ending
from tokenfloor.core.usage import Usage
from tokenfloor.providers.formats import format_of
from tokenfloor.providers.frameworks import Translator
from tokenfloor.providers.parsing import as_object
from tokenfloor.spec.documents import Location


@dataclass(frozen=True)
class Export:
    place: Location
    fields: Json  # as docs/how-to/importing.md lists them: `messages`, `id`, `reward` and so on
    translate: Translator | None = None  # for messages that are neither a provider's nor a framework's
    ending: Ending | None = None
    usage: Usage | None = None  # where the file's own structure gives it
    notices: tuple[str, ...] = ()  # what the user should be told about the file


def usage_of(counts: object) -> Usage | None:
    """Read token counts in any API's shape."""
    names = as_object(counts)
    if "input_tokens_details" in names:  # Responses' `input_tokens` includes the cached ones, and Messages' does not
        return format_of("responses").usage({"usage": counts})
    return format_of("chat" if "prompt_tokens" in names else "messages").usage({"usage": counts})


def total_usage(calls: list[Usage | None]) -> Usage | None:
    """Add up the calls' usage. If one call's is unknown, so is the total."""
    return sum(filter(None, calls), Usage()) if calls and all(calls) else None
