"""Which workers serve a queue, and how many conversations they can hold."""

from tokenfloor.store import keys
from tokenfloor.store.connection import Database, Script

_ROLL_CALL = Script("tokenfloor.store", "roll_call")


async def capacities(db: Database, queue: str, present: tuple[str, int] | None = None) -> list[int]:
    """Those of the living workers. A worker passes its own name and capacity, to be counted among them."""
    member = present and _member(*present)
    members = await _ROLL_CALL(db, key=keys.workers(queue), member=member, seconds=db.lease_seconds)
    return [int(member.rpartition(":")[2]) for member in members]


async def sign_off(db: Database, queue: str, name: str, capacity: int) -> None:
    await db.zrem(keys.workers(queue), _member(name, capacity))


def _member(name: str, capacity: int) -> str:
    return f"{name}:{capacity}"
