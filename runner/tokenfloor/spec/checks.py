"""Checks that need no model, as a suite states them."""

import math
import re
from decimal import Decimal
from typing import Annotated, Any, Self

import regex
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tokenfloor.spec.sentences import check_fields
from tokenfloor.spec.values import FieldError, JsonObject, JsonValue, Name, Names, Spec, Target, Text, TurnNumber

MAX_PATTERN_REPEATS = 10_000

KINDS = ("argument", "before", "called", "never_called", "exactly", "contains", "lacks", "matches", "python")
CONDITIONS = ("at_most", "at_least", "equals", "one_of")

_PATH = re.compile(r"[^.\[\]]+(\.[^.\[\]]+|\[(\*|[0-9]{1,9})\])*")


def path_steps(argument: str) -> list[str]:
    return re.findall(r"[^.\[\]]+", argument)


def _path(argument: str) -> str:
    if not _PATH.fullmatch(argument):
        raise ValueError("must be a name, or a path such as traveller.age, legs[0].price or legs[*].price")
    return argument


def checked_pattern(pattern: str) -> str:
    # Compiling unrolls counted repeats, and those on groups multiply.
    if "{" in pattern and re.search(r"\(\?[A-Za-z0-9-]*x", pattern):  # spaces and comments would hide their size
        raise ValueError("cannot have counted repeats under (?x); write it without that flag")
    counts = [(bool(group), int(n) or 1) for group, n in re.findall(r"(\)?)\{([0-9]{1,12})", pattern)]
    widest = max((n for on_group, n in counts if not on_group), default=1)
    if widest * math.prod(n for on_group, n in counts if on_group) > MAX_PATTERN_REPEATS:
        raise ValueError(f"has counted repeats that come to more than {MAX_PATTERN_REPEATS:,}")
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return pattern


Bound = Annotated[Decimal, Field(max_digits=60)]


class ExpectedCall(Spec):
    tool: Name
    arguments: JsonObject | None = None
    """All of the call's arguments. Left out, any will do."""


class Check(Spec):
    """One thing that must hold over a range of turns."""

    tool: Name | None = None
    """The tool that `argument` or `before` is about."""
    argument: Annotated[Name, AfterValidator(_path)] | None = None
    """A name or a path, such as legs[*].price. It must meet the conditions in every call of the tool."""
    at_most: Bound | None = None
    at_least: Bound | None = None
    equals: JsonValue = None
    one_of: Annotated[list[JsonValue], Field(min_length=1)] | None = None
    before: Name | None = None
    """This tool is not called until `tool` has been."""
    called: Name | None = None
    never_called: Name | None = None
    exactly: list[ExpectedCall] | None = None
    """The calls that succeed are these and no others, in any order."""
    ignore: Names = Field(default=[])
    """Tools that `exactly` leaves out, besides the agent's read_only ones."""
    contains: Text | None = None
    """Some reply has this text, in any case."""
    lacks: Text | None = None
    """No reply has this text, in any case."""
    matches: Annotated[Text, Field(max_length=2_000), AfterValidator(checked_pattern)] | None = None
    """This regular expression is found in some reply."""
    python: Target | None = None
    """A function that looks at how the conversation ended, before teardown."""
    from_turn: TurnNumber = 1
    to_turn: TurnNumber | None = None

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        kinds = [name for name in KINDS if getattr(self, name) is not None]
        conditions = [name for name in CONDITIONS if getattr(self, name) is not None]
        if conditions and self.argument is None:
            raise FieldError(conditions[0], "needs `tool` and `argument`")
        if not kinds:
            raise ValueError(f"checks nothing; give one of {', '.join(KINDS)}")
        if len(kinds) > 1:
            raise FieldError(kinds[1], f"cannot share a check with `{kinds[0]}`; start a new item with a dash")
        if (self.tool is None) == (kinds[0] in ("argument", "before")):
            raise FieldError(kinds[0], "needs `tool`" if self.tool is None else "takes no `tool`")
        if self.argument is not None and not conditions:
            raise FieldError("argument", f"needs one of {', '.join(CONDITIONS)} (for null, write one_of: [null])")
        if self.python and (self.from_turn > 1 or self.to_turn):
            raise FieldError("python", "looks at the end state, so it takes no from_turn or to_turn")
        if self.ignore and self.exactly is None:
            raise FieldError("ignore", "goes only with `exactly`")
        if self.before is not None and self.before == self.tool:
            raise FieldError("before", "must name another tool")
        if self.at_most is not None and self.at_least is not None and self.at_least > self.at_most:
            raise FieldError("at_least", "is above at_most, so no value could pass")
        if self.to_turn is not None and self.to_turn < self.from_turn:
            raise FieldError("to_turn", "is before from_turn")
        return self

    def tool_names(self) -> list[str]:
        named = [self.tool, self.before, self.called, self.never_called, *self.ignore]
        return [name for name in named if name] + [call.tool for call in self.exactly or ()]


def _from_sentence(value: Any) -> Any:
    return check_fields(value) if isinstance(value, str) else value


WrittenCheck = Annotated[Check, BeforeValidator(_from_sentence, json_schema_input_type=Check | str)]
