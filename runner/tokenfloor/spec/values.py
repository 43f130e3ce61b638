"""The base class of config and suite models, and the field types that they share."""

import ast
import inspect
import math
import re
from functools import cache
from itertools import pairwise
from typing import Annotated, Any, Self
from urllib.parse import SplitResult, parse_qsl, urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from tokenfloor.core.record import Json
from tokenfloor.core.redaction import LONG_SECRET

MAX_TURNS = 1_000

_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
# YAML 1.2's numbers, but for those with leading zeros: 007 is a code, and would not survive as 7.
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,300})|0o[0-7]{1,300}|0x[0-9a-fA-F]{1,300}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_SECRET_PARAMETER = re.compile(r"(?i)(.*[-_]|api|access)?(key|token|secret|password|auth|sig|signature)|code")


class Unquoted(str):
    """A scalar that was written without quotes. Its field decides whether `1.10` is that text or a number."""

    __slots__ = ()

    def meaning(self) -> bool | int | float | str:
        """Return the boolean, number or text that YAML 1.2 would read."""
        if self in _BOOLEANS:
            return _BOOLEANS[self]
        if _INTEGER.fullmatch(self):
            return int(self, 0)
        if _FLOAT.fullmatch(self):
            return float(self)
        return math.nan if _NOT_FINITE.fullmatch(self) else str(self)


class FormattedNumber(str):
    """A workbook's number as it is shown, such as €1,200.00. `digits` is the number alone."""

    digits: str

    def __new__(cls, text: str, digits: str = "") -> Self:
        cell = super().__new__(cls, text)
        cell.digits = digits
        return cell


class UnreadableCell(str):
    """A workbook's cell that has no usable value. `reason` is reported if the cell is needed."""

    reason: str

    def __new__(cls, text: str, reason: str) -> Self:
        cell = super().__new__(cls, text)
        cell.reason = reason
        return cell


def _describe_fields(schema: Json, model: type) -> None:
    """Adds each field's docstring to a JSON schema. Pydantic's own option reads the source at every import."""
    for base in (base for base in model.__mro__ if issubclass(base, Spec)):
        for name, docstring in _field_docstrings(base).items():
            if name in schema["properties"]:
                schema["properties"][name].setdefault("description", docstring)


@cache
def _field_docstrings(model: type) -> dict[str, str]:
    (definition,) = ast.parse(inspect.getsource(model)).body
    docstrings = {}
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                docstrings[name] = inspect.cleandoc(text)
    return docstrings


class Spec(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        hide_input_in_errors=True,  # the input may be a secret in the wrong place
        json_schema_extra=_describe_fields,
        defer_build=True,
    )


class FieldError(ValueError):
    """An error from a check across several fields, to be reported on the line of one of them."""

    def __init__(self, field: str | tuple[str, ...], message: str) -> None:
        super().__init__(message)
        self.path = (field,) if isinstance(field, str) else field


def as_json(value: Any) -> Any:
    """Convert what was read from a file to plain JSON values, resolving unquoted scalars."""
    if isinstance(value, Unquoted):
        value = value.meaning()
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("contains a number that is not finite; if it is text, put it in quotes")
    if isinstance(value, str):
        value.encode()  # half of a surrogate pair could be neither stored nor sent
        return str(value)
    return value


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty")
    return text


def _name(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", text):
        raise ValueError("must be one line, with no control characters")
    return _not_blank(text).strip()


def as_list(value: Any) -> Any:
    """Accept one string where a list is expected."""
    return [value] if isinstance(value, str) else value


def whole_number(value: Any) -> Any:
    # pydantic would read 400.000, which is how much of the world writes 400,000, as 400.
    if isinstance(value, str) and re.search(r"\.[0-9]{3}", value):
        raise ValueError("must be a whole number, in digits alone")
    return value


def _target(text: str) -> str:
    module, _, function = text.partition(":")
    if module.endswith(".py") or not all(part.isidentifier() for part in (*module.split("."), *function.split("."))):
        raise ValueError("must be module:function, such as my_agent:reply for reply() in my_agent.py")
    return text


def check_address(url: str, example: str, advice: str) -> SplitResult:
    """Parse an HTTP address. Raises ValueError if it is invalid or holds credentials."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"[\x00-\x20]", url):
        raise ValueError(f"must be an address such as {example}")
    long_values = (name for name, value in parse_qsl(parts.query) if len(value) >= LONG_SECRET)
    if "@" in parts.netloc or any(map(_SECRET_PARAMETER.fullmatch, long_values)):
        raise ValueError(f"must not contain credentials; {advice}")
    return parts


def web_address(url: str) -> str:
    check_address(url, "http://127.0.0.1:8000/reply", "a suite is kept with its run, so send them in `headers`")
    return url


Target = Annotated[str, AfterValidator(_target)]
Text = Annotated[str, AfterValidator(_not_blank)]
Name = Annotated[str, Field(max_length=200), AfterValidator(_name)]
Names = Annotated[list[Name], BeforeValidator(as_list, json_schema_input_type=list[str] | str)]
Count = Annotated[int, Field(ge=1, le=10**15), BeforeValidator(whole_number)]
TurnNumber = Annotated[int, Field(ge=1, le=MAX_TURNS)]
Fraction = Annotated[float, Field(ge=0, le=1)]
JsonValue = Annotated[Any, BeforeValidator(as_json)]
JsonObject = Annotated[Json, BeforeValidator(as_json)]
