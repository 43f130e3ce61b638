"""One row for each attempt to call a model or a live tool."""

from datetime import datetime
from decimal import Decimal
from typing import Literal

from tokenfloor.core.record import Record
from tokenfloor.core.usage import Role, Usage

# ok: answered and billed. refused: a 429. error: any other refusal, or no connection.
# unconfirmed: sent and never answered, so the provider may or may not have billed it.
AttemptStatus = Literal["ok", "refused", "error", "unconfirmed"]


class LedgerRow(Record):
    attempt: str
    at: datetime
    conversation: str
    turn: int
    role: Role | Literal["tool"]
    model: str  # its name in the config, or the tool's
    key: str
    status: AttemptStatus
    usage: Usage = Usage()
    cost_usd: Decimal | None = None  # None when the price or the outcome is unknown
    estimated: bool = False  # the provider reported no usage, so ours is from the sizes
    seconds: float = 0
    waited_seconds: float = 0  # for the bucket
    http_status: int | None = None
    detail: str = ""
