"""The rules for numbers that must be read together: those that multiply, add up or contradict each other."""

import re
from collections import defaultdict
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise
from math import ceil, prod

from tokenfloor.planning.drafting import meanings as m
from tokenfloor.planning.drafting import vocabulary as v
from tokenfloor.planning.drafting.meanings import Meaning, Reading
from tokenfloor.planning.drafting.mentions import QUALIFIED, Mention
from tokenfloor.planning.drafting.sentence import MARK


def multiply_groups(pairs: list[tuple[Mention, Reading]]) -> None:
    """Take "18 intents and 10 conversations per intent" as 180 scenarios."""
    counts = [(n, r) for n, r in pairs if r.meanings and r.meanings[0].field == m.SCENARIOS and not n.step]
    if len(counts) != 2 or any(n.numeral.kind != "plain" or n.is_hedged for n, _ in counts):
        return
    for (each, of_each), (groups, of_groups) in (counts, counts[::-1]):
        is_named = groups.counts(re.escape(each.per)) if each.per not in ("", MARK) else None
        is_next = each.per == MARK and groups.before.endswith(each.noun + each.after.partition(MARK)[0])
        is_implied = each.is_for_each and not each.per and groups.numeral.at < each.numeral.at
        is_implied = is_implied and not groups.counts(v.CONVERSATION)  # "100 chats with 3 personas each"
        if each.counts(v.CONVERSATION) and (is_named or is_next or is_implied) and not groups.counts(v.UNIT):
            total = Meaning(m.SCENARIOS, each.value * groups.value)
            if total.is_possible and not groups.is_for_each:
                of_each.meanings, of_each.doubt = [total], ""
                of_groups.meanings, of_groups.doubt = [], ""
                of_groups.note = f"multiplies the {each.value:,} to give the number of scenarios"


def add_kinds_of_scenario(pairs: list[tuple[Mention, Reading]], text: str) -> None:
    """Take "40 easy cases and 20 hard cases" as 60 scenarios."""
    counts = [(n, r) for n, r in pairs if r.meanings and r.meanings[0].field == m.SCENARIOS]
    nouns = {n.noun.rpartition(" ")[2] for n, _ in counts}
    if len(counts) < 2 or len(nouns) > 1 or any(reading.doubt for _, reading in counts):
        return
    joins = [text[n.numeral.at + 1 + len(n.noun + n.after) : then.numeral.at] for (n, _), (then, _) in pairwise(counts)]
    is_a_list = set(joins[:-1]) <= {", "} and joins[-1] in (" and ", ", and ", " + ")
    if is_a_list and all(len((n.noun + n.after).split()) > 1 for n, _ in counts):
        counts[0][1].meanings = [Meaning(m.SCENARIOS, sum((n.value for n, _ in counts), Decimal(0)))]
        for _, reading in counts[1:]:
            reading.meanings, reading.note = [], "counted in those scenarios"


def doubt_steps_of_long_conversations(pairs: list[tuple[Mention, Reading]]) -> None:
    """Steps happen in every turn, but "reads five leases" may mean five in the whole conversation."""
    turns = max((one.value for _, r in pairs for one in r.meanings[:1] if one.field == m.TURNS), default=1)
    for mention, reading in pairs:
        calls = reading.taken
        if turns > 1 and calls and calls.field.endswith(".repeat") and not re.search(v.TURN, mention.per):
            reading.meanings = list(dict.fromkeys([calls, replace(calls, value=Decimal(ceil(calls.value / turns)))]))
            reading.doubt = "Is this in every turn, or spread over the whole conversation?"


def without_conflicts(readings: list[Reading]) -> list[Reading]:
    """Replace the readings that would set one field by a single question."""
    by_field = defaultdict(list)
    for reading in readings:
        if reading.taken or reading.doubt == QUALIFIED:
            by_field[reading.meanings[0].field].append(reading)
    for field, rivals in by_field.items():
        agree = field != m.SCENARIOS and all(r.taken and r.taken == rivals[0].taken for r in rivals)
        if len(rivals) > 1 and not agree:
            values = [rival.meanings[0].value for rival in rivals]
            values += [sum(values, Decimal(0)), Decimal(prod(values))] if field == m.SCENARIOS else []
            first = rivals[0]
            first.meanings = [replace(first.meanings[0], value=value) for value in dict.fromkeys(values)]
            first.words, first.doubt = ", ".join(r.words for r in rivals), "These numbers count the same kind of thing."
            readings = [reading for reading in readings if not any(reading is rival for rival in rivals[1:])]
    return readings
