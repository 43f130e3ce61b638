"""Evaluators: the catalogue, choosing from it, and scoring conversations and runs with what was chosen."""

from tokenfloor.grading.evaluators.catalogue import Evaluator, catalogue, listed, presets
from tokenfloor.grading.evaluators.conversation import EvaluatedConversation
from tokenfloor.grading.evaluators.examples import ExampleCheck, check_examples, example_questions, examples_of
from tokenfloor.grading.evaluators.prompts import PlannedCalls, Question, planned_calls
from tokenfloor.grading.evaluators.run_scores import EvaluatedRun, evaluate_run
from tokenfloor.grading.evaluators.scoring import Ask, CallPython, evaluate
from tokenfloor.grading.evaluators.selection import Dropped, Selection, choose, choose_for, with_flags

__all__ = [
    "Ask",
    "CallPython",
    "Dropped",
    "EvaluatedConversation",
    "EvaluatedRun",
    "Evaluator",
    "ExampleCheck",
    "PlannedCalls",
    "Question",
    "Selection",
    "catalogue",
    "check_examples",
    "choose",
    "choose_for",
    "evaluate",
    "evaluate_run",
    "example_questions",
    "examples_of",
    "listed",
    "planned_calls",
    "presets",
    "with_flags",
]
