"""What the agent used in one conversation, as its ledger rows tell it."""

from decimal import Decimal
from typing import Self

from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.record import Record
from tokenfloor.core.usage import Usage


class Telemetry(Record):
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
        if row.role == "tool":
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
