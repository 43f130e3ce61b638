"""Where a run stands, live or finished. This is what `--json` prints."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import PlainSerializer

from tokenfloor.core.record import Record
from tokenfloor.core.usage import Role, Usage

RunState = Literal["running", "finished", "interrupted", "stopped"]
Binding = Literal["allowance", "latency", "workers", "provider_errors"]
Dollars = Annotated[Decimal, PlainSerializer(float, when_used="json")]


class Conversations(Record):
    total: int
    passed: int = 0
    failed: int = 0
    errored: int = 0
    playing: int = 0

    @property
    def done(self) -> int:
        return self.passed + self.failed + self.errored


class Calls(Usage):
    calls: int = 0


class RoleSpend(Calls):
    cost_usd: Dollars | None


class Attempts(Record):
    """Attempts that are not in `usage.calls`."""

    refused: int = 0
    errors: int = 0
    unconfirmed: int = 0


class Scores(Record):
    scored: int = 0
    unscored: int = 0
    mean: float | None = None


class Allowance(Record):
    """One meter that the run drew on."""

    keys: tuple[str, ...]
    models: tuple[str, ...]
    meter: str
    limit: float  # for each period; for `in_flight`, at once
    period_seconds: float
    burst_seconds: float
    source: Literal["config", "provider", "feel"]
    stated: float | None = None  # the config's figure
    other_traffic: bool = False
    charged: float
    floor_seconds: float
    saturation: float | None = None  # from 0, a full bucket, to 1; only while the run is live


class Problem(Record):
    conversation: str
    status: Literal["failed", "errored"]
    reasons: tuple[str, ...]


class GateResult(Record):
    passed: bool
    reasons: tuple[str, ...] = ()


class Summary(Record):
    run_id: str
    suite: str
    state: RunState
    reason: str = ""  # why it stopped, or what it is waiting for
    created_at: datetime
    conversations: Conversations
    progress: float  # the part of all turns that have been played
    usage: Calls
    cost_usd: Dollars | None
    wall_seconds: float
    floor_seconds: float
    seconds_left: float | None = None
    binding: Binding | None = None
    roles: dict[Role, RoleSpend]
    attempts: Attempts
    scores: Scores
    checks_not_exercised: int = 0
    allowances: tuple[Allowance, ...] = ()  # scarcest first
    notices: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
    gate: GateResult | None = None  # None while the run is incomplete

    @property
    def complete(self) -> bool:
        """Whether there is nothing left for `resume` to do."""
        return self.state == "finished" and not self.conversations.errored

    @property
    def exit_status(self) -> int:
        if self.gate is None:
            return 3
        return 0 if self.gate.passed else 1
