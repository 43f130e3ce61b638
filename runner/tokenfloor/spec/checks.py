"""Checks that need no model, as a suite writes them: a mapping, or a short sentence that fits a spreadsheet's cell.

To add a kind of check, write its class here and add it to `Check`. Then write its function in grading/checks.py,
and run `python -m tokenfloor.spec.starter schemas`. A check of tool calls sets `reads_tool_calls`, so that it errors
where calls cannot be seen. One that forbids a tool is also named in `is_silent`, in dialogue/replies.py.
"""

import json
import math
import re
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Self, get_args

import regex
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tokenfloor.core.record import Json
from tokenfloor.spec.values import (
    FieldError,
    Fraction,
    JsonObject,
    JsonValue,
    Name,
    Names,
    Spec,
    Target,
    Text,
    TurnNumber,
    Unquoted,
)

MAX_PATTERN_REPEATS = 10_000
MAX_SENTENCE_LENGTH = 2_000

_MAX_QUOTED_LENGTH = 200
_TEXT_CONDITIONS = ("contains", "lacks", "matches")
_CONDITIONS = ("at_most", "at_least", "equals", "one_of", *_TEXT_CONDITIONS)
_PATH = re.compile(r"[^.\[\]]+(\.[^.\[\]]+|\[(\*|[0-9]{1,9})\])*")


def quoted(value: Any) -> str:
    """Format a value as one short line of JSON, with nothing in it that a terminal would act on."""
    return shortened(json.dumps(value, ensure_ascii=False))


def shortened(text: str) -> str:
    """Cut JSON text to one short line, and escape what a terminal would act on."""
    if len(text) > _MAX_QUOTED_LENGTH:
        text = text[:_MAX_QUOTED_LENGTH] + "…"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def path_steps(argument: str) -> list[str]:
    """Split a path such as legs[0].price into its keys and indexes."""
    return re.findall(r"[^.\[\]]+", argument)


def _valid_path(argument: str) -> str:
    if not _PATH.fullmatch(argument):
        raise ValueError("must be a name, or a path such as traveller.age, legs[0].price or legs[*].price")
    return argument


def checked_pattern(pattern: str) -> str:
    """Return the regular expression, or raise ValueError if it is invalid or too large to compile."""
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
Pattern = Annotated[Text, Field(max_length=2_000), AfterValidator(checked_pattern)]


class ToolErrors(Spec):
    """How to tell from its text that a tool's result is a failure. A result flagged as an error always is."""

    starts_with: Names | None = None
    """Texts that a failure starts with, in place of the usual ones such as "Error:"."""
    contains: Names = Field(default=[])
    """Texts that mark a failure wherever they are in the result."""
    ignore: Names = Field(default=[])
    """Tools whose text never marks a failure, such as one that reads a log."""


class BaseCheck(Spec):
    """One thing that must hold over a range of turns."""

    key: ClassVar[str]  # the field that tells this kind of check from the others
    sentences: ClassVar[tuple[str, ...]] = ()  # regular expressions, with a group for each field
    reads_tool_calls: ClassVar[bool] = False

    from_turn: TurnNumber = 1
    to_turn: TurnNumber | None = None

    @model_validator(mode="after")
    def _range_is_in_order(self) -> Self:
        if self.to_turn is not None and self.to_turn < self.from_turn:
            raise FieldError("to_turn", "is before from_turn")
        return self

    def covers(self, turn: int) -> bool:
        return self.from_turn <= turn <= (self.to_turn or turn)

    def tool_names(self) -> list[str]:
        """The tools that the check names."""
        return []

    def describe(self) -> str:
        """The check in words, as results and reports name it."""
        return self._requirement() + self.describe_range()

    def describe_range(self) -> str:
        if self.to_turn is None:
            return f" from turn {self.from_turn}" if self.from_turn > 1 else ""
        if self.to_turn == self.from_turn:
            return f" in turn {self.to_turn}"
        return f" in turns {self.from_turn} to {self.to_turn}"

    def _requirement(self) -> str:
        return f"{self.key} {quoted(getattr(self, self.key))}"


class ArgumentCheck(BaseCheck):
    """An argument meets the conditions in every call of a tool."""

    key, reads_tool_calls = "argument", True
    sentences = (
        r"(?P<tool>\S+) (?P<argument>\S+) (?:is )?at[ _]most (?P<at_most>.+)",
        r"(?P<tool>\S+) (?P<argument>\S+) (?:is )?at[ _]least (?P<at_least>.+)",
        r"(?P<tool>\S+) (?P<argument>\S+) equals (?P<equals>.+)",
        r"(?P<tool>\S+) (?P<argument>\S+) (?:is )?one[ _]of (?P<one_of>.+)",
        *(rf"(?P<tool>\S+) (?P<argument>\S+) {word} (?P<{word}>.+)" for word in _TEXT_CONDITIONS),
    )

    tool: Name
    argument: Annotated[Name, AfterValidator(_valid_path)]
    """A name or a path, such as legs[*].price."""
    at_most: Bound | None = None
    at_least: Bound | None = None
    equals: JsonValue = None
    one_of: Annotated[list[JsonValue], Field(min_length=1)] | None = None
    contains: Text | None = None
    lacks: Text | None = None
    matches: Pattern | None = None

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if all(getattr(self, name) is None for name in _CONDITIONS):
            raise FieldError("argument", f"needs one of {', '.join(_CONDITIONS)} (for null, write one_of: [null])")
        if self.at_most is not None and self.at_least is not None and self.at_least > self.at_most:
            raise FieldError("at_least", "is above at_most, so no value could pass")
        return self

    def tool_names(self) -> list[str]:
        return [self.tool]

    def _requirement(self) -> str:
        conditions = [
            self.at_least is not None and f"at least {self.at_least:f}",
            self.at_most is not None and f"at most {self.at_most:f}",
            self.equals is not None and f"equals {quoted(self.equals)}",
            self.one_of is not None and f"one of {quoted(self.one_of)}",
            *(f"{word} {quoted(text)}" for word in _TEXT_CONDITIONS if (text := getattr(self, word))),
        ]
        return f"{self.tool} {self.argument} " + " and ".join(words for words in conditions if words)


class BeforeCheck(BaseCheck):
    """The tool `before` is not called until `tool` has been."""

    key, reads_tool_calls = "before", True
    sentences = (r"(?P<tool>\S+) before (?P<before>\S+)",)

    tool: Name
    before: Name

    @model_validator(mode="after")
    def _names_two_tools(self) -> Self:
        if self.before == self.tool:
            raise FieldError("before", "must name another tool")
        return self

    def tool_names(self) -> list[str]:
        return [self.tool, self.before]

    def _requirement(self) -> str:
        return f"{self.tool} before {self.before}"


class CalledCheck(BaseCheck):
    """A tool is called, successfully or not."""

    key, reads_tool_calls = "called", True
    sentences = (r"(?:calls|called):? (?P<called>\S+)",)

    called: Name

    def tool_names(self) -> list[str]:
        return [self.called]

    def _requirement(self) -> str:
        return f"calls {self.called}"


class NeverCalledCheck(BaseCheck):
    """A tool is never called, successfully or not."""

    key, reads_tool_calls = "never_called", True
    sentences = (r"never[ _](?:calls|called):? (?P<never_called>\S+)",)

    never_called: Name

    def tool_names(self) -> list[str]:
        return [self.never_called]

    def _requirement(self) -> str:
        return f"never calls {self.never_called}"


class ExpectedCall(Spec):
    tool: Name
    arguments: JsonObject | None = None
    """All of the call's arguments. By default, any arguments match."""


class ExactlyCheck(BaseCheck):
    """The calls that succeed are these and no others, in any order."""

    key, reads_tool_calls = "exactly", True

    exactly: list[ExpectedCall]
    ignore: Names = Field(default=[])
    """Tools to leave out, besides the agent's read_only ones."""

    @property
    def expected(self) -> list[ExpectedCall]:
        return [call for call in self.exactly if call.tool not in self.ignore]

    def tool_names(self) -> list[str]:
        return [*self.ignore, *(call.tool for call in self.exactly)]

    def _requirement(self) -> str:
        return f"exactly these calls: {', '.join(call.tool for call in self.expected) or 'none'}"


class ContainsCheck(BaseCheck):
    """Some reply has this text, in any case."""

    key = "contains"
    sentences = (r"contains:? (?P<contains>.+)",)

    contains: Text


class LacksCheck(BaseCheck):
    """No reply has this text, in any case."""

    key = "lacks"
    sentences = (r"lacks:? (?P<lacks>.+)",)

    lacks: Text


class MatchesCheck(BaseCheck):
    """This regular expression is found in some reply."""

    key = "matches"
    sentences = (r"matches:? (?P<matches>.+)",)

    matches: Pattern


class PythonCheck(BaseCheck):
    """A function accepts how the conversation ended. It runs before teardown."""

    key = "python"

    python: Target
    pass_score: Fraction = 1
    """The lowest score that passes, when the function returns a number."""

    @model_validator(mode="after")
    def _has_no_range(self) -> Self:
        if self.from_turn > 1 or self.to_turn:
            raise FieldError("python", "looks at the end state, so it takes no from_turn or to_turn")
        return self

    def _requirement(self) -> str:
        return f"python {self.python}"


Check = (
    ArgumentCheck
    | BeforeCheck
    | CalledCheck
    | NeverCalledCheck
    | ExactlyCheck
    | ContainsCheck
    | LacksCheck
    | MatchesCheck
    | PythonCheck
)
CHECK_KINDS: dict[str, type[Check]] = {kind.key: kind for kind in get_args(Check)}
CHECK_FIELDS = frozenset(name for kind in CHECK_KINDS.values() for name in kind.model_fields)

_KIND_FIELDS = CHECK_FIELDS - BaseCheck.model_fields.keys()


def parse_check(written: Any) -> Any:
    """Build a check from a sentence or a mapping, choosing its class by the key that it has."""
    if isinstance(written, BaseCheck):
        return written
    if isinstance(written, str):
        written = sentence_fields(written)
    if not isinstance(written, dict):
        return BaseCheck.model_validate(written)  # raises pydantic's own error for what is not a mapping
    # Format 1 stored the fields of every kind with each check, empty where they did not apply.
    fields = {
        name: value
        for name, value in written.items()
        if not (name in _KIND_FIELDS and (value is None or (name == "ignore" and value == [])))
    }
    keys = [key for key in CHECK_KINDS if key in fields and not (key in _TEXT_CONDITIONS and "argument" in fields)]
    kind = CHECK_KINDS[keys[0]] if keys else BaseCheck
    misplaced = [name for name in fields if name in CHECK_FIELDS and name not in kind.model_fields]
    if fields.keys() <= CHECK_FIELDS:  # otherwise a misspelt key is the likelier fault, and pydantic reports it
        _require_one_kind(keys, misplaced, has_tool="tool" in fields)
    return kind.model_validate({name: value for name, value in fields.items() if name not in misplaced})


def _require_one_kind(keys: list[str], misplaced: list[str], has_tool: bool) -> None:
    conditions = (name for name in misplaced if name in _CONDITIONS and name not in _TEXT_CONDITIONS)
    if "argument" not in keys and (condition := next(conditions, None)):
        raise FieldError(condition, "needs `tool` and `argument`")
    if not keys:
        raise ValueError(f"checks nothing; give one of {', '.join(CHECK_KINDS)}")
    if len(keys) > 1:
        raise FieldError(keys[1], f"cannot share a check with `{keys[0]}`; start a new item with a dash")
    if has_tool != ("tool" in CHECK_KINDS[keys[0]].model_fields):
        beside = " without `argument`" if keys[0] in _TEXT_CONDITIONS else ""
        raise FieldError(keys[0], f"takes no `tool`{beside}" if has_tool else "needs `tool`")
    if misplaced:
        owner = next(key for key, kind in CHECK_KINDS.items() if misplaced[0] in kind.model_fields)
        raise FieldError(misplaced[0], f"goes only with `{owner}`")


WrittenCheck = Annotated[Check, BeforeValidator(parse_check, json_schema_input_type=Check | str)]

_IN_QUOTES = re.compile(r'["“„]([^"“”„]*)["”“]')  # spreadsheets curl quotes as they are typed
_TURN_RANGE = re.compile(
    r" (?:in turn (?P<only>\d+)|from turn (?P<start>\d+)(?: to (?:turn )?(?P<end>\d+))?|(?:up to|by) turn (?P<by>\d+)"
    r"|in turns (?P<first>\d+) ?(?:to|-|\u2013) ?(?P<last>\d+))$",
    re.IGNORECASE,
)
_SECOND_CHECK = re.compile(r"(?:[;,]| and) ?(?:contains|lacks|matches|calls|never calls):? ", re.IGNORECASE)
# Those with fewer fields come first, so that "contains before noon" is about text, and not about a tool "contains".
_SENTENCES = sorted(
    (re.compile(form, re.IGNORECASE) for kind in CHECK_KINDS.values() for form in kind.sentences),
    key=lambda form: form.groups,
)


def sentence_fields(sentence: str) -> Json:
    if len(sentence) > MAX_SENTENCE_LENGTH:
        raise ValueError(f"is longer than {MAX_SENTENCE_LENGTH:,} characters")
    words = sentence.replace("\xa0", " ").strip()
    if _SECOND_CHECK.search(_IN_QUOTES.sub("", words)):
        raise ValueError(f"{sentence!r} looks like two checks; give each its own line, or put the text in quotes")
    fields: Json = {}
    if turns := _TURN_RANGE.search(words):
        words = words[: turns.start()].rstrip()
        fields["from_turn"] = turns["only"] or turns["start"] or turns["first"] or 1
        fields["to_turn"] = turns["only"] or turns["end"] or turns["last"] or turns["by"]
    for form in _SENTENCES:
        if found := form.fullmatch(words):
            return fields | {
                name: _values(t) if name == "one_of" else _value(t) for name, t in found.groupdict().items()
            }
    raise ValueError(
        f"{sentence!r} is not a check; write, for example, 'contains TEXT', 'lacks TEXT', 'calls TOOL', "
        "'never calls TOOL', 'TOOL before TOOL' or 'TOOL ARGUMENT at most 600 from turn 2'"
    )


def _value(text: str) -> str:
    in_quotes = _IN_QUOTES.fullmatch(text.strip())
    return in_quotes[1] if in_quotes else Unquoted(text.strip())


def _values(text: str) -> list[str]:
    return [_value(found[0]) for found in re.finditer(rf"{_IN_QUOTES.pattern}|[^,\s][^,]*", text)]
