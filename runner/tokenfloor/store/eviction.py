"""Refuses a Redis that may evict keys, which would drop paid replies and forget what a month has spent."""

from redis import exceptions

from tokenfloor.core.errors import InputError
from tokenfloor.store.connection import Database, without_password


async def require_no_eviction(db: Database) -> None:
    """Raise InputError if Redis has a memory limit and any policy but `noeviction`. Call it before spending."""
    try:
        memory = await db.info("memory")
    except exceptions.ResponseError:  # some hosts do not allow INFO
        return
    if memory.get("maxmemory") and (policy := memory.get("maxmemory_policy", "noeviction")) != "noeviction":
        raise InputError(
            f"Cannot use Redis at {without_password(db.url)}: with maxmemory-policy {policy} it may drop runs, paid "
            "replies and the spend under a monthly cap. Set maxmemory-policy to noeviction, or use another Redis."
        )
