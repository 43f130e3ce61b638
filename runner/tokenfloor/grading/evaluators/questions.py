"""Works out which questions the judge is asked about a conversation, for scoring it and for pricing that."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tokenfloor.core.prompt import Prompt
from tokenfloor.core.results import Evaluation, not_applicable
from tokenfloor.core.transcript import Message
from tokenfloor.grading.evaluators.conversation import NEEDS_THAT_DEPEND_ON_PLAY, EvaluatedConversation
from tokenfloor.grading.evaluators.prechecks import PRECHECKS
from tokenfloor.grading.evaluators.prompts import material_for, rubric_prompt
from tokenfloor.grading.evaluators.selection import Selection
from tokenfloor.grading.judge import turn_element
from tokenfloor.spec.evaluators import Definition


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
