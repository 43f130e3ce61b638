"""Sorts scenarios into kinds, so that a few of each can stand for a large suite."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

from tokenfloor.planning.sizes.cues import CueReader
from tokenfloor.spec.suite import Scenario

Standing = tuple[Scenario, int]  # with how many scenarios it stands for

_SHORT_BITS = 11  # scenarios of fewer than 2 ** this bytes are priced together


def tracks_of(scenarios: Sequence[Scenario]) -> dict[str, list[Scenario]]:
    """Within a factor of two in turns and in text, since price tiers and charges turn on one call's size."""
    bands = defaultdict[tuple[int, int], list[Scenario]](list)
    for scenario in scenarios:
        bands[scenario.last_turn.bit_length(), max(_SHORT_BITS, _bytes(scenario).bit_length())].append(scenario)
    if len(bands) == 1:
        return {"": list(scenarios)}
    return {alike[0].id + (f" and {len(alike) - 1:,} like it" if alike[1:] else ""): alike for alike in bands.values()}


def sampled(scenarios: Sequence[Scenario], part: float, reader: CueReader) -> list[Standing]:
    """Each stands only for those that make the same calls, so the count of calls stays exact."""
    shapes = defaultdict[Hashable, list[tuple[int, Scenario]]](list)
    for s in scenarios:
        given = map(bool, (s.max_turns, s.end_on_tool, s.goal or s.criteria, s.reference, s.context, s.tool_path))
        named = [(number, row) for number, rows in reader.named(s).items() for row in rows]
        steps = frozenset((number, row.tool, row.fails) for number, row in named)
        size = _bytes(s) + sum(len(row.text) for _, row in named)
        shapes[s.last_turn, tuple(s.script), steps, *given].append((size, s))
    standing, left_out = [], 0  # bytes that earlier choices fell short by, which the next makes up for
    for alike in shapes.values():
        sized = sorted(alike, key=lambda pair: pair[0])
        width = math.ceil(len(sized) / math.ceil(len(sized) * min(1, part)))
        for some in (sized[at : at + width] for at in range(0, len(sized), width)):
            left_out += sum(size for size, _ in some)
            size, typical = _nearest(some, left_out / len(some))
            left_out -= size * len(some)
            standing.append((typical, len(some)))
    return standing


def _nearest(sized: list[tuple[int, Scenario]], size: float) -> tuple[int, Scenario]:
    return min(sized, key=lambda pair: abs(pair[0] - size))


def _bytes(scenario: Scenario) -> int:
    texts = (*scenario.script.values(), scenario.goal, scenario.criteria, scenario.reference, *scenario.context)
    return len("".join(texts).encode(errors="replace"))
