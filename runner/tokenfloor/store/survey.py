"""A glance at every run in Redis, in one round trip."""

from dataclasses import dataclass

from tokenfloor.store import keys
from tokenfloor.store.connection import Database, Script

_LIST_RUNS = Script("tokenfloor.store", "list_runs")


@dataclass(frozen=True)
class Glance:
    """Two equal glances at a run that has stopped mean that nothing in it has changed."""

    run_id: str
    created_at: str  # tells it from an earlier run of the same id
    state: str
    queue: str
    priority: int
    advanced_at: float
    waiting: int  # conversations that are not on the queue yet
    rows: int  # of the ledger
    driven: bool  # a `run` or `resume` owns it


async def survey(db: Database) -> list[Glance]:
    """Newest first."""
    any_run = keys.RunKeys("%s")
    return [
        Glance(**row) for row in await _LIST_RUNS(db, runs=keys.RUNS, keys=any_run.for_scripts, driver=any_run.driver)
    ]
