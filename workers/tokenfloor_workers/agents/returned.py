"""What an own agent returns: text, or the messages that it added, as a provider's API or a framework writes them."""

from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from tokenfloor.core.errors import CallFailed
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Message
from tokenfloor.core.usage import Usage
from tokenfloor.providers.formats import UnknownPart, system_text
from tokenfloor.providers.frameworks import Translation
from tokenfloor.providers.parsing import as_object, serialise

_SHOWN_CHARACTERS = 200
_USAGE_NAMES = {"prompt_tokens": "input_tokens", "completion_tokens": "output_tokens"}
_MAX_TOKENS = 10**9


class InvalidAgentReply(Exception):
    """An own agent returned something other than text or messages. The message continues from "the agent"."""

    def __init__(self, value: Any, wanted: str) -> None:
        text = serialise(value).decode()
        shown = text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…"
        super().__init__(f"returned {shown}, where {wanted}")


@dataclass(frozen=True)
class Returned:
    """What an own agent returned for one turn."""

    written: list[Json]  # as the agent gave them, and as it gets them back in later turns
    messages: list[Message]
    state: Json
    usage: Usage | None


def read_returned(value: Any, state: Any) -> Returned:
    """Parse an agent's return value, whose own `state` replaces the given one.

    Raises InvalidAgentReply, or CallFailed for a kind of content that tokenfloor does not know.
    """
    whole = value if isinstance(value, dict) and "reply" in value else {"reply": value}
    if unknown := whole.keys() - {"reply", "state", "usage"}:
        raise InvalidAgentReply(sorted(unknown), "only `state` and `usage` may stand beside `reply`")
    reply, state = whole["reply"], whole.get("state", state)
    if not isinstance(state, dict):
        raise InvalidAgentReply(state, "the state must be a JSON object")
    if isinstance(reply, str):
        reply = {"role": "assistant", "content": reply}
    written = reply if isinstance(reply, list) else [reply]
    messages = _messages(written)
    if not any(message.role == "assistant" for message in messages):
        raise InvalidAgentReply(reply, "text or an assistant's message was expected")
    return Returned(written, messages, state, _usage(whole.get("usage")))


def _messages(written: list[Any]) -> list[Message]:
    wanted = "text, or only the messages that the agent added, was expected"
    try:
        translation = Translation(written)
        messages = translation.read()
    except UnknownPart as part:
        if not part.malformed:  # our limit, and no failure of the agent's
            raise CallFailed(f"what the agent returned cannot be read: {part}", "an unreadable answer") from None
        raise InvalidAgentReply(written[part.index], f"{wanted}; it has {part.what}") from None
    if any(message.role == "user" for message in messages) or system_text(translation.items):
        raise InvalidAgentReply(written, wanted)
    return messages


def _usage(stated: Any) -> Usage | None:
    if stated is None:
        return None
    counts = {_USAGE_NAMES.get(name, name): count for name, count in as_object(stated).items()}
    wanted = "usage needs `input_tokens` and `output_tokens`, as whole numbers"
    try:
        usage = Usage.model_validate(counts, strict=True)
    except ValidationError:
        raise InvalidAgentReply(stated, wanted) from None
    if not {"input_tokens", "output_tokens"} <= counts.keys() or not all(0 <= n <= _MAX_TOKENS for _, n in usage):
        raise InvalidAgentReply(stated, wanted)
    return usage
