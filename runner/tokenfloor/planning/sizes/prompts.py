"""The prompts that workers build, a piece at a time, from the workers' own builders."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from tokenfloor.core.prompt import Prompt
from tokenfloor.core.transcript import Message, Turn
from tokenfloor.core.usage import Role
from tokenfloor.dialogue.agent import agent_prompt
from tokenfloor.dialogue.user import user_prompt
from tokenfloor.grading.evaluators import EvaluatedConversation, Selection, planned_calls
from tokenfloor.grading.evaluators.conversation import NEEDS_THAT_DEPEND_ON_PLAY
from tokenfloor.grading.evaluators.prompts import rubric_prompt
from tokenfloor.grading.judge import turn_element, turn_prompt, verdict_prompt
from tokenfloor.planning.sizes.text import REQUEST, TextSize, bulk_of, messages_bulk
from tokenfloor.providers.wire import build_request
from tokenfloor.spec.config import Config
from tokenfloor.spec.roles import ModelRole
from tokenfloor.spec.suite import Scenario, Suite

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


class Rubric(NamedTuple):
    """One question of an evaluator's. It is shown `turns[start:stop]`, and finds `turns[start:stored]` in the cache."""

    key: str
    turn: int | None  # None when it is about the conversation
    certain: bool
    start: int
    stored: int
    stop: int
    stores: bool
    closing: TextSize


class Prompts:
    """One arm's prompts. Each extends the last, so the builders are given one turn at a time and never a history."""

    def __init__(self, suite: Suite, config: Config, selection: Selection | None) -> None:
        self._suite, self._config = suite, config
        self._selection = selection if selection and selection.calls_a_model else None
        asking = self._selection.model_dump(include={"model", "max_tokens"}) if self._selection else None
        speakers: dict[Caller, ModelRole | None] = {
            "agent": suite.agent,
            "user": suite.user,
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
        return REQUEST + bulk_of(prompt.system, bool(prompt.system)), TextSize(bulk_of(definitions).counts)

    def opening(self, caller: Caller, scenario: Scenario) -> TextSize:
        """What the simulated user or the judge is told of the scenario."""
        return messages_bulk(self._prompt(caller, scenario, []).messages[:1])

    def shown(self, role: Role, turn: Turn) -> TextSize:
        """What a finished turn adds to this role's next prompt."""
        if role == "agent":
            return messages_bulk([Message(role="user", text=turn.user), *turn.messages])
        if role == "judge":
            return bulk_of(turn_element(turn), messages=1)
        user = self._suite.user
        if user is None:
            return bulk_of(turn.user + turn.reply, messages=2)
        return messages_bulk(user_prompt(user, _ANYONE, [turn], None).messages[1:])

    def question(self, verdict: bool) -> TextSize:
        assert self._suite.judge
        asked = self._suite.judge, _ANYONE, [BLANK_TURN]
        return messages_bulk((verdict_prompt(*asked, False) if verdict else turn_prompt(*asked)).messages[-1:])

    def rubrics(self, scenario: Scenario, played: Sequence[Turn] = ()) -> Iterator[Rubric]:
        """In the order of asking. With no turns played, all that may be asked of the longest conversation."""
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
                    Rubric(key, question.turn, question.certain, start, 0, stop, stores, messages_bulk(closing))
                )
        reached: dict[int, int] = {}
        for rubric in sorted(rubrics, key=lambda rubric: (rubric.start, rubric.stop)):
            yield rubric._replace(stored=reached.get(rubric.start, rubric.start))
            if rubric.stores:
                reached[rubric.start] = rubric.stop

    def _prompt(self, caller: Caller, scenario: Scenario, turns: Sequence[Turn]) -> Prompt:
        suite, selection = self._suite, self._selection
        if caller == "user" and suite.user:
            return user_prompt(suite.user, scenario, turns, suite.clock)
        if caller == "evaluators" and selection:
            any_rubric = next(each.definition for each in selection.evaluators.values() if each.definition)
            return rubric_prompt(selection, any_rubric, [], "", None, False)
        if caller != "agent" and suite.judge:
            return verdict_prompt(suite.judge, scenario, turns, False)
        return agent_prompt(suite.agent, suite.clock, ())


def scored_turns(suite: Suite, scenario: Scenario, played: int) -> range:
    """The turns whose score takes a call of its own."""
    judge = suite.judge
    if not judge or not judge.per_turn or judge.from_turn == scenario.last_turn == 1:
        return range(0)
    return range(judge.from_turn, played + 1)


def fewest_turns(scenario: Scenario) -> int:
    if scenario.end_on_tool:
        return 1
    return max(scenario.script, default=1) if scenario.max_turns else scenario.last_turn
