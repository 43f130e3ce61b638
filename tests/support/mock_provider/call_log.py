"""The mock provider's log of every call, to check a client's ledger against."""

from collections import Counter
from dataclasses import dataclass, field

from tokenfloor.core.usage import Usage
from tokenfloor.sandbox.server import Call


@dataclass
class CallLog:
    calls: list[Call] = field(default_factory=list)
    in_flight: int = 0
    peak_in_flight: int = 0

    @property
    def answered(self) -> list[Call]:
        return [call for call in self.calls if call.usage is not None]

    @property
    def refused(self) -> list[Call]:
        return [call for call in self.calls if call.status == 429]

    @property
    def usage(self) -> Usage:
        return sum((call.usage for call in self.calls if call.usage is not None), Usage())

    @property
    def answered_twice(self) -> int:
        """The number of answers to a request that had been answered before."""
        return sum(count - 1 for count in Counter(call.body_hash for call in self.answered).values())
