"""What the judge will be asked about a conversation. The planner and the driver both take it from here."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tokenfloor.core.evaluations import Evaluation, not_applicable
from tokenfloor.core.prompt import Prompt
from tokenfloor.core.transcript import Message
from tokenfloor.grading.evaluators.code_first import CODE_FIRST
from tokenfloor.grading.evaluators.prompts import material_for, rubric_prompt
from tokenfloor.grading.evaluators.selection import Selection
from tokenfloor.grading.evaluators.subject import UP_TO_THE_AGENT, Subject
from tokenfloor.grading.judge import turn_element
from tokenfloor.spec.evaluators import Definition


@dataclass(frozen=True)
class Question:
    rubric: Definition
    turn: int | None  # None when it is about the conversation
    prompt: Prompt
    certain: bool = True  # False when what the agent does may make it needless

    @property
    def name(self) -> str:
        """Unique within a conversation."""
        return self.rubric.key if self.turn is None else f"{self.rubric.key}:{self.turn}"

    def answer_among(self, known: Mapping[str, Evaluation]) -> Evaluation | None:
        """From an earlier grading, by evaluator."""
        found = known.get(self.rubric.key)
        if found and self.turn is not None:
            found = found.turns.get(self.turn)
        return found if found and found.status != "unscored" else None


@dataclass(frozen=True)
class PlannedCalls:
    """One evaluator's, in one conversation. Asking again after an unreadable reply comes on top."""

    questions: tuple[Question, ...]

    @property
    def least(self) -> int:
        return sum(question.certain for question in self.questions)

    @property
    def most(self) -> int:
        return len(self.questions)


@dataclass
class Agenda:
    questions: list[Question] = field(default_factory=list)  # those on the same turns are side by side
    settled: dict[str, Evaluation] = field(default_factory=dict)  # without a call


class _Window(NamedTuple):
    start: int
    stop: int


def planned_calls(selection: Selection, subject: Subject, played: bool = False) -> dict[str, PlannedCalls]:
    """For each evaluator that may call a model. A composite's calls are under its parts, each of which is here once.

    Unless `played`, the turns are stand-ins, and nothing is concluded from what they say.
    """
    questions = agenda_for(selection, subject, played).questions
    return {
        key: PlannedCalls(tuple(question for question in questions if question.rubric.key == key))
        for key, evaluator in selection.evaluators.items()
        if evaluator.calls_a_model
    }


def agenda_for(selection: Selection, subject: Subject, played: bool = True) -> Agenda:
    agenda = Agenda()
    wanted: list[tuple[_Window, Definition, bool]] = []
    for key, evaluator in selection.evaluators.items():
        if not evaluator.calls_a_model or (rubric := evaluator.definition) is None:
            continue
        hybrid = evaluator.kind == "hybrid"
        code_is_enough = key == "task_navigation_efficiency" and subject.scenario.tool_path
        if hybrid and (played or code_is_enough) and subject.turns and (found := CODE_FIRST[key](subject)):
            agenda.settled[key] = found
            continue
        open_needs = set() if played else UP_TO_THE_AGENT.intersection(rubric.needs)
        if subject.scenario.context:
            open_needs -= {"sources"}
        needs = [need for need in rubric.needs if need not in open_needs]
        lacks = {window: subject.lacks(needs, subject.turns[slice(*window)]) for window in _windows(rubric, subject)}
        certain = played or not (hybrid or open_needs)
        wanted += [(window, rubric, certain) for window, why in lacks.items() if not why]
        if all(lacks.values()):
            agenda.settled[key] = not_applicable([subject.lacks((), ()), *lacks.values()][-1] or "")

    elements = [turn_element(turn, subject.scenario.tool_errors) for turn in subject.turns] if wanted else []
    turns = [Message(role="user", text=text) for text in elements]
    rubrics = {rubric.key: rubric for _, rubric, _ in wanted}
    materials = {key: material_for(rubric, subject) for key, rubric in rubrics.items()}
    askers = Counter(window for window, _, _ in wanted)
    for window, rubric, certain in sorted(wanted, key=lambda each: each[0]):
        turn = subject.turns[window.stop - 1].number if rubric.per == "turn" else None
        # Writing to a cache can cost extra, so it is done only where another call will read it.
        cached = askers[window] > 1 or (turn is not None and _reach(rubric) is None)
        prompt = rubric_prompt(selection, rubric, turns[slice(*window)], materials[rubric.key], turn, cached)
        agenda.questions.append(Question(rubric, turn, prompt, certain))
    return agenda


def _reach(rubric: Definition) -> int | None:
    """How many turns the judge sees when it scores one. None is all so far."""
    shown = {*rubric.needs, *rubric.sees}
    return None if "history" in shown else 2 if "previous_turn" in shown else 1


def _windows(rubric: Definition, subject: Subject) -> Iterator[_Window]:
    if rubric.per == "conversation":
        yield _Window(0, len(subject.turns))
        return
    for stop, turn in enumerate(subject.turns, 1):
        if not turn.broken:
            yield _Window(max(0, stop - (_reach(rubric) or stop)), stop)
