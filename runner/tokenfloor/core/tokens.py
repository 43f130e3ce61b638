"""Estimates tokens from the size of a text, and sets the output cap of a role that states no `max_tokens`.

These are the starting figures. metering/estimates.py then learns each model's ratio from its replies, and
planning/role_calibration.py fits one to an earlier run.
"""

import math
from operator import mul

from tokenfloor.core.record import Json

BYTES_PER_TOKEN = 4  # the usual figure for English, and the one that OpenAI's and Azure's rate limiters use
HIGH_TOKENS_PER_BYTE = 0.34  # for a reservation, so that settling is mostly a refund

# As OpenAI's o200k_base counts them; benchmarks/tokens.py has the measurement.
TOKENS_PER_PROSE_BYTE = 0.21
TOKENS_PER_CHARACTER = {
    "letter": 0.3,  # Greek, Cyrillic, Hebrew, Arabic, the scripts of India, Thai and the like
    "syllable": 0.58,  # kana and Hangul
    "ideograph": 0.8,
    "wide_character": 1.0,  # any other outside ASCII: an accented letter, which splits its word, a symbol or an emoji
}

# The first byte of a character in UTF-8 tells which of those it is.
_FIRST_BYTES = (range(0xCD, 0xE2), (0xE3, *range(0xEA, 0xEE)), range(0xE4, 0xEA), range(0x100))
_KIND_OF_BYTE = bytes(next(kind for kind, first in enumerate(_FIRST_BYTES) if byte in first) for byte in range(0x100))
_ASCII, _LATER_BYTES = bytes(range(0x80)), bytes(range(0x80, 0xC0))


def estimate_tokens(text_bytes: int) -> int:
    """Estimate the tokens in this many bytes of UTF-8, rounded up."""
    return math.ceil(text_bytes / BYTES_PER_TOKEN)


def count_characters(utf8: bytes) -> tuple[int, ...]:
    """Count the characters outside ASCII, of each kind in TOKENS_PER_CHARACTER."""
    kinds = utf8.translate(_KIND_OF_BYTE, _ASCII + _LATER_BYTES)
    return tuple(map(kinds.count, range(len(_FIRST_BYTES))))


def text_tokens(utf8: bytes) -> float:
    """Estimate a text's tokens: ASCII by its bytes, and other characters by their script."""
    if utf8.isascii():
        return len(utf8) / BYTES_PER_TOKEN
    wide = utf8.translate(None, _ASCII)
    of_wide: float = sum(map(mul, count_characters(wide), TOKENS_PER_CHARACTER.values()))
    return (len(utf8) - len(wide)) / BYTES_PER_TOKEN + of_wide


def script_bytes(utf8: bytes) -> int:
    """Return what to add to a text's length, to get that of English with as many tokens. It may be negative."""
    if utf8.isascii():
        return 0
    wide = utf8.translate(None, _ASCII)
    return round(text_tokens(wide) / TOKENS_PER_PROSE_BYTE) - len(wide)


def least_tokens(utf8: bytes) -> int:
    """Return a count that the text's tokens cannot be under. Tokenizers split at spaces, so each word has its own."""
    return utf8.count(b" ") - 2 * utf8.count(b"  ")  # a run of spaces counts once at most


HIGHEST_CAP = 32_768
# A reply that had begun to speak when it was cut off is near its end. One that was still thinking may be far from it.
RISE_WHILE_SPEAKING, RISE_WHILE_THINKING = 2, 4
_FIRST_CAP, _USERS_FIRST_CAP = 1024, 512
_THINKING_BUDGETS = (
    ("thinking", "budget_tokens"),
    ("reasoning", "max_tokens"),
    ("generationConfig", "thinkingConfig", "thinkingBudget"),
    ("additionalModelRequestFields", "thinking", "budget_tokens"),
    ("additionalModelRequestFields", "reasoning_config", "budget_tokens"),
)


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
    for path in _THINKING_BUDGETS:
        stated: object = params
        for name in path:
            stated = stated.get(name) if isinstance(stated, dict) else None
        if isinstance(stated, int):
            return max(0, stated)
    return 0


def without_thinking_budget(params: Json) -> Json:
    """Return request parameters that allow any output cap, however low."""
    return {name: value for name, value in params.items() if not _thinking_budget({name: value})}
