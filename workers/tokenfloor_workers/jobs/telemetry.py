"""Each conversation's telemetry, from the run's ledger, which has the calls of its earlier holders too."""

import asyncio
from collections import defaultdict

from tokenfloor.core.ledger import Telemetry
from tokenfloor.store.run import RunStore


class LedgerReader:
    """Sums each conversation's calls from the run's ledger, which has those of earlier jobs too. Reads no row twice."""

    def __init__(self) -> None:
        self._telemetry: defaultdict[str, Telemetry] = defaultdict(Telemetry)
        self._rows_read = 0
        self._reading = asyncio.Lock()

    async def telemetry_of(self, run: RunStore, conversation: str) -> Telemetry:
        async with self._reading:
            while page := await run.ledger_page(self._rows_read):
                self._rows_read += len(page)
                for row in page:
                    self._telemetry[row.conversation] = self._telemetry[row.conversation].plus(row)
        return self._telemetry[conversation]
