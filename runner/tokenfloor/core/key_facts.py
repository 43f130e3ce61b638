"""What is known of a key. This is what `keys list --json` prints."""

from tokenfloor.core.record import Record
from tokenfloor.core.summary import Dollars


class ModelLimits(Record):
    """The rate limits of one model on a key."""

    model: str
    stated: dict[str, int]  # by the config's names, such as tokens_per_minute
    found: dict[str, int]  # from the provider, in the last day


class Probe(Record):
    """The result of one small call that tests a key."""

    model: str
    error: str | None = None
    cost_usd: Dollars | None = None


class KeyFacts(Record):
    key: str
    provider: str
    base_url: str
    secret: str  # where it comes from, and whether it is there; never the secret
    organisation: str | None = None
    shares_with: tuple[str, ...] = ()
    held_to: dict[str, int]
    models: tuple[ModelLimits, ...] = ()
    probe: Probe | None = None
