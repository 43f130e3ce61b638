"""Plays a run in rounds against a baseline, and stops it when the comparison is decided.

Each look sees whole rounds only, so it does not matter which conversations end first. While a round's last ones end,
part of the next is begun, to keep the allowance busy. If that round is not needed, its outcomes are dropped: they
would be the quick ones. Their calls stay in the ledger.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence

from tokenfloor.core.baseline import Baseline, RoundsEnding
from tokenfloor.core.results import STATUSES, Outcome
from tokenfloor.store import rounds as stored
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import RunStore


async def take_looks(run: RunStore, manifest: Manifest, totals: Counter[str]) -> int | None:
    """Look at each round that has ended, and go on or finish the run. Returns how many may now play at once.

    The look is a function of stored outcomes, so workers that take it at the same time agree.
    """
    if not (baseline := manifest.against):
        return None
    size, done = manifest.scenario_count, _done(totals)
    for look in range(int((await run.header()).get("round", 1)), manifest.suite.repeats):
        whole = look * size
        ended = done >= whole and not await stored.is_playing_below(run, whole)
        outcomes = [outcome async for _, outcome in run.outcomes(whole)] if ended else []
        if len(outcomes) < whole:
            done = _done(await run.totals())  # afresh, or each that has just ended would let one more begin
            return max(1, min(size, whole + baseline.begun_early(size) - done))
        if why := await asyncio.to_thread(_decide, manifest, baseline, outcomes, look):
            await stored.end_rounds(run, look, why)
            break
        await stored.next_round(run, look)
    return None


def _done(totals: Counter[str]) -> int:
    return sum(totals[status] for status in STATUSES)


def _decide(manifest: Manifest, baseline: Baseline, outcomes: Sequence[Outcome], look: int) -> RoundsEnding | None:
    from tokenfloor.analysis.data import graded_trials  # these load numpy, which other runs do not need
    from tokenfloor.analysis.sequential import decide
    from tokenfloor.analysis.sides import evaluators_identity

    trials = graded_trials(outcomes)
    if evaluators_identity(manifest) != baseline.evaluators:
        trials["evaluators"] = {}
    return decide(baseline, trials, look, manifest.suite.repeats)


async def drop_unneeded(run: RunStore, manifest: Manifest, needed: int) -> None:
    """Drop the outcomes of a round that was begun and not needed. Repeating it changes nothing."""
    async for number, outcome in run.outcomes(manifest.conversations):
        if outcome.repeat > needed:
            await stored.drop_outcome(run, number, outcome)
