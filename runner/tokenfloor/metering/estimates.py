"""Guessing a call's usage from its size, by what earlier replies reported."""

import math
import time
from dataclasses import dataclass

from tokenfloor.core.request import Size
from tokenfloor.core.tokens import BYTES_PER_TOKEN, HIGH_TOKENS_PER_BYTE, LOW_TOKENS_PER_BYTE
from tokenfloor.core.usage import Usage

FIRST_OUTPUT_TOKENS = 500
CACHE_WARM_SECONDS = 270
_MEMORY = 0.9


def weight(size: Size) -> int:
    """Bytes, with a wide character counted as a token's worth."""
    return size.prompt_bytes + size.wide_characters + BYTES_PER_TOKEN * size.media_tokens


@dataclass(frozen=True)
class Previous:
    """The last call of the same role in the same conversation, which this one most likely extends."""

    weight: int
    usage: Usage
    sent_at: float

    def cached_for(self, size: Size) -> int:
        warm = time.monotonic() - self.sent_at < CACHE_WARM_SECONDS and weight(size) >= self.weight
        return self.usage.cache_read_tokens + self.usage.cache_write_tokens if warm else 0


class Estimator:
    """For one role on one model."""

    def __init__(self) -> None:
        self._tokens = self._weight = 0.0
        self._output: float | None = None
        self._cache_holds = 0.5  # how much of what should have been cached was

    @property
    def _ratio(self) -> float | None:
        return self._tokens / self._weight if self._weight else None

    def likely(self, size: Size, previous: Previous | None) -> Usage:
        """A little high, so that settling is mostly a refund."""
        ratio = self._ratio * 1.03 if self._ratio else HIGH_TOKENS_PER_BYTE
        tokens = ratio * weight(size)
        if previous and size.continues:
            tokens += previous.usage.input_tokens + previous.usage.output_tokens
        elif previous and weight(size) >= previous.weight:
            tokens = previous.usage.input_tokens + ratio * (weight(size) - previous.weight)
        cached = previous.cached_for(size) * self._cache_holds if previous else 0
        output = FIRST_OUTPUT_TOKENS if self._output is None else self._output * 1.1
        return Usage(
            input_tokens=math.ceil(tokens),
            cache_read_tokens=int(min(cached, tokens)),
            output_tokens=math.ceil(
                min(output * size.choices, math.inf if size.max_tokens is None else size.max_tokens)
            ),
        )

    def input_tokens(self, size: Size, previous: Previous | None) -> int:
        """The best guess, for a call whose usage was never told."""
        carried = previous.usage.input_tokens + previous.usage.output_tokens if previous and size.continues else 0
        return carried + math.ceil((self._ratio or 1 / BYTES_PER_TOKEN) * weight(size))

    def least(self, size: Size, previous: Previous | None) -> Usage:
        # Short prompts are mostly the provider's framing, and say little about long ones.
        ratio = self._ratio * 0.85 if self._ratio and self._weight > 8000 else LOW_TOKENS_PER_BYTE
        tokens = int(min(ratio, HIGH_TOKENS_PER_BYTE) * (weight(size) - BYTES_PER_TOKEN * size.media_tokens))
        return Usage(input_tokens=tokens, cache_read_tokens=min(tokens, previous.cached_for(size) if previous else 0))

    def learn(self, size: Size, previous: Previous | None, usage: Usage) -> None:
        if not size.media_tokens and not size.continues:  # their bytes say nothing of their tokens
            self._tokens = self._tokens * _MEMORY + usage.input_tokens
            self._weight = self._weight * _MEMORY + weight(size)
        output = usage.output_tokens / size.choices
        self._output = _blend(self._output or output, output)
        if previous and (expected := previous.cached_for(size)):
            self._cache_holds = _blend(self._cache_holds, min(1, usage.cache_read_tokens / expected))


def _blend(old: float, new: float) -> float:
    return old * _MEMORY + new * (1 - _MEMORY)
