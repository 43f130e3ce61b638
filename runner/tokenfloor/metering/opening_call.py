"""The opening call: a tiny first call on each key of a large run, which reads the rate limits and warms the cache.

The first call on a key goes alone, and until it is answered the provider's bucket is full and its refill is lost.
A reply of a few tokens comes seconds sooner than a real one.
"""

from dataclasses import replace
from secrets import token_hex

from tokenfloor.core.plan import Plan
from tokenfloor.core.prompt import Prompt
from tokenfloor.core.tokens import without_thinking_budget
from tokenfloor.core.transcript import Message
from tokenfloor.metering.estimates import TINY_CAP_TOKENS

OPENING_CALL = "(opening call)"  # in its ledger row, where other rows name their conversation
MIN_CALLS = 500  # so that one more adds next to nothing to the bill
MIN_BUCKETS = 2  # a run that needs this many full buckets is likely to wait for the limit


def is_worth_opening(plan: Plan | None) -> bool:
    """Whether a run is large, and a rate limit is likely to bind it."""
    if not plan or plan.usage.calls < MIN_CALLS:
        return False
    rates = (meter for meter in plan.meters if meter.meter != "in_flight")
    return any(meter.floor_seconds > MIN_BUCKETS * meter.burst_seconds for meter in rates)


def opening_prompt(real: Prompt, caches: bool) -> Prompt:
    """Build a prompt with the prefix of a real one, if that can be cached. No two are alike, so none is replayed."""
    messages = (Message(role="user", text=f"This is a connection test ({token_hex(4)}). Reply with OK."),)
    if not caches:
        return Prompt("", messages, TINY_CAP_TOKENS)
    params = without_thinking_budget(real.params)
    return replace(real, messages=messages, max_tokens=TINY_CAP_TOKENS, passing_messages=1, params=params)
