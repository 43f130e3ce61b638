"""How long real conversations are, which decides whether a multi-turn suite is worth having."""

from collections import Counter

from tokenfloor.core.record import Record

SHORT_TURNS = 3  # too few for anything said early to be forgotten


class Lengths(Record):
    """Percentiles of the number of turns in a conversation."""

    p50: int
    p90: int
    longest: int
    too_short: bool

    @property
    def description(self) -> str:
        found = f"Length in turns: p50 {self.p50}, p90 {self.p90}, longest {self.longest}."
        if not self.too_short:
            return found
        return (
            f"{found} These conversations are too short for a multi-turn suite to be worth its cost: "
            "the same money buys far more single-turn cases."
        )


def lengths_of(counts: Counter[int]) -> Lengths:
    ordered = sorted(counts.elements())
    p50, p90 = (ordered[(len(ordered) * percent + 99) // 100 - 1] for percent in (50, 90))
    return Lengths(p50=p50, p90=p90, longest=ordered[-1], too_short=p90 <= SHORT_TURNS)
