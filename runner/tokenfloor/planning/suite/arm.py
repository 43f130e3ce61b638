"""One arm's speakers in numbers: from the suite where it says, else from the earlier run, else a labelled default."""

from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache

from tokenfloor.core.output_caps import HIGHEST_CAP
from tokenfloor.core.transcript import Message
from tokenfloor.dialogue.context import Recap, shown, summary_prompts
from tokenfloor.grading.evaluators import Selection
from tokenfloor.planning.calibration.facts import ArmFacts, Calibration, HiddenPrompts
from tokenfloor.planning.calibration.roles import RoleFacts
from tokenfloor.planning.sizes.cues import CueReader, Cues, Likeness, Named, canned_results
from tokenfloor.planning.sizes.prompts import BLANK_TURN, ROLE_OF, Caller, Prompts, fewest_turns
from tokenfloor.planning.sizes.text import NOTHING, Amount, Content, TextSize, bulk_of, mean_of, messages_bulk, prose_of
from tokenfloor.planning.sizes.turn_profile import Shares, TurnProfile, assumed_habit
from tokenfloor.planning.suite.assumptions import UNTIL_A_RUN, Assumptions
from tokenfloor.planning.suite.role import CACHE_HIT_RATE, RoleEstimate, dearest_price, estimate_role
from tokenfloor.planning.workload import ESCALATED, SUMMARY_TOKENS
from tokenfloor.providers.wire import api_for
from tokenfloor.spec.config import Config
from tokenfloor.spec.roles import OWN_KINDS
from tokenfloor.spec.suite import Agent, Suite
from tokenfloor.vendors import rules_for

CALLS_WITH_TOOLS = 2.4
MAX_OWN_CALLS = 1_000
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
        self,
        agent: Agent,
        prompts: Prompts,
        voices: dict[Caller, RoleEstimate],
        then: ArmFacts | None,
        assumed: Assumptions,
    ) -> None:
        self._agent, self._prompts, self._voices, self._then, self._assumed = agent, prompts, voices, then, assumed
        self._rates = voices["agent"].rates
        self._most_calls = MAX_OWN_CALLS if agent.is_own else agent.max_steps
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

    def _tool_results(self) -> dict[str, TextSize]:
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

    def _assume(self, calls: float) -> TurnProfile:
        calls = min(max(1, calls), self._most_calls)
        return assumed_habit(calls, self._output, prose_of(self._output, self._rates), self._prompts)

    def _cued_results(self, named: tuple[Named, ...]) -> dict[str, TextSize]:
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

        def results(shares: Shares) -> TextSize:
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


def _sizes(named: tuple[Named, ...]) -> dict[str, TextSize]:
    """By tool, the mean of its calls: one for an error and one for a result, whichever rows those turn out to be."""
    steps: dict[str, dict[bool, list[TextSize]]] = {}
    for row in named:
        steps.setdefault(row.tool, {}).setdefault(row.fails, []).append(bulk_of(row.text))
    return {tool: mean_of([*map(mean_of, each.values())]) for tool, each in steps.items()}


TOOL_SECONDS = 0.5
CHANCE_OF_ASKING = 0.95  # code settles only plain faults, and an agent with tools is taken to use them


def _same_agent(now: Agent, then: Agent) -> bool:
    """Whether it can be expected to answer as it did. Its instructions may differ."""
    return bool(now.tools) == bool(then.tools) and all(getattr(now, k) == getattr(then, k) for k in OWN_KINDS)


class ArmEstimate:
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
        self._earlier = sorted(past.arms.items(), key=lambda item: item[0] != arm) if past else []
        self._then = next((then for then, _ in self._on_same_model("agent") if self._alike(then)), None)
        self.voices = {caller: self._voice(caller) for caller in self.prompts.speakers}
        self.hidden = self._hidden()
        self.cue_reader = CueReader(suite.agent.tools)
        self.answers = Answers(suite.agent, self.prompts, self.voices, self._then, assumed)
        self._chances_of_asking: dict[str, float] = {}
        self.escalated = self._escalated()
        if suite.agent.context.summarise_after_tokens:
            self.summariser, self.summary_request, self.recap = self._summaries()
        self._endings, self._later_ending = self._chances_of_ending()
        self.silent_endings = self._then.silent_endings if self._then else 1

    def chance_of_asking(self, evaluator: str) -> float:
        """For one whose question code may settle, or the agent may leave with nothing to look at."""
        if evaluator not in self._chances_of_asking:
            found = self._then.chances_of_asking.get(evaluator) if self._then else None
            name = f"evaluators.{evaluator}.asked"
            chance = self._assumed.measured(name, found, CHANCE_OF_ASKING, "it may need no call", most=1)
            self._chances_of_asking[evaluator] = chance
        return self._chances_of_asking[evaluator]

    def user_words(self, content: Content) -> tuple[TextSize, float]:
        """What the simulated user says in a turn, and the output tokens that it is billed for."""
        if not (voice := self.voices.get("user")):
            return NOTHING, 0
        for then, facts in self._on_same_model("user"):
            if (usual := then.habits.user_words.get(None)) and facts.output_tokens:
                scale, words = voice.output_tokens / facts.output_tokens, then.habits.user_words.get(content, usual)
                return words * scale, max(0, voice.output_tokens + scale * (words - usual).at(voice.rates).tokens)
        return prose_of(voice.output_tokens, voice.rates), voice.output_tokens

    def chance_of_ending(self, past_fewest: int, turns_left: int) -> float:
        """With nothing known, every length is as likely as any other."""
        otherwise = 1 / (turns_left + 1) if self._later_ending is None else self._later_ending
        return self._endings.get(past_fewest, otherwise)

    def live_tools(self) -> dict[str, tuple[Decimal, float]]:
        """The fee and the seconds of a call."""
        if self.suite.cassettes and self.suite.cassettes.mode == "replay":
            return {}
        found = self._then.tool_seconds if self._then else {}
        return {
            tool.name: (
                tool.fee_usd,
                self._assumed.measured(f"tools.{tool.name}.seconds", found.get(tool.name), TOOL_SECONDS, UNTIL_A_RUN),
            )
            for tool in self.suite.agent.tools
            if tool.is_live
        }

    def _alike(self, then: ArmFacts) -> bool:
        return _same_agent(self.suite.agent, then.suite.agent)

    def _on_same_model(self, caller: Caller) -> list[tuple[ArmFacts, RoleFacts]]:
        name = self._config.models[self.prompts.speakers[caller].model].name
        return [(then, facts) for _, then in self._earlier if (facts := then.roles.get(caller)) and facts.model == name]

    def _voice(self, caller: Caller) -> RoleEstimate:
        facts = next((facts for _, facts in self._on_same_model(caller)), None)
        if caller == "agent" and self._then:
            facts = self._then.roles[caller]
        return estimate_role(
            caller, self.prompts, self._config, self._assumed, facts, caller != "agent" or bool(self._then)
        )

    def _escalated(self) -> float:
        """The part of the scored turns that the judge itself sees."""
        if not (screen := self.suite.judge and self.suite.judge.screen):
            return 1
        alike = (
            then for then, _ in self._on_same_model("screen") if then.suite.judge and then.suite.judge.screen == screen
        )
        found = next((then.escalated for then in alike), None)
        usual = screen.sample + (1 - screen.sample) * float(ESCALATED)
        return self._assumed.measured("screen.escalated", found, usual, "with the sample", most=1)

    def _hidden(self) -> HiddenPrompts | None:
        hidden, budget = self._then and self._then.hidden, self.suite.agent.budget
        if hidden:
            first = min(hidden.by_turn)
            more = self._assumed.take("agent.first_input_tokens", hidden.by_turn[first], "run") - hidden.by_turn[first]
            growth = self._assumed.take("agent.later_growth_tokens", hidden.growth, "run", "for each further turn")
            read = self._assumed.take(f"agent{CACHE_HIT_RATE}", hidden.read_share, "run", "of all its input", most=1)
            by_turn = {number: tokens + more for number, tokens in hidden.by_turn.items()}
            factor = self._assumed.take(
                "agent.price_factor", hidden.price_factor, "run", "for other models that it calls"
            )
            self.voices["agent"] = self.voices["agent"].at_price_times(factor)
            return HiddenPrompts(by_turn, growth, read, min(hidden.write_share, 1 - read))
        if budget:
            each = self._assumed.take("agent.input_tokens", budget.input_tokens / budget.calls, "suite", "its budget")
            return HiddenPrompts({1: each}, 0, 0, 0)
        return None

    def _summaries(self) -> tuple[RoleEstimate, Amount, Amount]:
        """Who summarises, what it is asked, and what the agent is shown in place of the turns."""
        agent, voice = self.suite.agent, self.voices["agent"]
        most = agent.max_tokens or HIGHEST_CAP
        found, usual = self._then.summary_tokens if self._then else None, min(SUMMARY_TOKENS, most)
        tokens = self._assumed.measured("agent.summary_tokens", found, usual, UNTIL_A_RUN, most=most)
        request = messages_bulk(summary_prompts(agent, None, [BLANK_TURN], Recap())[0].messages[-1:])
        wrapping = messages_bulk(shown(agent.context, [], Recap(text=" "), "")) - messages_bulk([Message(role="user")])
        summariser = replace(voice, output_tokens=tokens)
        if agent.context.model and agent.context.model != agent.model:
            model = self._config.models[agent.context.model]
            key = self._config.keys[model.keys[0]]
            summariser = replace(
                summariser,
                model=agent.context.model,
                price=dearest_price(self._config, model),
                rules=rules_for(key, model.name, api_for(key, model, {})),
                instructions=Amount(),
                definition_tokens=0,
                history_hits=0,
            )
        return summariser, request.at(voice.rates), (wrapping + prose_of(tokens, voice.rates)).at(voice.rates)

    def _chances_of_ending(self) -> tuple[dict[int, float], float | None]:
        open_ended = (s.last_turn - fewest_turns(s) for s in self.suite.scenarios)
        if not (spans := [span for span in open_ended if span]):
            return {}, None
        name, found = "chance_of_ending_each_turn", self._then.later_ending if self._then else None
        usual = len(spans) / sum(span / 2 + 1 for span in spans)
        chance = self._assumed.measured(name, found, usual, "every allowed length is as likely", most=1)
        if self._assumed.is_set(name):
            return {}, chance
        return self._then.endings if self._then else {}, found
