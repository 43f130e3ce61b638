"""Measures an earlier run for the next plan: each arm's turns and endings, and the allowance that the run got."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, linear_regression

from tokenfloor.archive import Archive
from tokenfloor.core.summary import Allowance, Summary
from tokenfloor.grading.evaluators import Selection, choose_for
from tokenfloor.planning.role_calibration import PlayedConversation, RoleCalibration, calibrate_role
from tokenfloor.planning.sizes.named_results import NamedCounts, NamedResults, ScriptReader, counts_of
from tokenfloor.planning.sizes.prompts import Caller, Prompts, TurnProfile, blend, fewest_turns, profile_of_turn
from tokenfloor.planning.sizes.text import TextSize, mean_size, size_of
from tokenfloor.planning.workload import OVERHEAD_SECONDS
from tokenfloor.providers.prices import price_of
from tokenfloor.spec.config import Config
from tokenfloor.spec.suite import Suite
from tokenfloor.vendors import least_cached_tokens, rules_for

MIN_SIMILAR_TURNS = 4  # with fewer, a turn is taken to be like those of any number
MIN_NAMED_FETCHED = 0.9  # of the results that scripts name; with fewer, a plan does not go by them


@dataclass(frozen=True)
class Behaviour:
    """How the agent, its tools and the simulated user behaved in the earlier run."""

    by_turn: dict[tuple[NamedCounts, int], TurnProfile]  # by what a turn's script names, and its number
    by_named: dict[NamedCounts, TurnProfile]  # for a number that few conversations reached, or none
    usual: TurnProfile
    results: dict[str, TextSize]  # by tool
    unnamed_results: dict[str, TextSize]  # of the turns whose script named none
    fetches_named: bool  # the agent got the canned results that the script named
    user_words: TextSize | None  # of the simulated user, in one turn

    def of(self, named: NamedCounts, number: int) -> TurnProfile:
        """Return the mean of the most similar turns that the run had."""
        if (named, number) in self.by_turn:
            return self.by_turn[named, number]
        nearest = min(self.by_named, key=lambda each: (abs(each[0] - named[0]), abs(each[1] - named[1])))
        return self.by_named[nearest]


def behaviour_of(played: Sequence[PlayedConversation], prompts: Prompts) -> Behaviour:
    """Measure every turn, and average those that are similar."""
    agent = played[0].suite.agent
    reader = ScriptReader(agent.tools)
    with_named = [(one, reader.named(one.scenario)) for one in played]
    alike, words = defaultdict[tuple[NamedCounts, int], list[TurnProfile]](list), list[TextSize]()
    for one, named in with_named:
        for turn in one.turns:
            rows = one.split(turn)[1]
            profile = profile_of_turn(turn, sum(row.usage.output_tokens for row in rows), prompts)
            profile = replace(profile, calls=len(rows)) if agent.is_own else profile
            alike[counts_of(named.get(turn.number, ())), turn.number].append(profile)
            if not turn.scripted:
                words.append(size_of(turn.user))
    opening = round(fmean(len(one.turns) for one in played)) // 4  # these turns are unlike later ones
    every, later = (defaultdict[NamedCounts, list[TurnProfile]](list) for _ in range(2))
    for (counts, number), profiles in alike.items():
        every[counts] += profiles
        later[counts] += profiles if number > opening else []
    return Behaviour(
        {key: blend(each) for key, each in alike.items() if len(each) >= min(MIN_SIMILAR_TURNS, len(played))},
        {counts: blend(later[counts] or profiles) for counts, profiles in every.items()},
        blend([profile for profiles in alike.values() for profile in profiles]),
        *_results(with_named),
        mean_size(words) if words else None,
    )


def _results(
    with_named: Sequence[tuple[PlayedConversation, NamedResults]],
) -> tuple[dict[str, TextSize], dict[str, TextSize], bool]:
    """Measure each tool's results, then those that no script named, and whether the agent got what was named."""
    every, unnamed, as_named = (
        defaultdict[str, list[TextSize]](list),
        defaultdict[str, list[TextSize]](list),
        list[bool](),
    )
    for turn, rows in ((turn, named.get(turn.number, ())) for one, named in with_named for turn in one.turns):
        for call in turn.tool_calls:
            if (result := turn.result_of(call)) and not result.is_error:
                every[call.name].append(size := size_of(result.text))
                if texts := [row.text for row in rows if row.tool == call.name and not row.fails]:
                    as_named.append(result.text in texts)
                else:
                    unnamed[call.name].append(size)
    return (
        {name: mean_size(sizes) for name, sizes in every.items()},
        {name: mean_size(sizes) for name, sizes in unnamed.items()},
        sum(as_named) >= MIN_NAMED_FETCHED * len(as_named),
    )


@dataclass(frozen=True)
class OwnAgentPrompts:
    """An own agent's prompts, which only the ledger knows."""

    by_turn: dict[int, float]  # mean input tokens of a call
    growth: float  # for each turn after those
    read_share: float
    write_share: float
    price_factor: float = 1  # what the models that it chose cost, against the one that the suite names

    def input_tokens(self, number: int) -> float:
        nearest = number if number in self.by_turn else max(self.by_turn)
        return max(1, self.by_turn[nearest] + self.growth * (number - nearest))


@dataclass(frozen=True)
class ArmCalibration:
    """What was measured of one arm in the earlier run."""

    suite: Suite  # as the arm played it
    roles: dict[Caller, RoleCalibration]
    behaviour: Behaviour
    tool_seconds: dict[str, float]
    summary_tokens: float | None
    endings: dict[int, float]  # the chance of ending, by turns past the fewest
    later_ending: float | None
    user_endings: float  # the part of early endings at which the simulated user had nothing more to say
    own_prompts: OwnAgentPrompts | None
    escalated: float | None  # the part of the scored turns that the judge saw
    chances_of_asking: dict[str, float]  # by evaluator, of the questions that a plan cannot be sure of


@dataclass(frozen=True)
class Calibration:
    """All that a plan takes from an earlier run."""

    run_id: str
    archive: Archive
    played: Sequence[PlayedConversation]
    arms: dict[str | None, ArmCalibration]
    models: Mapping[str, str]  # the provider's names, by the config's
    allowances: tuple[Allowance, ...]
    left_by_others: float  # the part of the scarcest allowance that other traffic left
    overhead_seconds: float | None


def calibrate(archive: Archive, played: Sequence[PlayedConversation], config: Config) -> Calibration:
    """Measures an earlier run from its summary and a sample of its conversations."""
    summary, models = archive.summary, {name: model.name for name, model in archive.manifest.models.items()}
    by_arm = defaultdict[str | None, list[PlayedConversation]](list)
    for one in played:
        by_arm[one.outcome.arm].append(one)
    selection = choose_for(archive.manifest.suite)
    arms = {arm: _calibrate_arm(models, some, config, selection) for arm, some in by_arm.items()}
    left, overhead = _pace(summary, played, config) if summary.complete and played else (1, None)
    return Calibration(summary.run_id, archive, played, arms, models, summary.allowances, left, overhead)


def _calibrate_arm(
    models: Mapping[str, str], played: Sequence[PlayedConversation], config: Config, selection: Selection | None
) -> ArmCalibration:
    suite = played[0].suite
    prompts, roles = Prompts(suite, config, selection), {}
    for caller, speaker in prompts.speakers.items():
        now = config.models.get(speaker.model)
        if now and now.name == models.get(speaker.model):
            roles[caller] = calibrate_role(caller, now.name, prompts, played, least_cached_tokens(now.name))

    summaries = [row.usage.output_tokens for one in played for turn in one.turns for row in one.split(turn)[0][-1:]]
    tool_seconds = defaultdict[str, list[float]](list)
    for row in (row for one in played for row in one.rows if row.role == "tool"):
        tool_seconds[row.model].append(row.seconds)
    return ArmCalibration(
        suite,
        {caller: facts for caller, facts in roles.items() if facts},
        behaviour_of(played, prompts),
        {name: fmean(seconds) for name, seconds in tool_seconds.items()},
        fmean(summaries) if summaries else None,
        *_endings(played),
        _own_agent_prompts(played, config) if suite.agent.is_own else None,
        _escalated(played),
        _chances_of_asking(prompts, played),
    )


def _escalated(played: Sequence[PlayedConversation]) -> float | None:
    scored = sum(len(one.scored) for one in played)
    return min(1, sum(len(one.rows_of["judge"][:-1]) for one in played) / scored) if scored else None


def _chances_of_asking(prompts: Prompts, played: Sequence[PlayedConversation]) -> dict[str, float]:
    could, did = Counter[str](), Counter[str]()
    for one in (one for one in played if one.outcome.evaluations):
        as_long = one.scenario.model_copy(update={"turns": len(one.turns)})
        open_ = Counter(rubric.key for rubric in prompts.rubrics(as_long) if not rubric.certain)
        could.update(open_)
        did.update({key: one.asked.get(key, 0) for key in open_})
    return {key: min(1, did[key] / count) for key, count in could.items()}


def _endings(played: Sequence[PlayedConversation]) -> tuple[dict[int, float], float | None, float]:
    """Measures when conversations end. One cut short by its limit shows only that it had not ended sooner."""
    could, did, silent = Counter[int](), Counter[int](), 0
    for one in played:
        fewest, count = fewest_turns(one.scenario), len(one.turns)
        could.update(range(min(count + 1, one.scenario.last_turn) - fewest))
        if fewest <= count < one.scenario.last_turn:
            did[count - fewest] += 1
            silent += any(row.turn > count for row in one.rows_of["user"])
    by_turn = {past: did[past] / count for past, count in could.items()}
    return by_turn, did.total() / could.total() if could else None, silent / max(1, did.total())


def _own_agent_prompts(played: Sequence[PlayedConversation], config: Config) -> OwnAgentPrompts | None:
    usages = [(row.turn, row.usage) for one in played for row in one.rows_of["agent"]]
    if not (total := sum(usage.input_tokens for _, usage in usages)):
        return None
    by_turn = defaultdict[int, list[int]](list)
    for number, usage in usages:
        by_turn[number].append(usage.input_tokens)
    means = {number: fmean(by_turn[number]) for number in sorted(by_turn)}
    later = list(means)[(len(means) - 1) // 2 :]  # where any compaction of its own shows
    growth = linear_regression(later, [means[number] for number in later]).slope if len(later) > 1 else 0
    read = sum(usage.cache_read_tokens for _, usage in usages)
    written = sum(usage.cache_write_tokens for _, usage in usages)
    return OwnAgentPrompts(means, max(0, growth), read / total, written / total, _price_factor(played, config))


def _price_factor(played: Sequence[PlayedConversation], config: Config) -> float:
    named = played[0].suite.agent.model
    prices = {name: price_of(config.keys[model.keys[0]], model) for name, model in config.models.items()}
    if not (usual := prices.get(named)):
        return 1
    rows = [row for one in played for row in one.rows_of["agent"]]
    at_usual = sum(usual.cost(row.usage) for row in rows)
    return float(sum((prices.get(row.model) or usual).cost(row.usage) for row in rows) / at_usual) if at_usual else 1


def _pace(summary: Summary, played: Sequence[PlayedConversation], config: Config) -> tuple[float, float | None]:
    """The part of the allowance that the run got, and the seconds that neither that nor latency explains."""
    longest = max(len(one.turns) for one in played)
    held = fmean(
        sum(row.seconds for row in one.rows if row.role != "judge" or row.turn == longest)
        for one in played
        if len(one.turns) == longest
    )
    scarcest = summary.allowances[0] if summary.allowances else None
    if scarcest and (key := config.keys.get(scarcest.keys[0])):
        floor, burst = scarcest.floor_seconds, scarcest.burst_seconds
        last_call = fmean([row.seconds for one in played for row in one.rows] or [0])
        drawing = summary.wall_seconds - last_call - OVERHEAD_SECONDS  # those two do not grow with the run
        if scarcest.other_traffic and summary.binding == "allowance" and floor > burst and drawing > 0:
            return min(1, (floor - burst * (1 - key.headroom)) / drawing), None
        in_windows = scarcest.window != "bucket" if scarcest.window else rules_for(key).fixed_windows
        paced = (math.ceil(floor / burst) - 1) * burst if in_windows else floor - burst
        held = max(held, paced + last_call)
    overhead = max(0, summary.wall_seconds - held)
    # More than this was an outage, a wait behind another run or a lack of workers, which the next run need not have.
    return 1, overhead if overhead <= max(3, 0.3 * summary.wall_seconds) else None
