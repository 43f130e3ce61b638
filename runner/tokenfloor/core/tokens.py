"""Estimates tokens from the size of a text, and sets the output cap of a role that states no `max_tokens`.

These are the starting figures. metering/estimates.py then learns each model's ratio from its replies, and
planning/sizes/ refines a plan's by the kind of text.
"""

import math

from tokenfloor.core.record import Json

BYTES_PER_TOKEN = 4  # the usual figure for English, and the one that OpenAI's and Azure's rate limiters use
HIGH_TOKENS_PER_BYTE = 0.34  # for a reservation, so that settling is mostly a refund
LOW_TOKENS_PER_BYTE = 0.2  # for refusing a call as too large, so that none that might fit is refused

_NOT_FIRST_BYTE_OF_WIDE = bytes(range(0xC0))


def estimate_tokens(text_bytes: int) -> int:
    """Estimate the tokens in this many bytes of UTF-8, rounded up."""
    return math.ceil(text_bytes / BYTES_PER_TOKEN)


def wide_characters(utf8: bytes) -> int:
    """Count the characters outside ASCII, which cost about a token each."""
    return 0 if utf8.isascii() else len(utf8.translate(None, _NOT_FIRST_BYTE_OF_WIDE))


HIGHEST_CAP = 32_768
# A reply that had begun to speak when it was cut off is near its end. One that was still thinking may be far from it.
RISE_WHILE_SPEAKING, RISE_WHILE_THINKING = 2, 4
_FIRST_CAP, _USERS_FIRST_CAP = 1024, 512


def first_cap(role: str, params: Json) -> int:
    """Return the cap to start with. It is modest, since rate limits and spend caps may count all of it."""
    return (_USERS_FIRST_CAP if role == "user" else _FIRST_CAP) + _thinking_budget(params)


def highest_cap(first: int, max_output_tokens: int) -> int:
    return min(max(HIGHEST_CAP, first), max_output_tokens)


def cap_to_hold(output_tokens: float, first: int) -> int:
    """Predict where the cap comes to rest when replies are of this length, most of it reasoning."""
    cap = first
    while cap < output_tokens:
        cap *= RISE_WHILE_THINKING
    return cap


def _thinking_budget(params: Json) -> int:
    """Return the stated budget for thinking. Anthropic rejects a cap that is not above it."""
    for name, field in (("thinking", "budget_tokens"), ("reasoning", "max_tokens")):
        if isinstance(stated := params.get(name), dict) and isinstance(budget := stated.get(field), int):
            return max(0, budget)
    return 0
