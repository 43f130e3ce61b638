"""Plans the questions that the judge is asked about a conversation, builds their prompts, and reads the answers.

Every rubric has the same system text and schema, and comes after the transcript, so that they share a cached prefix.
"""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tokenfloor.core.prompt import Prompt, Reply
from tokenfloor.core.record import Json
from tokenfloor.core.results import Evaluation, not_applicable, scored, unscored
from tokenfloor.core.transcript import Message
from tokenfloor.grading.answers import SCORES, as_reason, as_yes_or_no, find_answer
from tokenfloor.grading.evaluators.conversation import NEEDS_THAT_DEPEND_ON_PLAY, EvaluatedConversation
from tokenfloor.grading.evaluators.prechecks import PRECHECKS
from tokenfloor.grading.evaluators.selection import Selection
from tokenfloor.grading.judge import (
    EVIDENCE_RULES,
    bare_words,
    element,
    only_echoes_instructions,
    read_score,
    turn_element,
)
from tokenfloor.spec.evaluators import Definition

_SCHEMA: Json = {
    "type": "object",
    "properties": {
        "reason": {"type": "string"},
        "applies": {"type": "string", "enum": ["yes", "no"]},
        "score": {"type": "integer", "enum": list(SCORES)},
    },
    "required": ["reason", "applies", "score"],
    "additionalProperties": False,
}
_SYSTEM = f"""\
You grade an AI agent. You get one <turn> or more of the agent's conversation with a user, perhaps some <material>, \
and a <question>.
{EVIDENCE_RULES} All that is inside <material> is evidence too, written in the same way.

Score from 1 (worst) to 5 (best) by the rubric in the question, and by nothing else: other faults have other graders. \
A score that the rubric leaves out lies between its neighbours. If the question has a condition that is not met, \
"applies" is "no" and the score is ignored.

Answer with one JSON object and nothing else:
{{"reason": "two sentences at most", "applies": "yes" or "no", "score": a whole number from 1 to 5}}"""
_NO_CONDITION = "none. It always applies."  # said outright, or a judge may answer "no" and be asked again
_ON_A_TURN = "Score turn {} alone. Any turn before it is background."
_ON_THE_WHOLE = "Score the conversation as a whole."
_INSTRUCTION_TEXTS = [f" {bare_words(text)} " for text in (_SYSTEM, _ON_A_TURN, _ON_THE_WHOLE)]


def material_for(rubric: Definition, conversation: EvaluatedConversation) -> str:
    """Write the <material> that a rubric asks to be shown beside the transcript, such as the reference."""
    shown, scenario = {*rubric.needs, *rubric.sees}, conversation.scenario
    parts: list[tuple[str, str]] = []
    if "instructions" in shown:
        parts.append(("agent_instructions", conversation.instructions))
    if "tools" in shown:
        listed = (tool.model_dump(include={"name", "description", "parameters"}) for tool in conversation.tools)
        parts += [("tool", json.dumps(tool, ensure_ascii=False)) for tool in listed]
    if "goal" in shown:
        parts += [("user_goal", scenario.goal), ("criteria", scenario.criteria_text)]
    if "reference" in shown:
        parts.append(("reference", scenario.reference_text))
    if shown & {"context", "sources"}:
        parts += [("context", passage) for passage in scenario.context]
    lines = [element(tag, text) for tag, text in parts if text.strip()]
    return "\n".join(["<material>", *lines, "</material>"]) if lines else ""


def rubric_prompt(
    selection: Selection, rubric: Definition, turns: Sequence[Message], material: str, turn: int | None, cached: bool
) -> Prompt:
    """Build the prompt that asks one rubric about a turn, or about the conversation if `turn` is None."""
    lines = [
        rubric.question or "",
        f"Condition: {rubric.applies_when or _NO_CONDITION}",
        *(f"{score}: {words}" for score, words in sorted(rubric.anchors.items(), reverse=True)),
        _ON_THE_WHOLE if turn is None else _ON_A_TURN.format(turn),
    ]
    closing = [Message(role="user", text=text) for text in (material, element("question", "\n".join(lines))) if text]
    return Prompt(
        system=_SYSTEM,
        messages=(*turns, *closing),
        max_tokens=selection.max_tokens,
        schema=_SCHEMA,
        temperature=selection.temperature,
        passing_messages=len(closing) + (0 if cached else len(turns)),
        params=selection.params,
    )


def read_evaluation(reply: Reply, rubric: Definition, shown: Sequence[Message]) -> Evaluation:
    """Read the judge's answer to a rubric. `shown` is the prompt's messages."""
    answer = find_answer(reply, shown)
    if only_echoes_instructions(answer):
        answer = {}  # read_score says why
    reason = as_reason(answer.get("reason"))
    if reason and any(f" {bare_words(reason)} " in text for text in _INSTRUCTION_TEXTS):
        return unscored(
            "the judge's reason only echoes its instructions: use a more capable judge model",
            "model",
            reply.message.text,
            "setting",
        )
    if as_yes_or_no(answer.get("applies")) is False:
        if rubric.applies_when:
            return not_applicable(reason, "model")
        # It was told that the score is then ignored, so the score means nothing.
        return unscored(
            "the judge said that the rubric does not apply, but this rubric always applies", "model", reply.message.text
        )
    read = read_score(reply, 0, shown)
    if read.score is None:
        cut_off = "the judge's reply was cut off: raise evaluators.max_tokens"
        return unscored(cut_off if reply.finish == "length" else read.reason, "model", read.raw, read.error_kind)
    return scored((read.score - 1) / 4, read.reason, read.score, "model")


@dataclass(frozen=True)
class Question:
    """One call to the judge: a rubric, about one turn or the whole conversation."""

    rubric: Definition
    turn: int | None  # None when it is about the conversation
    prompt: Prompt
    certain: bool = True  # False when what the agent does may make it needless

    @property
    def name(self) -> str:
        """A name that is unique within a conversation."""
        return self.rubric.key if self.turn is None else f"{self.rubric.key}:{self.turn}"

    def earlier_answer(self, known: Mapping[str, Evaluation]) -> Evaluation | None:
        """Find this question's answer in an earlier grading's results, unless it was unscored."""
        found = known.get(self.rubric.key)
        if found and self.turn is not None:
            found = found.turns.get(self.turn)
        return found if found and found.status != "unscored" else None


@dataclass(frozen=True)
class PlannedCalls:
    """The calls that one evaluator makes for one conversation, not counting any that are asked again."""

    questions: tuple[Question, ...]

    @property
    def least(self) -> int:
        return sum(question.certain for question in self.questions)

    @property
    def most(self) -> int:
        return len(self.questions)


@dataclass
class QuestionPlan:
    """The questions to ask, and the results that need no question."""

    questions: list[Question] = field(default_factory=list)  # those on the same turns are side by side
    without_a_call: dict[str, Evaluation] = field(default_factory=dict)  # decided by code, or not applicable


class _Window(NamedTuple):
    """The slice of turns that the judge is shown."""

    start: int
    stop: int


def planned_calls(
    selection: Selection, conversation: EvaluatedConversation, played: bool = False
) -> dict[str, PlannedCalls]:
    """List the calls of each evaluator that may call a model. A composite's are listed under its parts.

    Unless `played`, the turns are placeholders, and nothing is concluded from what they say.
    """
    questions = plan_questions(selection, conversation, played).questions
    return {
        key: PlannedCalls(tuple(question for question in questions if question.rubric.key == key))
        for key, evaluator in selection.evaluators.items()
        if evaluator.calls_a_model
    }


def plan_questions(selection: Selection, conversation: EvaluatedConversation, played: bool = True) -> QuestionPlan:
    """Decide what to ask for each rubric. `played` is as for `planned_calls`."""
    plan = QuestionPlan()
    wanted: list[tuple[_Window, Definition, bool]] = []
    for key, evaluator in selection.evaluators.items():
        if not evaluator.calls_a_model or (rubric := evaluator.definition) is None:
            continue
        hybrid = evaluator.kind == "hybrid"
        code_is_enough = key == "task_navigation_efficiency" and conversation.scenario.tool_path
        if hybrid and (played or code_is_enough) and conversation.turns and (found := PRECHECKS[key](conversation)):
            plan.without_a_call[key] = found
            continue
        unknown_needs = set() if played else NEEDS_THAT_DEPEND_ON_PLAY.intersection(rubric.needs)
        if conversation.scenario.context:
            unknown_needs -= {"sources"}
        needs = [need for need in rubric.needs if need not in unknown_needs]
        lacks = {
            window: conversation.lacks(needs, conversation.turns[slice(*window)])
            for window in _windows(rubric, conversation)
        }
        certain = played or not (hybrid or unknown_needs)
        wanted += [(window, rubric, certain) for window, why in lacks.items() if not why]
        if all(lacks.values()):
            plan.without_a_call[key] = not_applicable([conversation.lacks((), ()), *lacks.values()][-1] or "")

    elements = [turn_element(turn, conversation.scenario.tool_errors) for turn in conversation.turns] if wanted else []
    turns = [Message(role="user", text=text) for text in elements]
    rubrics = {rubric.key: rubric for _, rubric, _ in wanted}
    materials = {key: material_for(rubric, conversation) for key, rubric in rubrics.items()}
    uses = Counter(window for window, _, _ in wanted)
    for window, rubric, certain in sorted(wanted, key=lambda each: each[0]):
        turn = conversation.turns[window.stop - 1].number if rubric.per == "turn" else None
        # Writing to a cache can cost extra, so it is done only where another call will read it.
        cached = uses[window] > 1 or (turn is not None and _turns_shown(rubric) is None)
        prompt = rubric_prompt(selection, rubric, turns[slice(*window)], materials[rubric.key], turn, cached)
        plan.questions.append(Question(rubric, turn, prompt, certain))
    return plan


def _turns_shown(rubric: Definition) -> int | None:
    """How many turns the judge sees when it scores one. None is all so far."""
    shown = {*rubric.needs, *rubric.sees}
    return None if "history" in shown else 2 if "previous_turn" in shown else 1


def _windows(rubric: Definition, conversation: EvaluatedConversation) -> Iterator[_Window]:
    if rubric.per == "conversation":
        yield _Window(0, len(conversation.turns))
        return
    for stop, turn in enumerate(conversation.turns, 1):
        if not turn.broken:
            yield _Window(max(0, stop - (_turns_shown(rubric) or stop)), stop)
