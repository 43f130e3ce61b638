"""The ledger: one row for each attempt to call a model or a live tool, with its usage and cost."""

from datetime import datetime
from decimal import Decimal
from typing import Literal, Self

from tokenfloor.core.record import Record
from tokenfloor.core.usage import Role, Usage

# ok: answered and billed. refused: a 429. error: any other error, or no connection.
# unconfirmed: sent and never answered, so the provider may or may not have billed it.
AttemptStatus = Literal["ok", "refused", "error", "unconfirmed"]

_EVALUATOR_STEP = "evaluator:"


class LedgerRow(Record):
    # `ledger --csv` has its columns in this order, and scripts count on it. Add new fields at the end.
    attempt: str
    at: datetime
    conversation: str
    turn: int
    role: Role | Literal["tool"]
    evaluator: str = ""  # its key, where the judge's call was an evaluator's question
    model: str  # its name in the config, or the tool's
    key: str
    status: AttemptStatus
    usage: Usage = Usage()
    cost_usd: Decimal | None = None  # None when the price or the outcome is unknown
    uncached_cost_usd: Decimal | None = None  # what an answered call would have cost with no cache
    estimated: bool = False  # the usage is from the sizes, or the cost lacks a fee; `detail` says which
    reported: bool = False  # a whole turn of an agent whose calls we did not see
    seconds: float = 0
    waited_seconds: float = 0  # for the rate limiter
    http_status: int | None = None
    detail: str = ""
    by_user: bool = False  # a call of one of the simulated user's tools
    price_incomplete: bool = False  # `estimated` only because the cost lacks a fee: the usage is the provider's own

    @property
    def usage_guessed(self) -> bool:
        return self.estimated and not self.price_incomplete


def evaluator_step(question: str) -> str:
    """The journal's name for an evaluator's question, which is `key` or `key:turn`."""
    return _EVALUATOR_STEP + question


def evaluator_of(step: str) -> str:
    return step.split(":")[1] if step.startswith(_EVALUATOR_STEP) else ""


class Telemetry(Record):
    """The sums of one conversation's ledger rows for the agent and its tools, which evaluators read."""

    usage: Usage = Usage()
    model_usd: Decimal | None = Decimal(0)  # None once a call had no price
    tool_usd: Decimal = Decimal(0)
    attempts: tuple[bool, ...] = ()  # whether each attempt at a model call was answered, in order
    tool_seconds: tuple[float, ...] = ()  # of each live call

    @property
    def cost_usd(self) -> Decimal | None:
        return self.model_usd + self.tool_usd if self.model_usd is not None and any(self.attempts) else None

    def plus(self, row: LedgerRow) -> Self:
        answered = row.status == "ok"
        if row.role == "tool" and not row.by_user:
            fee = (row.cost_usd or 0) if answered else 0
            update = {"tool_usd": self.tool_usd + fee, "tool_seconds": (*self.tool_seconds, row.seconds)}
            return self.model_copy(update=update)
        if row.role != "agent" or row.status == "refused":  # a 429 is the allowance's doing
            return self
        after = self.model_copy(update={"attempts": (*self.attempts, answered)})
        if not answered:
            return after
        cost = None if self.model_usd is None or row.cost_usd is None else self.model_usd + row.cost_usd
        return after.model_copy(update={"usage": self.usage + row.usage, "model_usd": cost})
