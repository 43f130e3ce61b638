"""Estimates tokens from the size of a text, where no provider has counted them.

These are the starting figures. metering/estimates.py then learns each model's ratio from its replies, and
planning/sizes/ refines a plan's by the kind of text.
"""

import math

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
