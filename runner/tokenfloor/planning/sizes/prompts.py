"""The sizes of each role's prompts and of what a turn adds to them, measured with the workers' own prompt builders."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from tokenfloor.core.prompt import Prompt
from tokenfloor.core.transcript import Message, ToolCall, Turn
from tokenfloor.core.usage import ROLES, Role
from tokenfloor.dialogue.agent import agent_prompt
from tokenfloor.dialogue.opening import opening_messages
from tokenfloor.dialogue.user import user_prompt
from tokenfloor.grading.evaluators import EvaluatedConversation, Selection, planned_calls
from tokenfloor.grading.evaluators.conversation import NEEDS_THAT_DEPEND_ON_PLAY
from tokenfloor.grading.evaluators.prompts import rubric_prompt
from tokenfloor.grading.judge import turn_element, turn_prompt, verdict_prompt
from tokenfloor.planning.sizes.text import NOTHING, REQUEST, TextSize, size_of, size_of_messages
from tokenfloor.providers.wire import build_request
from tokenfloor.spec.config import Config
from tokenfloor.spec.roles import ModelRole
from tokenfloor.spec.suite import Scenario, Suite

Shares = dict[str, float]  # by tool
Caller = Literal["agent", "user", "judge", "screen", "evaluators"]
ROLE_OF: dict[Caller, Role] = {
    "agent": "agent",
    "user": "user",
    "judge": "judge",
    "screen": "judge",
    "evaluators": "judge",
}

_ANYONE = Scenario(id="anyone", turns=1)
BLANK_TURN = Turn(number=1, user="", scripted=False)


class RubricQuestion(NamedTuple):
    """An evaluator's question. It is shown `turns[start:stop]`, and finds `turns[start:stored]` cached."""

    key: str
    turn: int | None  # None when it is about the conversation
    certain: bool
    start: int
    stored: int
    stop: int
    stores: bool
    closing: TextSize


class Prompts:
    """Sizes one arm's prompts. Each extends the last, so the builders are given one turn at a time."""

    def __init__(self, suite: Suite, config: Config, selection: Selection | None) -> None:
        self._suite, self._config, self.agent_is_own = suite, config, suite.agent.is_own
        self._selection = selection if selection and selection.calls_a_model else None
        asking = self._selection.model_dump(include={"model", "max_tokens"}) if self._selection else None
        speakers: dict[Caller, ModelRole | None] = {
            "agent": suite.agent,
            "user": suite.user if suite.user and suite.user.model else None,
            "judge": suite.judge,
            "screen": suite.judge and suite.judge.screen,
            "evaluators": ModelRole.model_validate(asking) if asking else None,
        }
        self.speakers = {caller: speaker for caller, speaker in speakers.items() if speaker}

    def fixed(self, caller: Caller) -> tuple[TextSize, TextSize]:
        """The instructions, and the definitions of tools or of the reply's form."""
        prompt = self._prompt(caller, _ANYONE, [BLANK_TURN])
        model = self._config.models[self.speakers[caller].model]
        bare = replace(prompt, system="", messages=())
        definitions = build_request(self._config.keys[model.keys[0]], model, bare).prefix
        return REQUEST + size_of(prompt.system, bool(prompt.system)), TextSize(size_of(definitions).tokens)

    def opening(self, caller: Caller, scenario: Scenario) -> TextSize:
        """What a role is told of the scenario, with the greeting and the history."""
        before = opening_messages(self._suite.agent, scenario)
        if caller == "agent":
            return size_of_messages(before)
        told = size_of_messages(self._prompt(caller, scenario, []).messages[:1])
        return told if caller == "user" or not before else told + size_of_messages(before)

    def shown(self, role: Role, turn: Turn) -> TextSize:
        """What a finished turn adds to this role's next prompt."""
        if role == "agent":
            return size_of_messages([Message(role="user", text=turn.user), *turn.messages])
        if role == "judge":
            return size_of(turn_element(turn.model_copy(update={"before": ()})), messages=1)  # that is in `opening`
        user = self._suite.user
        if user is None:
            return size_of(turn.user + turn.reply, messages=2)
        return size_of_messages(user_prompt(user, _ANYONE, [turn], None).messages[1:])

    def question(self, verdict: bool) -> TextSize:
        """The size of the judge's closing question, for the verdict or for a turn's score."""
        assert self._suite.judge
        asked = self._suite.judge, _ANYONE, [BLANK_TURN]
        return size_of_messages((verdict_prompt(*asked, False) if verdict else turn_prompt(*asked)).messages[-1:])

    def rubrics(self, scenario: Scenario, played: Sequence[Turn] = ()) -> Iterator[RubricQuestion]:
        """The evaluators' questions, in order. With no turns played, all that the longest conversation may get."""
        if not self._selection:
            return
        turns = played or [BLANK_TURN.model_copy(update={"number": n + 1}) for n in range(scenario.last_turn)]
        agent, rubrics = self._suite.agent, []
        evaluated = EvaluatedConversation(scenario, turns, agent.system, agent.tools)
        for key, calls in planned_calls(self._selection, evaluated, bool(played)).items():
            for question in calls.questions:
                if not (agent.tools or agent.is_own) and evaluated.lacks(
                    NEEDS_THAT_DEPEND_ON_PLAY & {*question.rubric.needs}, turns
                ):
                    continue
                messages, stop = question.prompt.messages, question.turn or len(turns)
                closing = [message for message in messages[-2:] if not message.text.startswith("<turn ")]
                start, stores = stop - len(messages) + len(closing), question.prompt.passing_messages < len(messages)
                rubrics.append(
                    RubricQuestion(
                        key, question.turn, question.certain, start, 0, stop, stores, size_of_messages(closing)
                    )
                )
        reached: dict[int, int] = {}
        for rubric in sorted(rubrics, key=lambda rubric: (rubric.start, rubric.stop)):
            yield rubric._replace(stored=reached.get(rubric.start, rubric.start))
            if rubric.stores:
                reached[rubric.start] = rubric.stop

    def _prompt(self, caller: Caller, scenario: Scenario, turns: Sequence[Turn]) -> Prompt:
        suite, selection = self._suite, self._selection
        if caller == "user" and suite.user:
            return user_prompt(suite.user, scenario, turns, suite.clock, opening_messages(suite.agent, scenario))
        if caller == "evaluators" and selection:
            any_rubric = next(each.definition for each in selection.evaluators.values() if each.definition)
            return rubric_prompt(selection, any_rubric, [], "", None, False)
        if caller != "agent" and suite.judge:
            return verdict_prompt(suite.judge, scenario, turns, False)
        return agent_prompt(suite.agent, suite.clock, ())


def scored_turns(suite: Suite, scenario: Scenario, played: int) -> range:
    """The turns whose score takes a call of its own."""
    judge = suite.judge
    if not judge or not judge.calls_for_each_turn or judge.from_turn == scenario.last_turn == 1:
        return range(0)
    return range(judge.from_turn, played + 1)


def fewest_turns(scenario: Scenario) -> int:
    if scenario.end_on_tool:
        return 1
    return max(scenario.script, default=1) if scenario.max_turns else scenario.last_turn


@dataclass(frozen=True)
class TurnProfile:
    """What an agent does in one turn, measured or assumed.

    The user's words and the tools' results are left out, since the suite may state them. Tools' errors stay in.
    """

    calls: float
    output_tokens: float  # of all the calls
    shown: dict[Role, TextSize]  # what the turn adds to each role's later prompts
    within: TextSize  # what the turn's own calls are shown of it, summed over them
    reply: TextSize  # the last message, which none of them is shown
    tool_calls: Shares  # by tool
    tool_results: Shares  # the calls that did not fail
    tool_reads: Shares  # how many times the turn's own calls are shown a result


def profile_of_turn(turn: Turn, output_tokens: float, prompts: Prompts) -> TurnProfile:
    """Measures a turn that was played."""
    messages = tuple(
        m.model_copy(update={"text": ""}) if m.role == "tool" and not m.is_error else m for m in turn.messages
    )
    bare = turn.model_copy(update={"user": "", "messages": messages})
    calls = later = sum(message.role == "assistant" for message in messages)
    within = size_of_messages([Message(role="user")]) * calls
    tool_calls, tool_results, tool_reads = (defaultdict[str, float](float) for _ in range(3))
    for message in messages:
        later -= message.role == "assistant"
        if later:
            within += size_of_messages([message]) * later
        for call in message.tool_calls:
            tool_calls[call.name] += 1
            if not ((result := turn.result_of(call)) and result.is_error):
                tool_results[call.name] += 1
                tool_reads[call.name] += later
    shown = {role: prompts.shown(role, bare) for role in ROLES}
    return TurnProfile(
        calls, output_tokens, shown, within, size_of_messages(messages[-1:]), tool_calls, tool_results, tool_reads
    )


def blend(profiles: Sequence[TurnProfile], weights: Sequence[float] = ()) -> TurnProfile:
    """The weighted mean of several profiles."""
    weighted = list(zip(profiles, weights or [1 / len(profiles)] * len(profiles), strict=True))

    def shares(field: str) -> Shares:
        total = defaultdict[str, float](float)
        for profile, weight in weighted:
            for name, count in getattr(profile, field).items():
                total[name] += count * weight
        return dict(total)

    return TurnProfile(
        calls=sum(profile.calls * weight for profile, weight in weighted),
        output_tokens=sum(profile.output_tokens * weight for profile, weight in weighted),
        shown={role: sum((h.shown[role] * weight for h, weight in weighted), NOTHING) for role in ROLES},
        within=sum((profile.within * weight for profile, weight in weighted), NOTHING),
        reply=sum((profile.reply * weight for profile, weight in weighted), NOTHING),
        tool_calls=shares("tool_calls"),
        tool_results=shares("tool_results"),
        tool_reads=shares("tool_reads"),
    )


def assumed_profile(calls: float, output_tokens: float, words: TextSize, prompts: Prompts) -> TurnProfile:
    """The profile of an unmeasured turn: each call writes `words`, and each but the last calls a tool."""

    def with_calls(count: int) -> TurnProfile:
        asks = Message(role="assistant", text=" ", tool_calls=(ToolCall(id="", name="", arguments={}),))
        steps = (asks, Message(role="tool", tool_call_id="")) * (count - 1)
        turn = Turn(number=1, user="", scripted=False, messages=(*steps, Message(role="assistant")))
        bare = profile_of_turn(turn, 0, prompts)
        shown = {role: size + words * count for role, size in bare.shown.items()}
        within = bare.within + words * (count * (count - 1) / 2)
        return replace(bare, output_tokens=output_tokens * count, shown=shown, within=within, reply=bare.reply + words)

    whole = math.floor(calls)
    return blend([with_calls(whole), with_calls(whole + 1)], [whole + 1 - calls, calls - whole])
