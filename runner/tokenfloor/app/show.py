"""Picks the conversation that `show` prints."""

from tokenfloor.app.lookup import FoundRun
from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Turn
from tokenfloor.reports.conversations import Listed, list_conversations
from tokenfloor.spec.problems import suggestion

_MOST_USEFUL_FIRST = ("failed", "errored", "passed", "ungraded", "unfinished")


def matching_conversations(run: FoundRun, name: str | None) -> list[Listed]:
    """List the conversations that a name stands for, with failures first. No name stands for all of them.

    A name is a conversation's own, or its scenario's id with or without an arm: `refund@short#2`, `refund@short`
    or `refund`.
    """
    found = every = list(list_conversations(run.manifest, run.summary, list(run.rows.scenarios()), run.rows.outcomes()))
    if name is not None:
        found = [each for each in every if each.name == name] or [each for each in every if _is_short_for(name, each)]
    if not found:
        hint = suggestion(name or "", {each.name for each in every})
        raise InputError(
            f"Run {run.manifest.run_id!r} has no conversation {name!r}{hint}\n"
            f"`tokenfloor show {run.name} --list` lists them."
        )
    return sorted(found, key=lambda each: _MOST_USEFUL_FIRST.index(each.status))


def turns_of(run: FoundRun, conversation: Listed) -> tuple[Turn, ...]:
    return next((each.turns for each in run.rows.transcripts() if each.conversation == conversation.name), ())


def conversation_document(run: FoundRun, conversation: Listed) -> Json:
    """Return the JSON that `show --json` prints."""
    return {
        "run_id": run.manifest.run_id,
        "conversation": conversation.name,
        "status": conversation.status,
        "scenario": conversation.scenario and conversation.scenario.model_dump(mode="json"),
        "outcome": conversation.outcome and conversation.outcome.model_dump(mode="json"),
        "turns": [turn.model_dump(mode="json") for turn in turns_of(run, conversation)],
    }


def _is_short_for(name: str, conversation: Listed) -> bool:
    scenario = conversation.scenario.id if conversation.scenario else None
    return name in (scenario, conversation.arm and f"{scenario}@{conversation.arm}")
