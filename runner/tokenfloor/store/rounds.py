"""Stores which round a run against a baseline is in, and why it stopped early. Both are fields of the run's hash."""

from collections import Counter
from collections.abc import Mapping
from typing import cast

from tokenfloor.core.baseline import Rounds, RoundsEnding
from tokenfloor.core.results import Outcome
from tokenfloor.store import keys, totals
from tokenfloor.store.connection import Script
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import RunStore

_NEXT_ROUND, _END_ROUNDS, _DROP_OUTCOME = (
    Script("tokenfloor.store", name) for name in ("next_round", "end_rounds", "drop_outcome")
)


def rounds_of(manifest: Manifest, header: Mapping[str, str]) -> Rounds | None:
    if not manifest.against:
        return None
    most, why = manifest.suite.repeats, cast(RoundsEnding | None, header.get("stopped_for"))
    played = most if header.get("state") == "finished" and not why else int(header.get("round", 1))
    return Rounds(against=manifest.against.name, played=played, most=most, stopped_for=why)


async def is_playing_below(run: RunStore, number: int) -> bool:
    """Whether a conversation with a lower number is queued or playing."""
    return any(int(str(member).partition(":")[0]) < number for member in await run.db.zrange(run.keys.released, 0, -1))


async def next_round(run: RunStore, look: int) -> None:
    await _NEXT_ROUND(run.db, keys=run.keys.for_scripts, look=look)


async def end_rounds(run: RunStore, look: int, why: RoundsEnding) -> None:
    await _END_ROUNDS(
        run.db,
        keys=run.keys.for_scripts,
        id=run.run_id,
        open_runs=keys.open_runs(await run.queue() or ""),
        look=look,
        why=why,
        wake_channel=keys.WAKE_CHANNEL,
    )


async def reopen_rounds(run: RunStore) -> None:
    """Forget why the run stopped, so that its last look is taken again."""
    await run.db.hdel(run.keys.run, "stopped_for")


async def drop_outcome(run: RunStore, number: int, outcome: Outcome) -> None:
    uncount: Counter[str] = Counter()
    uncount.subtract(totals.of_outcome(outcome))
    await _DROP_OUTCOME(run.db, keys=run.keys.for_scripts, conversation=number, uncount=totals.as_arguments(uncount))
