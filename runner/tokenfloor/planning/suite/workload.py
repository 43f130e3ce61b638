"""Turns a suite into a workload: samples its scenarios and adds up their calls."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from tokenfloor.grading.evaluators import choose_for
from tokenfloor.planning.calibration import Calibration
from tokenfloor.planning.levers import resized
from tokenfloor.planning.sizes.named_results import ScriptReader
from tokenfloor.planning.sizes.prompts import ROLE_OF
from tokenfloor.planning.suite.allowances import Allowances
from tokenfloor.planning.suite.arm import ArmEstimate
from tokenfloor.planning.suite.assumptions import Assumptions
from tokenfloor.planning.suite.calls import (
    CallEstimate,
    CallSource,
    EvaluatorCalls,
    JudgeCalls,
    expected_turns,
    user_and_agent,
)
from tokenfloor.planning.suite.role import RoleEstimate
from tokenfloor.planning.workload import (
    OVERHEAD_SECONDS,
    CallGroup,
    ToolUse,
    Workload,
)
from tokenfloor.spec.config import Config
from tokenfloor.spec.suite import MAX_SCENARIOS, Scenario, Suite
from tokenfloor.spec.values import MAX_TURNS

WeightedScenario = tuple[Scenario, int]  # with how many scenarios it stands for

MAX_WALKED_TURNS = 3_000  # a suite with more turns is estimated from a sample of its scenarios
_SHORT_BITS = 11  # scenarios of fewer than 2 ** this bytes are priced together


def tracks_of(scenarios: Sequence[Scenario]) -> dict[str, list[Scenario]]:
    """Groups scenarios within a factor of two in turns and text, since price tiers depend on a call's size."""
    # The longest have a group of their own, or the time of the longest conversation would be a mean with shorter ones.
    longest = {bool(s.max_turns): s.last_turn for s in sorted(scenarios, key=lambda s: s.last_turn)}
    bands = defaultdict[tuple[int, ...], list[Scenario]](list)
    for s in scenarios:
        is_open, size = bool(s.max_turns), max(_SHORT_BITS, scenario_bytes(s).bit_length())
        bands[s.last_turn.bit_length(), is_open, s.last_turn == longest[is_open], size].append(s)
    if len(bands) == 1:
        return {"": list(scenarios)}
    return {alike[0].id + (f" and {len(alike) - 1:,} like it" if alike[1:] else ""): alike for alike in bands.values()}


def sampled(scenarios: Sequence[Scenario], part: float, reader: ScriptReader) -> list[WeightedScenario]:
    """Picks about `part` of the scenarios. Each stands for others with the same calls, so call counts stay exact."""
    shapes = defaultdict[Hashable, list[tuple[int, Scenario]]](list)
    for s in scenarios:
        given = map(bool, (s.max_turns, s.end_on_tool, s.goal or s.criteria, s.reference, s.context, s.tool_path))
        named = [(number, row) for number, rows in reader.named(s).items() for row in rows]
        steps = frozenset((number, row.tool, row.fails) for number, row in named)
        size = scenario_bytes(s) + sum(len(row.text) for _, row in named)
        shapes[s.last_turn, tuple(s.script), steps, len(s.listed_criteria), *given].append((size, s))
    weighted, left_out = [], 0  # bytes that earlier choices fell short by, which the next makes up for
    for alike in shapes.values():
        sized = sorted(alike, key=lambda pair: pair[0])
        # At least two, since they may lie on both sides of the shortest prompt that a provider caches.
        width = math.ceil(len(sized) / max(2, math.ceil(len(sized) * min(1, part))))
        for some in (sized[at : at + width] for at in range(0, len(sized), width)):
            left_out += sum(size for size, _ in some)
            size, typical = _nearest(some, left_out / len(some))
            left_out -= size * len(some)
            weighted.append((typical, len(some)))
    return weighted


def _nearest(sized: list[tuple[int, Scenario]], size: float) -> tuple[int, Scenario]:
    return min(sized, key=lambda pair: abs(pair[0] - size))


def scenario_bytes(scenario: Scenario) -> int:
    """Return the size of the text that a scenario adds to prompts."""
    texts = (*scenario.script.values(), scenario.goal, scenario.criteria_text, scenario.reference_text)
    texts += (*scenario.context, scenario.persona, *(each.content or "" for each in scenario.history))
    return len("".join(texts).encode(errors="replace"))


@dataclass(slots=True)
class _Tally:
    """Sums of calls and tokens over scenarios, each weighted by its probability."""

    scenarios: int = 0
    calls: float = 0
    fewest: float = 0
    most: float = 0
    query: float = 0
    history: float = 0
    read: float = 0
    written: float = 0
    output: float = 0
    text_bytes: float = 0

    def add(self, calls: CallEstimate, cold: float, scenarios: int) -> None:
        likely, fewest, most = (odds * scenarios for odds in calls.odds)
        read, written = calls.cached(cold)
        self.scenarios += scenarios
        self.calls += calls.count * likely
        self.fewest += calls.count * fewest
        self.most += calls.count * most
        self.query += calls.query.tokens * likely
        self.history += calls.history.tokens * likely
        self.read += read * likely
        self.written += written * likely
        self.output += calls.output_tokens * calls.count * likely
        self.text_bytes += (calls.query.text_bytes + calls.history.text_bytes) * likely


def suite_workload(
    suite: Suite, config: Config, past: Calibration | None = None, overrides: Sequence[str] = ()
) -> Workload:
    """Estimate all of a suite's calls, from `past` where it measured them and from defaults elsewhere."""
    assumed = Assumptions(overrides, past.run_id if past else None)
    scenarios = assumed.take_int("scenarios", len(suite.scenarios), "suite", MAX_SCENARIOS)
    suite = _with_turns(suite, assumed)
    allowances = Allowances(config, suite.all_model_names(), past, assumed)
    found = past.overhead_seconds if past else None
    overhead = assumed.measured(
        "overhead_seconds", found, OVERHEAD_SECONDS, "starting up, and waiting for the last calls"
    )
    groups, tools, estimates = list[CallGroup](), list[ToolUse](), []
    selection = choose_for(suite)
    rubrics = sum(each.calls_a_model for each in selection.evaluators.values()) if selection else 0
    work = sum(scenario.last_turn for scenario in suite.scenarios) * max(1, len(suite.arms)) * (1 + rubrics)
    reader = ScriptReader(suite.agent.tools)
    tracks = {
        name: sampled(alike, MAX_WALKED_TURNS / work, reader) for name, alike in tracks_of(suite.scenarios).items()
    }
    for arm in suite.arm_names:
        assumed.arm = arm
        estimate = ArmEstimate(arm, _with_judge(suite.arm(arm), assumed), config, past, assumed, selection)
        estimates.append(estimate)
        for track, alike in tracks.items():
            played = _Track(estimate, track, alike, config)
            groups += played.groups(allowances)
            tools += played.tools()
    agents = [estimate.suite.agent for estimate in estimates]
    workload = Workload(
        name=suite.name,
        basis="suite",
        calibrated_from=past.run_id if past else None,
        guessed=assumed.guessed,
        scenarios=len(suite.scenarios),
        repeats=suite.repeats,
        conversations=len(suite.scenarios) * suite.conversations_each,
        groups=tuple(groups),
        tools=tuple(tools),
        allowances=allowances.pools,
        context_held=all(agent.context.window or agent.context.summarise_after_tokens for agent in agents),
        max_at_once=min(filter(None, (agent.max_at_once for agent in agents)), default=None),
        overhead_seconds=overhead,
        assumptions=assumed.listed(),
    )
    workload = replace(workload, notices=tuple(dict.fromkeys(_notices(estimates, workload))))
    return workload if scenarios == workload.scenarios else resized(workload, scenarios)


def _with_turns(suite: Suite, assumed: Assumptions) -> Suite:
    longest = max(scenario.last_turn for scenario in suite.scenarios)
    turns = assumed.take_int("turns", longest, "suite", MAX_TURNS, "of the longest scenario")
    if not assumed.is_set("turns"):
        return suite

    def of_length(scenario: Scenario) -> Scenario:
        """Gives a scenario that many turns. With no simulated user, its script repeats."""
        script, said = {n: words for n, words in scenario.script.items() if n <= turns}, [*scenario.script.values()]
        if not all(arm.user for arm in suite.played()):
            script = {n: said[(n - 1) % len(said)] for n in range(1, turns + 1)}
        return scenario.model_copy(update={"script": script, "max_turns" if scenario.max_turns else "turns": turns})

    return suite.model_copy(update={"scenarios": list(map(of_length, suite.scenarios))})


def _with_judge(suite: Suite, assumed: Assumptions) -> Suite:
    if not suite.judge or not suite.judge.per_turn:
        return suite
    first = assumed.take_int("judge.from_turn", suite.judge.from_turn, "suite", MAX_TURNS)
    return suite.model_copy(update={"judge": suite.judge.model_copy(update={"from_turn": first})})


def _call_sources(estimate: ArmEstimate, scenario: Scenario) -> list[CallSource]:
    sources = user_and_agent(estimate, scenario)
    sources += [JudgeCalls(estimate, scenario, caller) for caller in estimate.roles if caller in ("judge", "screen")]
    return [*sources, EvaluatorCalls(estimate, scenario)] if "evaluators" in estimate.roles else sources


class _Track:
    """A track is a group of similar scenarios. This adds up their calls in one arm."""

    def __init__(self, estimate: ArmEstimate, name: str, scenarios: list[WeightedScenario], config: Config) -> None:
        self._estimate, self._name, self._repeats = estimate, name, estimate.suite.repeats
        self._count = sum(count for _, count in scenarios)
        self._tallies = defaultdict[tuple[int, RoleEstimate, str, bool], _Tally](_Tally)
        self._tool_calls = defaultdict[str, float](float)
        conversations = len(estimate.suite.scenarios) * self._repeats
        # One conversation on each key warms a prefix for the rest.
        cold = {v: min(1, len(config.models[v.model].keys) / conversations) for v in estimate.roles.values()}
        for scenario, count in scenarios:
            sources, unwarmed = _call_sources(estimate, scenario), cold.copy()
            for turn in expected_turns(estimate, scenario):
                for tool, times in turn.answer.tool_calls.items():
                    self._tool_calls[tool] += times * turn.played.likely * count
                for source in sources:
                    for calls in source.calls(turn):
                        tally = self._tallies[turn.number, calls.role, calls.step, calls.serial]
                        tally.add(calls, unwarmed.pop(calls.role, 0), count)

    def groups(self, allowances: Allowances) -> Iterator[CallGroup]:
        for (number, role, step, serial), tally in self._tallies.items():
            if not (calls := tally.calls):
                continue
            # A conversation waits for one verdict, not for one at each turn where a scenario of the track ends.
            closing = ROLE_OF[role.caller] == "judge" and serial
            yield CallGroup(
                role=ROLE_OF[role.caller],
                turn=number,
                step=step,
                arm=self._estimate.arm,
                track=self._name,
                conversations=Decimal((self._count if closing else tally.scenarios) * self._repeats),
                calls=_decimal(calls * self._repeats),
                fewest_calls=_decimal(tally.fewest * self._repeats),
                most_calls=_decimal(tally.most * self._repeats),
                model=role.model,
                price=role.price,
                allowances=allowances.of_model[role.model],
                rules=role.rules.corrected(allowances.rule_of(role.model)),
                query_tokens=_decimal(tally.query / calls),
                instruction_tokens=_decimal(role.instructions.tokens),
                tool_tokens=_decimal(role.definition_tokens),
                history_tokens=_decimal(tally.history / calls),
                cache_read_tokens=_decimal(tally.read / calls),
                cache_write_tokens=_decimal(tally.written / calls),
                output_tokens=_decimal(tally.output / calls),
                max_tokens=role.max_tokens,
                least_cached=role.least_cached,
                text_bytes=_decimal(tally.text_bytes / calls + role.instructions.text_bytes),
                seconds=role.seconds,
                serial=serial,
            )

    def tools(self) -> Iterator[ToolUse]:
        for name, (fee, seconds) in self._estimate.live_tools().items():
            yield ToolUse(
                name=name,
                arm=self._estimate.arm,
                track=self._name,
                conversations=Decimal(self._count * self._repeats),
                calls=_decimal(self._tool_calls[name] * self._repeats),
                fee_usd=fee,
                seconds=seconds,
            )


def _decimal(number: float) -> Decimal:
    return Decimal(f"{max(0, number):.6f}")


def _notices(estimates: list[ArmEstimate], workload: Workload) -> Iterator[str]:
    for estimate in estimates:
        for tool in estimate.suite.agent.tools:
            calls = float(sum(use.calls for use in workload.tools if use.name == tool.name))
            if tool.calls_per_second and (minutes := calls / tool.calls_per_second / 60) >= 1:
                yield f"At its calls_per_second, {tool.name} alone takes {minutes:,.0f} minutes."
