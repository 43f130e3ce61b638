"""The models of a suite's `evaluators` section, and of rubric files."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tokenfloor.core.errors import InputError
from tokenfloor.spec.documents import Fields, Items, Location, SizeBudget, read_text
from tokenfloor.spec.problems import Problems
from tokenfloor.spec.tools import Tool
from tokenfloor.spec.values import (
    Count,
    FieldError,
    Fraction,
    JsonObject,
    JsonValue,
    Name,
    Names,
    Spec,
    Target,
    Text,
    as_list,
)
from tokenfloor.spec.yaml_reader import read_yaml

MAX_OWN = 200

Tier = Literal["trivial", "low", "medium", "high"]
BudgetTier = Literal["trivial", "low", "medium", "high", "all"]
Need = Literal[
    "turn",
    "previous_turn",
    "history",
    "tool_calls",
    "tool_results",
    "tools",
    "instructions",
    "goal",
    "reference",
    "context",
    "sources",
]


def _key(key: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", key):
        raise ValueError("must start with a letter, and have at most 64 letters, digits, _ and -")
    return key


def _text_as_answer(value: Any) -> Any:
    return {"agent": value} if isinstance(value, str) else value


Needs = Annotated[list[Need], BeforeValidator(as_list, json_schema_input_type=list[Need] | Need)]
Passages = Annotated[list[Text], BeforeValidator(as_list, json_schema_input_type=list[str] | str)]
Weight = Annotated[float, Field(ge=0, le=1_000_000)]
Positive = Annotated[float, Field(gt=0)]


class ExampleCall(Spec):
    tool: Name
    arguments: JsonObject = Field(default={})
    result: JsonValue = "ok"
    error: Text | None = None


class ExampleAnswer(Spec):
    calls: list[ExampleCall] = Field(default=[])
    agent: Text


class ExampleTurn(ExampleAnswer):
    user: Text


WrittenAnswer = Annotated[ExampleAnswer, BeforeValidator(_text_as_answer, json_schema_input_type=ExampleAnswer | str)]


class Examples(Spec):
    """An example conversation with a good and a bad ending, for checking a rubric."""

    labelled_by: Name = "its author"
    instructions: str = ""
    tools: list[Tool] = Field(default=[])
    goal: str = ""
    reference: str = ""
    context: Passages = Field(default=[])
    before: list[ExampleTurn] = Field(default=[])
    user: Text
    calls: list[ExampleCall] = Field(default=[])
    """The tool calls that both endings begin with."""
    good: WrittenAnswer
    bad: WrittenAnswer


class Definition(Spec):
    """An evaluator: a rubric for a model to answer, or a Python function."""

    key: Annotated[str, AfterValidator(_key)]
    """The evaluator's name. By default, the name of the rubric's file or of the function."""
    about: str = ""
    tier: Tier = "medium"
    per: Literal["turn", "conversation"] = "conversation"
    needs: Needs = Field(default=[])
    """What the judge is shown. If any of these is missing, the evaluator is not applicable."""
    sees: Needs = Field(default=[])
    """The judge is shown these too, where they exist."""
    question: Text | None = None
    applies_when: Text | None = None
    """The judge answers "not applicable" unless this is so."""
    anchors: dict[Annotated[int, Field(ge=1, le=5)], Text] = Field(default={})
    """What earns each score from 1 to 5."""
    examples: Examples | None = None
    python: Target | None = None
    """A function that is given the conversation, and returns a score from 0 to 1."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.python:
            for name in ("per", "sees", "question", "applies_when", "anchors", "examples"):
                if getattr(self, name) != Definition.model_fields[name].default:
                    raise FieldError(name, "would do nothing beside `python`")
        elif not self.question:
            raise ValueError("needs a `question` and `anchors`, or `python`")
        elif not {1, 5} <= self.anchors.keys():
            raise FieldError("anchors", "must say what earns a 1 and what earns a 5")
        elif self.tier == "trivial":
            raise FieldError("tier", "cannot be trivial, since a rubric calls a model; use low")
        return self


class Targets(Spec):
    """Targets for speed and cost. A measure scores 1 within its target, and 0.5 at twice the target."""

    turn_seconds: Positive = 10
    tool_seconds: Positive = 2
    tokens_per_turn: Positive = 20_000
    usd_per_turn: Positive = 0.05


class Evaluators(Spec):
    """The evaluators that score a suite's conversations, and their weights."""

    preset: Name | None = None
    include: Names = Field(default=[])
    """Further evaluators from the catalogue."""
    own: Annotated[list[Definition], Field(max_length=MAX_OWN)] = Field(default=[])
    """Paths of rubric files, rubrics, and functions."""
    weights: dict[Name, Weight] = Field(default={})
    """Weights by key, in place of the preset's or the default of 1. A weight of 0 drops an evaluator."""
    budget_tier: BudgetTier = "all"
    pass_score: Fraction | None = None
    """A conversation whose weighted score is lower has failed."""
    targets: Targets = Targets()
    model: Name | None = None
    """The model that answers rubrics. By default, the judge's."""
    max_tokens: Count | None = None

    @model_validator(mode="after")
    def _each_once(self) -> Self:
        keys = [own.key for own in self.own]
        if twice := next((key for key in keys if keys.count(key) > 1), None):
            raise FieldError("own", f"has two evaluators named {twice!r}; give one another `key`")
        return self


def read_rubric_fields(path: Path, problems: Problems, budget: SizeBudget) -> Fields:
    top = Location(str(path), 1)
    fields = read_yaml(read_text(path), top, problems, budget)
    if not isinstance(fields, Fields):
        raise InputError(f"{top}: a rubric is a mapping with `question` and `anchors`")
    if "key" not in fields:
        fields.put("key", path.stem, top)
    return fields


def inline_rubric_files(evaluators: Any, problems: Problems, budget: SizeBudget, reads_files: bool) -> None:
    """Put each rubric file's fields in place of its path, so that the suite needs no other file."""
    stated = evaluators.get("own") if isinstance(evaluators, Fields) else None
    if not isinstance(stated, Items) or len(stated) > MAX_OWN:
        return
    evaluators["own"] = read = Items()
    for entry, place in zip(stated, stated.places, strict=True):
        named = entry["file"] if isinstance(entry, Fields) and entry.keys() == {"file"} else entry
        if isinstance(named, str) and "\0" not in named:
            if not reads_files:
                raise InputError(
                    f"{place}: a suite that is sent as text cannot refer to a file; paste in the file's contents "
                    "instead"
                )
            with problems.reading(place):
                fields = read_rubric_fields(Path(place.file).parent / named, problems, budget)
                read.put(fields, fields.place)
            continue
        if isinstance(entry, Fields) and "key" not in entry and isinstance(entry.get("python"), str):
            entry.put("key", re.split(r"[:.]", entry["python"])[-1].lstrip("_"), place)
        read.put(entry, place)
