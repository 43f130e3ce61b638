"""Each conversation's telemetry, from the run's ledger, which has the calls of its earlier holders too."""

import asyncio
from collections import defaultdict

from tokenfloor.core.ledger import LedgerRow, Telemetry
from tokenfloor.store.run import PAGE, RunStore


class LedgerReader:
    """One for each run on a worker, so that it reads no row twice."""

    def __init__(self) -> None:
        self._found: defaultdict[str, Telemetry] = defaultdict(Telemetry)
        self._rows_read = 0
        self._reading = asyncio.Lock()

    async def telemetry_of(self, run: RunStore, conversation: str) -> Telemetry:
        async with self._reading:
            while page := await run.db.lrange(run.keys.ledger, self._rows_read, self._rows_read + PAGE - 1):
                self._rows_read += len(page)
                for row in map(LedgerRow.model_validate_json, page):
                    self._found[row.conversation] = self._found[row.conversation].plus(row)
        return self._found[conversation]
