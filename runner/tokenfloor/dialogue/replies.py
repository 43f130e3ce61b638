"""Which replies may be graded. One that was cut off or filtered is an error, and silence is the agent's failure."""

from collections.abc import Sequence

from tokenfloor.core.errors import ErrorKind
from tokenfloor.core.tokens import HIGHEST_CAP
from tokenfloor.core.transcript import Ending, Message, Turn
from tokenfloor.spec.checks import ExactlyCheck, NeverCalledCheck
from tokenfloor.spec.suite import Scenario

QUOTED_CHARACTERS = 60
SAID_NOTHING = "the agent said nothing"


def is_incomplete(reply: Message, accept_cut_off: bool = False) -> bool:
    """Whether a reply was filtered or cut off. `accept_cut_off` accepts one that has words and no tool call."""
    if reply.finish == "length":
        return not (accept_cut_off and reply.text.strip() and not reply.tool_calls)
    return reply.finish == "refusal"


def why_incomplete(reply: Message, what: str, remedy: str = "") -> str:
    """Write the error for an incomplete reply. `what` names it, and `remedy` says what to do if it was cut off."""
    if reply.finish == "refusal":
        return f"the provider refused or filtered {what}"
    words = " ".join(reply.text.split())
    tail = words if len(words) <= QUOTED_CHARACTERS else f"…{words[-QUOTED_CHARACTERS:]}"
    where = "in a tool call" if reply.tool_calls else f'after "{tail}"' if words else "before its first word"
    return f"{what} was cut off {where}" + (f": {remedy}" if remedy else "")


def kind_of_incomplete(reply: Message) -> ErrorKind:
    return "one_prompt" if reply.finish == "refusal" else "setting"


def cap_remedy(role: str, stated: int | None) -> str:
    if stated:
        return f"raise {role}.max_tokens ({stated:,}) or remove it, and start a new run"
    return (
        "the output cap could not be raised further, or the context window is full. If the model's max_output_tokens "
        f"or the key's rate limit kept the output cap under {HIGHEST_CAP:,}, raise that and resume. Otherwise set a "
        f"higher {role}.max_tokens or shorten the context, and start a new run"
    )


def last_reply(messages: Sequence[Message]) -> Message | None:
    return next((message for message in reversed(messages) if message.role == "assistant"), None)


def is_silent(messages: Sequence[Message], scenario: Scenario) -> bool:
    """Whether a turn gave the user nothing: no words, no attachment, and no tool call that the scenario asks for."""
    if any(message.role == "assistant" and (message.text.strip() or message.attachments) for message in messages):
        return False
    asked_for = set(scenario.end_on_tool)
    for check in scenario.checks:
        if isinstance(check, ExactlyCheck):
            asked_for.update(call.tool for call in check.exactly)
        elif not isinstance(check, NeverCalledCheck):
            asked_for.update(check.tool_names())
    return not any(call.name in asked_for for message in messages for call in message.tool_calls)


def ending_of_recording(turns: Sequence[Turn], scenario: Scenario, accept_cut_off: bool = False) -> Ending | None:
    """How a conversation that was played elsewhere would have ended here, if one of its answers is not whole.

    A recording may stop anywhere, so a turn with no reply, or one that stops at a tool, is not silence.
    """
    for turn in turns:
        if turn.broken or not (reply := last_reply(turn.messages)):
            continue
        if is_incomplete(reply, accept_cut_off):
            why = why_incomplete(reply, "the agent's reply")
            return Ending(by="error", reason=f"turn {turn.number}: {why}")
        if not reply.tool_calls and is_silent(turn.messages, scenario):
            return Ending(by="agent_failure", reason=f"turn {turn.number}: {SAID_NOTHING}")
    return None
