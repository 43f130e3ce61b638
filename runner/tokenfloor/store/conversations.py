"""Reads chosen conversations of a run from Redis, many at a time, for a reader that follows the run."""

from collections.abc import Sequence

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
    return await run.db.read_many(("HGETALL", run.keys.conversation(number)) for number in numbers)


async def playing(run: RunStore) -> set[int]:
    """Return the numbers of the conversations that a job holds."""
    members = await run.db.zrange(run.keys.released, 0, -1)  # each is NUMBER:EPOCH
    released = [int(str(member).partition(":")[0]) for member in members]
    held = await run.db.read_many(("HEXISTS", run.keys.conversation(number), "holder") for number in released)
    return {number for number, is_held in zip(released, held, strict=True) if is_held}
