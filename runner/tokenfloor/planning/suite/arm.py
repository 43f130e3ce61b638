"""Estimates one arm's roles and answers: from the suite, else from the earlier run, else from a labelled default."""

from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache

from tokenfloor.core.tokens import HIGHEST_CAP
from tokenfloor.core.transcript import Message
from tokenfloor.dialogue.agent import Recap, shown, summary_prompts
from tokenfloor.grading.evaluators import Selection
from tokenfloor.planning.calibration import ArmCalibration, Calibration, OwnAgentPrompts
from tokenfloor.planning.role_calibration import RoleCalibration
from tokenfloor.planning.sizes.named_results import (
    NamedResult,
    NamedResults,
    ScriptReader,
    canned_results,
    counts_of,
)
from tokenfloor.planning.sizes.prompts import (
    BLANK_TURN,
    ROLE_OF,
    Caller,
    Prompts,
    Shares,
    TurnProfile,
    assumed_profile,
    fewest_turns,
)
from tokenfloor.planning.sizes.text import (
    NOTHING,
    TextSize,
    mean_size,
    size_of,
    size_of_messages,
    size_of_prose,
)
from tokenfloor.planning.suite.assumptions import UNTIL_A_RUN, Assumptions
from tokenfloor.planning.suite.role import CACHE_HIT_RATE, RoleEstimate, estimate_role, highest_price
from tokenfloor.planning.workload import ESCALATED, SUMMARY_TOKENS
from tokenfloor.providers.wire import api_for
from tokenfloor.spec.config import Config
from tokenfloor.spec.roles import OWN_KINDS
from tokenfloor.spec.suite import Agent, Suite
from tokenfloor.vendors import rules_for

TOOL_SECONDS = 0.5
CHANCE_OF_ASKING = 0.95  # code settles only plain faults, and an agent with tools is taken to use them
CALLS_WITH_TOOLS = 2.4
USER_CALLS_WITH_TOOLS = 1.8
USER_STEP_TOKENS = 80  # a call of one of the user's tools, with its result
MAX_OWN_CALLS = 1_000
TOOL_RESULT_TOKENS = 300


@dataclass(frozen=True)
class AnswerEstimate:
    """The agent's expected calls and text in one turn, with its tools' results."""

    calls: float
    output_tokens: float  # of one call
    shown: dict[Caller, TextSize]
    within: TextSize
    reply: TextSize
    tool_calls: Shares


class AnswerEstimator:
    """Estimates the agent's answer to each turn, from its turn profile and the results that the script names."""

    def __init__(
        self,
        agent: Agent,
        prompts: Prompts,
        roles: dict[Caller, RoleEstimate],
        earlier: ArmCalibration | None,
        assumed: Assumptions,
    ) -> None:
        self._agent, self._prompts, self._roles, self._earlier, self._assumed = agent, prompts, roles, earlier, assumed
        self._ratio = roles["agent"].ratio
        self._max_calls = MAX_OWN_CALLS if agent.is_own else agent.max_steps
        self._calls, self._output = self._calls_and_output()
        calls_are_set = assumed.is_set("agent.calls_per_turn")
        as_it_was = earlier and not calls_are_set and self._output == earlier.roles["agent"].output_tokens
        self._behaviour = earlier.behaviour if earlier and as_it_was else None
        self._script_gives_calls = not (earlier or calls_are_set or agent.budget)
        # A tool that has changed since the earlier run gives what the suite now says.
        self._unchanged = {tool.name for tool in agent.tools if earlier and tool in earlier.suite.agent.tools}
        self._results = self._tool_results()
        self._answer, self._assumed_profile = cache(self._estimate_answer), cache(self._assume)

    def at(self, number: int, named: NamedResults, named_tools: frozenset[str]) -> AnswerEstimate:
        return self._answer(number if self._behaviour else 1, named.get(number, ()), named_tools)

    def _calls_and_output(self) -> tuple[float, float]:
        agent, earlier, assumed, most = self._agent, self._earlier, self._assumed, self._max_calls
        name, output = "agent.calls_per_turn", self._roles["agent"].output_tokens
        if agent.calls_no_model:  # its replies still have a size, which the other roles read
            return assumed.take(name, 0, "suite", "its budget", 0, 0), output
        if agent.budget and not earlier:
            calls = assumed.take(name, agent.budget.calls, "suite", "its budget", 1, most)
            return calls, assumed.take("agent.output_tokens", agent.budget.output_tokens / agent.budget.calls, "suite")
        if not (agent.tools or agent.is_own):
            return assumed.take(name, 1, "suite", "it has no tools", 1, most), output
        why = "unless the script names a result" if any(tool.results for tool in agent.tools) else "with tools"
        found = earlier.behaviour.usual.calls if earlier else None
        return assumed.measured(name, found, min(most, CALLS_WITH_TOOLS), why, 1, most), output

    def _tool_results(self) -> dict[str, TextSize]:
        agent, ratio, earlier, assumed = self._agent, self._ratio, self._earlier, self._assumed
        results = dict(earlier.behaviour.results) if earlier and agent.is_own else {}
        for tool in agent.tools:
            name, canned = _result_tokens(tool.name), canned_results(tool)
            found = earlier.behaviour.results.get(tool.name) if earlier and tool.name in self._unchanged else None
            size = found or (mean_size([*map(size_of, canned)]) if canned else size_of_prose(TOOL_RESULT_TOKENS, ratio))
            if canned and not found:
                tokens = assumed.take(name, size.at(ratio).tokens, "suite")
            else:
                tokens = assumed.measured(name, found.at(ratio).tokens if found else None, TOOL_RESULT_TOKENS, "live")
            results[tool.name] = size_of_prose(tokens, ratio) if assumed.is_set(name) else size
        if agent.is_own and not results and not earlier:
            tokens = assumed.take("agent.tool_result_tokens", TOOL_RESULT_TOKENS, "default", UNTIL_A_RUN)
            results[""] = size_of_prose(tokens, ratio)
        return results

    def _assume(self, calls: float) -> TurnProfile:
        calls = min(max(1, calls), self._max_calls)
        return assumed_profile(calls, self._output, size_of_prose(self._output, self._ratio), self._prompts)

    def _named_sizes(self, named: tuple[NamedResult, ...]) -> dict[str, TextSize]:
        if self._earlier and not self._earlier.behaviour.fetches_named:
            return {}
        unnamed = self._earlier.behaviour.unnamed_results if self._earlier else {}
        sizes = {name: size for name, size in unnamed.items() if name in self._unchanged} | _sizes(named)
        return {name: size for name, size in sizes.items() if not self._assumed.is_set(_result_tokens(name))}

    def _estimate_answer(self, number: int, named: tuple[NamedResult, ...], scripted: frozenset[str]) -> AnswerEstimate:
        """Estimates one answer. `scripted` are the tools whose results any turn of the scenario names."""
        weights = dict.fromkeys(self._results, 1.0)
        profile = (
            self._behaviour.of(counts_of(named), number) if self._behaviour else self._assumed_profile(self._calls)
        )
        if self._script_gives_calls and scripted:
            # Such a tool is called where it is named, once for an error and once for a result. Others are as usual.
            usual = (self._calls - 1) / len(weights)
            steps = {(row.tool, row.fails) for row in named}
            weights = {name: sum(name == tool for tool, _ in steps) if name in scripted else usual for name in weights}
            profile = self._assumed_profile(1 + sum(weights.values()))
        else:
            named = tuple(row for row in named if not row.fails)
        sizes = self._results | self._named_sizes(named)

        def among_tools(shares: Shares) -> Shares:
            """Calls of a tool that the agent does not have now are spread over those that it has."""
            stray = sum(count for name, count in shares.items() if name not in sizes) / (sum(weights.values()) or 1)
            return {name: shares.get(name, 0) + stray * weights[name] for name in sizes}

        def results(shares: Shares) -> TextSize:
            return sum((sizes[name] * count for name, count in among_tools(shares).items()), NOTHING)

        returned = results(profile.tool_results)
        return AnswerEstimate(
            calls=0 if self._agent.calls_no_model else profile.calls,
            output_tokens=profile.output_tokens / profile.calls if profile.calls else 0,
            shown={
                caller: (profile.shown[ROLE_OF[caller]] + (NOTHING if caller == "user" else returned)).at(role.ratio)
                for caller, role in self._roles.items()
            },
            within=(profile.within + results(profile.tool_reads)).at(self._ratio),
            reply=profile.reply.at(self._ratio),
            tool_calls=among_tools(profile.tool_calls),
        )


def _result_tokens(tool: str) -> str:
    return f"tools.{tool}.result_tokens"


def _sizes(named: tuple[NamedResult, ...]) -> dict[str, TextSize]:
    """By tool, the mean of its calls: one for an error and one for a result, whichever rows those turn out to be."""
    steps: dict[str, dict[bool, list[TextSize]]] = {}
    for row in named:
        steps.setdefault(row.tool, {}).setdefault(row.fails, []).append(size_of(row.text))
    return {tool: mean_size([*map(mean_size, each.values())]) for tool, each in steps.items()}


def _same_agent(now: Agent, earlier: Agent) -> bool:
    """Whether the agent can be expected to answer as it did before. Its instructions may differ."""
    return bool(now.tools) == bool(earlier.tools) and all(getattr(now, k) == getattr(earlier, k) for k in OWN_KINDS)


class ArmEstimate:
    """Everything about one arm that is needed to estimate its conversations."""

    def __init__(
        self,
        arm: str | None,
        suite: Suite,
        config: Config,
        past: Calibration | None,
        assumed: Assumptions,
        selection: Selection | None,
    ) -> None:
        self.arm, self.suite, self.prompts = arm, suite, Prompts(suite, config, selection)
        self._config, self._assumed = config, assumed
        # An arm learns from itself if it can, and else from any other on the same model.
        self._earlier_arms = sorted(past.arms.items(), key=lambda item: item[0] != arm) if past else []
        self._earlier = next((earlier for earlier, _ in self._on_same_model("agent") if self._alike(earlier)), None)
        self.roles = {caller: self._role(caller) for caller in self.prompts.speakers}
        self.own_prompts = self._own_prompts()
        self.user_calls, self.user_step = self._user_steps()
        self.script_reader = ScriptReader(suite.agent.tools)
        self.answers = AnswerEstimator(suite.agent, self.prompts, self.roles, self._earlier, assumed)
        self._chances_of_asking: dict[str, float] = {}
        self.escalated = self._escalated()
        if suite.agent.context.summarise_after_tokens:
            self.summariser, self.summary_request, self.recap = self._summaries()
        self._endings, self._later_ending = self._chances_of_ending()
        self.user_endings = self._earlier.user_endings if self._earlier else 1

    def chance_of_asking(self, evaluator: str) -> float:
        """The chance that an evaluator calls a model, when code may settle its question first."""
        if evaluator not in self._chances_of_asking:
            found = self._earlier.chances_of_asking.get(evaluator) if self._earlier else None
            name = f"evaluators.{evaluator}.asked"
            chance = self._assumed.measured(name, found, CHANCE_OF_ASKING, "it may need no call", most=1)
            self._chances_of_asking[evaluator] = chance
        return self._chances_of_asking[evaluator]

    @property
    def measured_in_one_pass(self) -> bool:
        """Whether the judge's output was measured on replies that held every turn's score."""
        judge = next((earlier.suite.judge for earlier, _ in self._on_same_model("judge")), None)
        return bool(judge and judge.one_pass)

    def user_words(self) -> tuple[TextSize, float]:
        """What the simulated user says in a turn, and the output tokens that it is billed for."""
        if not (role := self.roles.get("user")):
            return NOTHING, 0
        for earlier, facts in self._on_same_model("user"):
            if (words := earlier.behaviour.user_words) and facts.output_tokens:
                return words * (role.output_tokens / facts.output_tokens), role.output_tokens
        return size_of_prose(role.output_tokens, role.ratio), role.output_tokens

    def chance_of_ending(self, past_fewest: int, turns_left: int) -> float:
        """The chance that a turn is the last. With no earlier run, all lengths are equally likely."""
        otherwise = 1 / (turns_left + 1) if self._later_ending is None else self._later_ending
        return self._endings.get(past_fewest, otherwise)

    def live_tools(self) -> dict[str, tuple[Decimal, float]]:
        """The fee and the seconds of one call, by live tool."""
        if self.suite.cassettes and self.suite.cassettes.mode == "replay":
            return {}
        found = self._earlier.tool_seconds if self._earlier else {}
        return {
            tool.name: (
                tool.fee_usd,
                self._assumed.measured(f"tools.{tool.name}.seconds", found.get(tool.name), TOOL_SECONDS, UNTIL_A_RUN),
            )
            for tool in self.suite.agent.tools
            if tool.is_live
        }

    def _user_steps(self) -> tuple[float, TextSize]:
        """The simulated user's model calls in a turn, and what each but the last adds to its prompt."""
        if not (self.suite.user and self.suite.user.tools):
            return 1, TextSize()
        ratio = self.roles["user"].ratio
        alike = (facts for past, facts in self._on_same_model("user") if past.suite.user and past.suite.user.tools)
        found = next((facts.asks for facts in alike), None)
        calls = self._assumed.measured("user.calls_per_turn", found, USER_CALLS_WITH_TOOLS, "with tools", 1, 20)
        return calls, size_of_prose(USER_STEP_TOKENS, ratio).at(ratio)

    def _alike(self, earlier: ArmCalibration) -> bool:
        return _same_agent(self.suite.agent, earlier.suite.agent)

    def _on_same_model(self, caller: Caller) -> list[tuple[ArmCalibration, RoleCalibration]]:
        name = self._config.models[self.prompts.speakers[caller].model].name
        return [
            (earlier, facts)
            for _, earlier in self._earlier_arms
            if (facts := earlier.roles.get(caller)) and facts.model == name
        ]

    def _role(self, caller: Caller) -> RoleEstimate:
        facts = next((facts for _, facts in self._on_same_model(caller)), None)
        if caller == "agent" and self._earlier:
            facts = self._earlier.roles[caller]
        return estimate_role(
            caller, self.prompts, self._config, self._assumed, facts, caller != "agent" or bool(self._earlier)
        )

    def _escalated(self) -> float:
        """The part of the scored turns that the judge itself sees."""
        if not (screen := self.suite.judge and self.suite.judge.screen):
            return 1
        alike = (
            earlier
            for earlier, _ in self._on_same_model("screen")
            if earlier.suite.judge and earlier.suite.judge.screen == screen
        )
        found = next((earlier.escalated for earlier in alike), None)
        usual = screen.sample + (1 - screen.sample) * float(ESCALATED)
        return self._assumed.measured("screen.escalated", found, usual, "with the sample", most=1)

    def _own_prompts(self) -> OwnAgentPrompts | None:
        own_prompts, budget = self._earlier and self._earlier.own_prompts, self.suite.agent.budget
        if own_prompts:
            first = min(own_prompts.by_turn)
            more = (
                self._assumed.take("agent.first_input_tokens", own_prompts.by_turn[first], "run")
                - own_prompts.by_turn[first]
            )
            growth = self._assumed.take("agent.later_growth_tokens", own_prompts.growth, "run", "for each further turn")
            read = self._assumed.take(
                f"agent{CACHE_HIT_RATE}", own_prompts.read_share, "run", "of all its input", most=1
            )
            by_turn = {number: tokens + more for number, tokens in own_prompts.by_turn.items()}
            factor = self._assumed.take(
                "agent.price_factor", own_prompts.price_factor, "run", "for other models that it calls"
            )
            self.roles["agent"] = self.roles["agent"].at_price_times(factor)
            return OwnAgentPrompts(by_turn, growth, read, min(own_prompts.write_share, 1 - read))
        if budget:
            each = budget.input_tokens / max(1, budget.calls)
            each = self._assumed.take("agent.input_tokens", each, "suite", "its budget")
            return OwnAgentPrompts({1: each}, 0, 0, 0)
        return None

    def _summaries(self) -> tuple[RoleEstimate, TextSize, TextSize]:
        """Who summarises, what it is asked, and what the agent is shown in place of the turns."""
        agent, role = self.suite.agent, self.roles["agent"]
        most = agent.max_tokens or HIGHEST_CAP
        found, usual = self._earlier.summary_tokens if self._earlier else None, min(SUMMARY_TOKENS, most)
        tokens = self._assumed.measured("agent.summary_tokens", found, usual, UNTIL_A_RUN, most=most)
        request = size_of_messages(summary_prompts(agent, None, [BLANK_TURN], Recap())[0].messages[-1:])
        wrapping = size_of_messages(shown(agent.context, [], Recap(text=" "), "")) - size_of_messages(
            [Message(role="user")]
        )
        summariser = replace(role, output_tokens=tokens)
        if agent.context.model and agent.context.model != agent.model:
            model = self._config.models[agent.context.model]
            key = self._config.keys[model.keys[0]]
            summariser = replace(
                summariser,
                model=agent.context.model,
                price=highest_price(self._config, model),
                rules=rules_for(key, model.name, api_for(key, model, {})),
                instructions=TextSize(),
                definition_tokens=0,
                history_hits=0,
            )
        return summariser, request.at(role.ratio), (wrapping + size_of_prose(tokens, role.ratio)).at(role.ratio)

    def _chances_of_ending(self) -> tuple[dict[int, float], float | None]:
        open_ended = (s.last_turn - fewest_turns(s) for s in self.suite.scenarios)
        if not (spans := [span for span in open_ended if span]):
            return {}, None
        name, found = "chance_of_ending_each_turn", self._earlier.later_ending if self._earlier else None
        usual = len(spans) / sum(span / 2 + 1 for span in spans)
        chance = self._assumed.measured(name, found, usual, "every allowed length is as likely", most=1)
        if self._assumed.is_set(name):
            return {}, chance
        return self._earlier.endings if self._earlier else {}, found
