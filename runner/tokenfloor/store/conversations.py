"""Reads chosen conversations of a run from Redis, many at a time, for a reader that follows the run."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from redis import exceptions
from redis.asyncio.client import Pipeline

from tokenfloor.store.connection import TIMEOUT_SECONDS
from tokenfloor.store.run import RunStore, pages


async def stored_outcomes(run: RunStore, numbers: Sequence[int]) -> dict[int, str]:
    """Return the JSON of the outcomes that these conversations have."""
    found: dict[int, str] = {}
    for page in pages(numbers):
        replies = await run.db.hmget(run.keys.outcomes, [str(number) for number in page])
        found |= {number: str(stored) for number, stored in zip(page, replies, strict=True) if stored}
    return found


async def stored_fields(run: RunStore, numbers: Sequence[int]) -> list[dict[str, str]]:
    """Return each conversation's hash. Ask for a few dozen at a time, since a hash can be large."""
    return await _for_each(run, numbers, lambda pipeline, key: pipeline.hgetall(key))


async def playing(run: RunStore) -> set[int]:
    """Return the numbers of the conversations that a job holds."""
    members = await run.db.zrange(run.keys.released, 0, -1)  # each is NUMBER:EPOCH
    released = [int(str(member).partition(":")[0]) for member in members]
    held = await _for_each(run, released, lambda pipeline, key: pipeline.hexists(key, "holder"))
    return {number for number, is_held in zip(released, held, strict=True) if is_held}


async def _for_each(run: RunStore, numbers: Sequence[int], ask: Callable[[Pipeline, str], object]) -> list[Any]:
    try:  # a pipeline bypasses the time limit that Database gives each command
        async with asyncio.timeout(TIMEOUT_SECONDS), run.db.pipeline(transaction=False) as pipeline:
            for number in numbers:
                ask(pipeline, run.keys.conversation(number))
            return await pipeline.execute()
    except TimeoutError:
        raise exceptions.TimeoutError(f"no answer in {TIMEOUT_SECONDS} s") from None
