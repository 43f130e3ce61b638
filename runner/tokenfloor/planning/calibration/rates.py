"""Fitting tokens for each kind of content to the counts that a provider reported."""

from collections.abc import Iterable
from typing import NamedTuple

from tokenfloor.planning.sizes.text import KINDS, USUAL, Bulk, Rates

# How far from the usual rates a tokenizer may be, as parts of them: all together, and each kind by itself.
_SPREAD_OF_ALL = 0.25
_SPREADS = tuple({"prose_byte": 0.15, "message": 1, "tool_call": 1.5, "request": 6}.get(kind, 0.5) for kind in KINDS)
_LEAST_PART = 0.02  # no text is free


class Counted(NamedTuple):
    """The difference between two prompts, and between their counts."""

    bulk: Bulk
    tokens: float
    size: float  # in tokens, of the text that chance could have worked on


def fit(counted: Iterable[Counted]) -> Rates:
    """Least squares, drawn towards the usual rates, so that a kind which the run lacked keeps a sensible one."""
    spreads = (*_SPREADS, _SPREAD_OF_ALL)
    rows = [[(i == j) / spread**2 for j in range(len(spreads) + 1)] for i, spread in enumerate(spreads)]
    for bulk, tokens, size in counted:
        parts = [count * rate for count, rate in zip(bulk.counts, USUAL, strict=True)]
        terms = [*parts, sum(parts), tokens - sum(parts)]
        variance = 1 + 0.2 * size + (0.02 * size) ** 2
        for row, term in zip(rows, terms, strict=False):
            if weight := term / variance:
                row[:] = [so_far + weight * other for so_far, other in zip(row, terms, strict=True)]
    *each, common = _solved(rows)
    return tuple(rate * max(_LEAST_PART, 1 + common + own) for rate, own in zip(USUAL, each, strict=True))


def _solved(rows: list[list[float]]) -> list[float]:
    """The matrix is positive definite, so no pivot is zero. It is too small to be worth importing numpy at each run."""
    for at, pivot in enumerate(rows):
        pivot[:] = [value / pivot[at] for value in pivot]
        for row in rows:
            if row is not pivot:
                row[:] = [value - row[at] * other for value, other in zip(row, pivot, strict=True)]
    return [row[-1] for row in rows]
