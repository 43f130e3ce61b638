"""The agent's part of each turn in numbers: its habit, with the results of its tools put in."""

from dataclasses import dataclass
from functools import cache

from tokenfloor.planning.calibration.facts import ArmFacts
from tokenfloor.planning.sizes.cues import Cues, Likeness, Named, canned_results
from tokenfloor.planning.sizes.habits import Habit, Shares, assumed_habit
from tokenfloor.planning.sizes.prompts import ROLE_OF, Caller, Prompts
from tokenfloor.planning.sizes.text import NOTHING, Amount, Bulk, bulk_of, mean_of, prose_of
from tokenfloor.planning.suite.assumptions import UNTIL_A_RUN, Assumptions
from tokenfloor.planning.suite.voices import Voice
from tokenfloor.spec.suite import Agent

CALLS_WITH_TOOLS = 2.4
MOST_OWN_CALLS = 1_000
TOOL_RESULT_TOKENS = 300


@dataclass(frozen=True)
class Answer:
    calls: float
    output_tokens: float  # of one call
    shown: dict[Caller, Amount]
    within: Amount
    reply: Amount
    tool_calls: Shares


class Answers:
    def __init__(
        self, agent: Agent, prompts: Prompts, voices: dict[Caller, Voice], then: ArmFacts | None, assumed: Assumptions
    ) -> None:
        self._agent, self._prompts, self._voices, self._then, self._assumed = agent, prompts, voices, then, assumed
        self._rates = voices["agent"].rates
        self._most_calls = MOST_OWN_CALLS if agent.is_own else agent.max_steps
        self._calls, self._output = self._calls_and_output()
        calls_are_set = assumed.is_set("agent.calls_per_turn")
        as_it_was = then and not calls_are_set and self._output == then.roles["agent"].output_tokens
        self._habits = then.habits if then and as_it_was else None
        self._cues_give_calls = not (then or calls_are_set or agent.budget)
        # A tool that has changed since the earlier run gives what the suite now says.
        self._unchanged = {tool.name for tool in agent.tools if then and tool in then.suite.agent.tools}
        self._results = self._tool_results()
        self._answer, self._assumed_habit = cache(self._work_out), cache(self._assume)

    def at(self, number: int, cues: Cues) -> Answer:
        likeness = cues.likeness(number) if self._habits else ()
        return self._answer(likeness, cues.named.get(number, ()), cues.tools)

    def _calls_and_output(self) -> tuple[float, float]:
        agent, then, assumed, most = self._agent, self._then, self._assumed, self._most_calls
        name, output = "agent.calls_per_turn", self._voices["agent"].output_tokens
        if agent.budget and not then:
            calls = assumed.take(name, agent.budget.calls, "suite", "its budget", 1, most)
            return calls, assumed.take("agent.output_tokens", agent.budget.output_tokens / agent.budget.calls, "suite")
        if not (agent.tools or agent.is_own):
            return assumed.take(name, 1, "suite", "it has no tools", 1, most), output
        why = "unless the script names a result" if any(tool.results for tool in agent.tools) else "with tools"
        found = then.habits.usual.calls if then else None
        return assumed.measured(name, found, min(most, CALLS_WITH_TOOLS), why, 1, most), output

    def _tool_results(self) -> dict[str, Bulk]:
        agent, rates, then, assumed = self._agent, self._rates, self._then, self._assumed
        results = dict(then.habits.results) if then and agent.is_own else {}
        for tool in agent.tools:
            name, canned = _result_tokens(tool.name), canned_results(tool)
            found = then.habits.results.get(tool.name) if then and tool.name in self._unchanged else None
            bulk = found or (mean_of([*map(bulk_of, canned)]) if canned else prose_of(TOOL_RESULT_TOKENS, rates))
            if canned and not found:
                tokens = assumed.take(name, bulk.at(rates).tokens, "suite")
            else:
                tokens = assumed.measured(name, found.at(rates).tokens if found else None, TOOL_RESULT_TOKENS, "live")
            results[tool.name] = prose_of(tokens, rates) if assumed.is_set(name) else bulk
        if agent.is_own and not results and not then:
            tokens = assumed.take("agent.tool_result_tokens", TOOL_RESULT_TOKENS, "default", UNTIL_A_RUN)
            results[""] = prose_of(tokens, rates)
        return results

    def _assume(self, calls: float) -> Habit:
        calls = min(max(1, calls), self._most_calls)
        return assumed_habit(calls, self._output, prose_of(self._output, self._rates), self._prompts)

    def _cued_results(self, named: tuple[Named, ...]) -> dict[str, Bulk]:
        if self._then and not self._then.habits.takes_cues:
            return {}
        unnamed = self._then.habits.unnamed_results if self._then else {}
        sizes = {name: size for name, size in unnamed.items() if name in self._unchanged} | _sizes(named)
        return {name: size for name, size in sizes.items() if not self._assumed.is_set(_result_tokens(name))}

    def _work_out(self, likeness: Likeness, named: tuple[Named, ...], scripted: frozenset[str]) -> Answer:
        """`scripted` are the tools whose results any turn of the scenario names."""
        weights = dict.fromkeys(self._results, 1.0)
        habit = self._habits.of(likeness) if self._habits else self._assumed_habit(self._calls)
        if self._cues_give_calls and scripted:
            # Such a tool is called where it is named, once for an error and once for a result. Others are as usual.
            usual = (self._calls - 1) / len(weights)
            steps = {(row.tool, row.fails) for row in named}
            weights = {name: sum(name == tool for tool, _ in steps) if name in scripted else usual for name in weights}
            habit = self._assumed_habit(1 + sum(weights.values()))
        else:
            named = tuple(row for row in named if not row.fails)
        sizes = self._results | self._cued_results(named)

        def among_tools(shares: Shares) -> Shares:
            """Calls of a tool that the agent does not have now are spread over those that it has."""
            stray = sum(count for name, count in shares.items() if name not in sizes) / (sum(weights.values()) or 1)
            return {name: shares.get(name, 0) + stray * weights[name] for name in sizes}

        def results(shares: Shares) -> Bulk:
            return sum((sizes[name] * count for name, count in among_tools(shares).items()), NOTHING)

        returned = results(habit.tool_results)
        return Answer(
            calls=habit.calls,
            output_tokens=habit.output_tokens / habit.calls if habit.calls else 0,
            shown={
                caller: (habit.shown[ROLE_OF[caller]] + (NOTHING if caller == "user" else returned)).at(voice.rates)
                for caller, voice in self._voices.items()
            },
            within=(habit.within + results(habit.tool_reads)).at(self._rates),
            reply=habit.reply.at(self._rates),
            tool_calls=among_tools(habit.tool_calls),
        )


def _result_tokens(tool: str) -> str:
    return f"tools.{tool}.result_tokens"


def _sizes(named: tuple[Named, ...]) -> dict[str, Bulk]:
    """By tool, the mean of its calls: one for an error and one for a result, whichever rows those turn out to be."""
    steps: dict[str, dict[bool, list[Bulk]]] = {}
    for row in named:
        steps.setdefault(row.tool, {}).setdefault(row.fails, []).append(bulk_of(row.text))
    return {tool: mean_of([*map(mean_of, each.values())]) for tool, each in steps.items()}
