"""The conversations that a run is given to grade, in place of playing them."""

from collections.abc import Iterable
from itertools import islice

from pydantic import Field

from tokenfloor.core.record import Record
from tokenfloor.core.results import CheckResult, Evaluation, PriorGrades, TurnScore, Verdict
from tokenfloor.core.transcript import Ending, Turn
from tokenfloor.store.run import RunStore

_AT_ONCE = 50


class RecordedConversation(Record):
    """With those of its grades that still stand, and so are not paid for again."""

    turns: tuple[Turn, ...]
    ending: Ending
    earlier: PriorGrades
    end_state: tuple[CheckResult, ...] = ()  # of `python` checks, whose world is gone
    scores: tuple[TurnScore, ...] = ()
    verdict: Verdict | None = None
    evaluations: dict[str, Evaluation] = Field(default={})


async def store_recorded(run: RunStore, conversations: Iterable[RecordedConversation]) -> None:
    """Beside the scenarios: if the run is never created, another of the same id does not look there."""
    numbered = enumerate(conversations)
    while page := {f"recorded:{number}": each.compact_json() for number, each in islice(numbered, _AT_ONCE)}:
        await run.db.hset(run.keys.manifest, mapping=page)  # type: ignore[arg-type]


async def recorded(run: RunStore, number: int) -> RecordedConversation:
    return RecordedConversation.model_validate_json(await run.db.hget(run.keys.manifest, f"recorded:{number}") or "")
