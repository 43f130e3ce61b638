"""Upgrading from format 1, which tokenfloor 0.1 wrote. A field that it lacks is read as its default."""

import asyncio
import time
from typing import cast

from redis.asyncio import Redis

from tokenfloor.core.results import Transcript
from tokenfloor.core.transcript import Turn
from tokenfloor.store import keys

POLL_SECONDS = 0.25


def upgrade_transcript(transcript: Transcript) -> Transcript:
    """Its archives have `is_error: false` on a message with no flag. In Redis the field was left out."""
    return transcript.model_copy(update={"turns": tuple(map(_upgrade_turn, transcript.turns))})


def _upgrade_turn(turn: Turn) -> Turn:
    messages = tuple(message.model_copy(update={"is_error": message.is_error or None}) for message in turn.messages)
    return turn.model_copy(update={"messages": messages})


async def runs_in_progress(db: Redis, wait_seconds: float) -> list[str]:
    """The runs that format 1 workers are playing. Raising the version now would lose their calls in flight.

    A worker that was killed counts as alive until its lease ends, so this waits before it names any run.
    """
    deadline = time.monotonic() + wait_seconds
    while await db.get(keys.FORMAT) == "1":
        run_ids = cast(list[str], await db.zrange(keys.RUNS, 0, -1))
        playing = [run_id for run_id in run_ids if await _has_live_worker(db, run_id)]
        if not playing or time.monotonic() > deadline:
            return playing
        await asyncio.sleep(POLL_SECONDS)
    return []


async def _has_live_worker(db: Redis, run_id: str) -> bool:
    state, queue = await db.hmget(keys.RunKeys(run_id).run, ["state", "queue"])
    if state != "running":
        return False
    now, _ = await db.time()
    return bool(await db.zcount(keys.workers(str(queue)), now + 1, "+inf"))
