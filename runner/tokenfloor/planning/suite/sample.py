"""Sorts scenarios into kinds, so that a few of each can stand for a large suite."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean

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


def sampled(scenarios: Sequence[Scenario], part: float) -> list[Standing]:
    """Each stands only for those that make the same calls, so the count of calls stays exact."""
    shapes = defaultdict[Hashable, list[Scenario]](list)
    for s in scenarios:
        given = map(bool, (s.max_turns, s.end_on_tool, s.goal or s.criteria, s.reference, s.context, s.tool_path))
        shapes[s.last_turn, tuple(s.script), *given].append(s)
    standing = []
    for alike in shapes.values():
        sized = sorted(((_bytes(scenario), scenario) for scenario in alike), key=lambda pair: pair[0])
        width = math.ceil(len(sized) / math.ceil(len(sized) * min(1, part)))
        standing += [_typical(sized[at : at + width]) for at in range(0, len(sized), width)]
    return standing


def _typical(sized: list[tuple[int, Scenario]]) -> Standing:
    mean = fmean(size for size, _ in sized)
    return min(sized, key=lambda pair: abs(pair[0] - mean))[1], len(sized)


def _bytes(scenario: Scenario) -> int:
    texts = (*scenario.script.values(), scenario.goal, scenario.criteria, scenario.reference, *scenario.context)
    return len("".join(texts).encode(errors="replace"))
