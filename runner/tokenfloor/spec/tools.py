"""The models of an agent's tools, and of the cassettes that record and replay live ones."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json
from tokenfloor.spec.addresses import Address
from tokenfloor.spec.config import Headers
from tokenfloor.spec.problems import suggestion
from tokenfloor.spec.values import FieldError, JsonObject, JsonValue, Name, Names, Spec, Target, Text

Mode = Literal["replay", "record", "record_missing", "live"]
EVERY_TOOL = "*"

_LIVE_ONLY = ("calls_per_second", "fee_usd", "timeout_seconds", "idempotent")
_OPEN_SCHEMA = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref", "if")


def _object_schema(parameters: Json) -> Json:
    from jsonschema import Draft202012Validator, SchemaError, validators  # slow to import

    try:
        known = isinstance(parameters.get("$schema"), str)
        dialect = validators.validator_for(parameters, Draft202012Validator) if known else Draft202012Validator
        dialect.check_schema(parameters)
    except SchemaError as error:
        raise ValueError(f"is not a JSON Schema: at {error.json_path}, {error.message}") from None
    if parameters.get("type", "object") != "object":
        raise ValueError("must have `type: object`, with a property for each argument")
    return {"type": "object"} | parameters


def _for_every_tool(ignore: object) -> object:
    return {EVERY_TOOL: ignore} if isinstance(ignore, list | str) else ignore


class Row(Spec):
    """A canned answer to the calls whose arguments match `when`."""

    when: JsonObject
    """Arguments that must be equal. Others, at any depth, may be anything."""
    result: JsonValue = None
    error: Text | None = None

    @model_validator(mode="after")
    def _has_one_answer(self) -> Self:
        if (self.result is None) == (self.error is None):
            raise ValueError("needs a `result` or an `error`, and not both")
        return self


class ToolOverride(Spec):
    """What a tool answers in one scenario. A call that none of it covers goes to the tool as usual."""

    result: JsonValue = None
    error: Text | None = None
    results: list[Row] = Field(default=[])
    """Canned results by arguments. The first row that matches answers."""

    @model_validator(mode="after")
    def _has_an_answer(self) -> Self:
        if self.result is not None and self.error is not None:
            raise FieldError("error", "cannot go with `result`; keep one")
        if self.result is None and self.error is None and not self.results:
            raise ValueError("needs a `result`, an `error` or `results`")
        return self


class McpServer(Spec):
    """An MCP server: a program that speaks over standard input and output, or an address (Streamable HTTP)."""

    command: Annotated[list[Text], Field(min_length=1)] | None = None
    """A program, as a list of words. Each conversation starts its own."""
    url: Address | None = None
    headers: Headers = Field(default={})
    """Sent to `url`. For a secret, write {env: VARIABLE}."""

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("needs a `command` or a `url`, and not both")
        if self.headers and not self.url:
            raise FieldError("headers", "would do nothing without `url`")
        return self


class Tool(Spec):
    """A tool of the agent's or the user's. It gives canned answers, or is live: a function, an address or MCP."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,128}$")]
    description: str = ""
    parameters: Annotated[JsonObject, AfterValidator(_object_schema)] = Field(
        default={"type": "object", "properties": {}}
    )
    """A JSON Schema of the arguments."""
    result: JsonValue = None
    """What a call returns, unless a row of `results` matches."""
    error: Text | None = None
    """A call does not succeed, and returns this, unless a row of `results` matches."""
    results: list[Row] = Field(default=[])
    """Canned results by arguments. The first row that matches answers."""
    read_only: bool = False
    """A lookup that changes nothing, which `exactly` checks leave out."""
    python: Target | None = None
    """A function that is called with the arguments."""
    url: Address | None = None
    """An address that the arguments are posted to, or {env: VARIABLE}."""
    mcp: McpServer | None = None
    """A server that has a tool of this name."""
    headers: Headers = Field(default={})
    """Sent to `url`. For a secret, write {env: VARIABLE}."""
    calls_per_second: Annotated[float, Field(ge=0.001, le=100_000)] | None = None
    """A cap that all workers share."""
    fee_usd: Annotated[Decimal, Field(ge=0, le=1_000, decimal_places=12)] = Decimal(0)
    """What each live call costs."""
    timeout_seconds: Annotated[float, Field(gt=0, le=3_600)] = 60
    """A live call that takes longer errors its conversation."""
    idempotent: bool = False
    """A write that is safe to send again when its answer was lost."""

    @property
    def is_live(self) -> bool:
        return bool(self.python or self.url or self.mcp)

    @property
    def allowed_arguments(self) -> list[str]:
        """The only arguments that it takes. Empty when its schema allows others than those it lists."""
        return [] if any(map(self.parameters.get, _OPEN_SCHEMA)) else list(self.parameters.get("properties", ()))

    @model_validator(mode="after")
    def _has_one_answer(self) -> Self:
        answers = [name for name in ("result", "error", "python", "url", "mcp") if getattr(self, name) is not None]
        if len(answers) > 1:
            raise FieldError(answers[1], f"cannot go with `{answers[0]}`; keep one")
        if self.is_live and self.results:
            raise FieldError("results", f"cannot go with `{answers[0]}`; keep one")
        for name in () if self.is_live else _LIVE_ONLY:
            if getattr(self, name) != Tool.model_fields[name].default:
                raise FieldError(name, "would do nothing without `python` or `url`")
        if self.headers and not self.url:
            raise FieldError("headers", "would do nothing without `url`")
        if known := self.allowed_arguments:
            for name in (name for row in self.results for name in row.when if name not in known):
                raise FieldError("results", f"names {name!r}, which is not a parameter{suggestion(name, known)}")
        return self


class Cassettes(Spec):
    """Where live tools' calls are recorded, and whether a run records or replays them."""

    folder: Text | None = None
    """A path from the suite's folder. By default, cassettes/ and the suite's name."""
    mode: Mode = "replay"
    ignore: Annotated[
        dict[Name, Names], BeforeValidator(_for_every_tool, json_schema_input_type=dict[str, list[str]] | list[str])
    ] = Field(default={})
    """Arguments that need not match, such as passenger.note: a list for every tool, or lists by tool."""
    steady: Names = Field(default=[])
    """Tools that change nothing, and whose results no write changes."""
    started_by: SkipJsonSchema[tuple[str, ...]] = ("tokenfloor", "run", "SUITE")  # for telling how to record again

    def ignored(self, tool: str) -> list[str]:
        return [*self.ignore.get(EVERY_TOOL, ()), *self.ignore.get(tool, ())]


def with_cassette_mode(cassettes: Cassettes | None, mode: str | None, command: Sequence[str]) -> Cassettes | None:
    """Apply `--cassettes MODE` to a suite's settings. `command` is the command line without that option."""
    if mode is None:
        return cassettes and cassettes.model_copy(update={"started_by": tuple(command)})
    if (name := mode.replace("-", "_")) not in get_args(Mode):
        raise InputError(f"--cassettes must be one of {', '.join(get_args(Mode))}, and not {mode!r}")
    return (cassettes or Cassettes()).model_copy(update={"mode": name, "started_by": tuple(command)})
