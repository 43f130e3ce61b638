"""What an earlier run's transcripts say of its agent, of the agent's tools and of the simulated user."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from tokenfloor.planning.calibration.roles import Played
from tokenfloor.planning.sizes.content import Content
from tokenfloor.planning.sizes.cues import CueReader, Cues, Likeness
from tokenfloor.planning.sizes.habits import Habit, blend, habit_of
from tokenfloor.planning.sizes.prompts import Prompts
from tokenfloor.planning.sizes.text import Bulk, bulk_of, mean_of

FEWEST_ALIKE = 4  # conversations; with fewer, a turn is taken to be like a wider set of turns
MOSTLY = 0.9


@dataclass(frozen=True)
class Habits:
    by_likeness: dict[Likeness, Habit]
    later: Habit  # for a turn that few conversations reached, or none
    usual: Habit
    results: dict[str, Bulk]  # by tool
    unnamed_results: dict[str, Bulk]  # of the turns whose script named none
    takes_cues: bool  # the agent got the canned results that the script named
    user_words: dict[Content | None, Bulk]  # under None, of all the scenarios

    def of(self, likeness: Likeness) -> Habit:
        wider = (likeness[:length] for length in range(len(likeness), 0, -1))
        return next((self.by_likeness[each] for each in wider if each in self.by_likeness), self.later)


def habits_of(played: Sequence[Played], prompts: Prompts) -> Habits:
    agent = played[0].suite.agent
    reader, fewest = CueReader(agent.tools), min(FEWEST_ALIKE, len(played))
    cued = [(one, reader.cues(one.scenario)) for one in played]
    alike, words = defaultdict[Likeness, list[Habit]](list), defaultdict[Content | None, list[Bulk]](list)
    for one, cues in cued:
        for turn in one.turns:
            rows = one.split(turn)[1]
            habit = habit_of(turn, sum(row.usage.output_tokens for row in rows), prompts)
            alike[cues.likeness(turn.number)].append(replace(habit, calls=len(rows)) if agent.is_own else habit)
            if not turn.scripted:
                words[cues.content].append(bulk_of(turn.user))
    means = {likeness: blend(habits) for likeness, habits in alike.items()}

    def pooled(some: list[Likeness]) -> Habit:
        total = sum(len(alike[each]) for each in some)
        return blend([means[each] for each in some], [len(alike[each]) / total for each in some])

    within = defaultdict[Likeness, list[Likeness]](list)
    for likeness in alike:
        for length in range(len(likeness)):
            within[likeness[: length + 1]].append(likeness)
    opening = [(number + 1,) for number in range(round(fmean(len(one.turns) for one in played)) // 4)]
    if words:
        words[None] = [bulk for bulks in words.values() for bulk in bulks]
    return Habits(
        {wider: pooled(some) for wider, some in within.items() if sum(len(alike[each]) for each in some) >= fewest},
        pooled([each for each in alike if each[:1] not in opening]),  # which is unlike the rest
        pooled(list(alike)),
        *_results(cued),
        {content: mean_of(bulks) for content, bulks in words.items() if content is None or len(bulks) >= fewest},
    )


def _results(cued: Sequence[tuple[Played, Cues]]) -> tuple[dict[str, Bulk], dict[str, Bulk], bool]:
    every, unnamed, as_named = defaultdict[str, list[Bulk]](list), defaultdict[str, list[Bulk]](list), list[bool]()
    for turn, rows in ((turn, cues.named.get(turn.number, ())) for one, cues in cued for turn in one.turns):
        for call in turn.tool_calls:
            if (result := turn.result_of(call)) and not result.is_error:
                every[call.name].append(bulk := bulk_of(result.text))
                if texts := [row.text for row in rows if row.tool == call.name and not row.fails]:
                    as_named.append(result.text in texts)
                else:
                    unnamed[call.name].append(bulk)
    return (
        {name: mean_of(bulks) for name, bulks in every.items()},
        {name: mean_of(bulks) for name, bulks in unnamed.items()},
        sum(as_named) >= MOSTLY * len(as_named),
    )
