"""The sandbox's own record of what it was asked, to hold a client's ledger against."""

from collections import Counter
from dataclasses import dataclass, field

from tokenfloor.core.limits import Dimension
from tokenfloor.core.record import Json
from tokenfloor.core.usage import Usage


@dataclass
class Call:
    number: int  # from 1, in order of arrival
    at: float  # of arrival, by time.monotonic()
    model: str
    body: Json
    body_hash: str
    account: str | None  # None for a wrong secret
    path: str = ""  # with the query
    headers: dict[str, str] = field(default_factory=dict)  # by their names in lower case
    status: int | None = None  # None while it hangs; 200 from admission, whether or not the client stays
    usage: Usage | None = None  # only when the model answered
    charged: dict[Dimension, int] = field(default_factory=dict)
    ended_at: float | None = None


@dataclass
class Books:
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
        """How many answers went to a request that had had one already."""
        return sum(count - 1 for count in Counter(call.body_hash for call in self.answered).values())
