"""A suite: the agent, the scenarios that it is put through, and how they are graded."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import AfterValidator, AwareDatetime, BeforeValidator, Field, model_validator

from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json
from tokenfloor.core.usage import Role
from tokenfloor.spec.checks import WrittenCheck
from tokenfloor.spec.problems import suggestion
from tokenfloor.spec.values import (
    Count,
    FieldError,
    Fraction,
    JsonObject,
    JsonValue,
    Name,
    Names,
    Spec,
    Text,
    TurnNumber,
)

if TYPE_CHECKING:
    from tokenfloor.spec.config import Config

MAX_SCENARIOS = 100_000
MAX_REPEATS = 1_000
MAX_CONVERSATIONS = 1_000_000

# Fields of the request body that tokenfloor writes, or that would make a call cost more than was reserved for it.
_OWN_FIELDS = frozenset(
    {"model", "messages", "system", "tools", "functions", "stream", "stream_options", "n", "best_of"}
    | {"max_tokens", "max_completion_tokens", "temperature"}
)


def _extra_fields(params: Json) -> Json:
    for name in params:
        if name in _OWN_FIELDS:
            beside = {"max_tokens": name, "max_completion_tokens": "max_tokens", "temperature": name}.get(name)
            raise FieldError(
                name, "is set by tokenfloor; " + (f"put `{beside}` beside params" if beside else "remove it")
            )
    return params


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


def _not_a_number(clock: object) -> object:
    if isinstance(clock, str) and ":" not in clock:  # pydantic would read 2026 as seconds since 1970
        raise ValueError("must be a date, a time and a zone, such as 2026-03-03T09:00:00Z")
    return clock


def _each_turn_once(script: object) -> object:
    if isinstance(script, dict):
        for turn in script:
            if isinstance(turn, str) and not (turn.isascii() and turn.isdigit() and turn[0] != "0"):
                raise FieldError(
                    turn, "is not a turn's number (1, 2, …); check its indentation, or quote text with commas"
                )
    return script


def _in_order(script: dict[int, str]) -> dict[int, str]:
    return dict(sorted(script.items()))


class Tool(Spec):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,128}$")]
    description: str = ""
    parameters: Annotated[JsonObject, AfterValidator(_object_schema)] = Field(
        default={"type": "object", "properties": {}}
    )
    """A JSON Schema of the arguments."""
    result: JsonValue = None
    """What every call returns."""
    error: Text | None = None
    """Calls do not succeed, and return this."""
    read_only: bool = False
    """A lookup that changes nothing, which `exactly` checks leave out."""

    @model_validator(mode="after")
    def _one_answer(self) -> Self:
        if self.error is not None and self.result is not None:
            raise FieldError("error", "cannot go with `result`; keep one")
        return self


class Speaker(Spec):
    """What every role that calls a model states."""

    model: Name
    """A name under `models` in the config."""
    max_tokens: Count = 1024
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    params: Annotated[JsonObject, AfterValidator(_extra_fields)] = Field(default={})
    """Further fields of the request body."""


class Agent(Speaker):
    system: str = ""
    max_steps: Annotated[int, Field(ge=1, le=1_000)] = 20
    """The most model calls in one turn. An agent that needs more has failed."""
    tools: list[Tool] = Field(default=[])


class SimulatedUser(Speaker):
    instructions: str = ""
    max_tokens: Count = 512


class Judge(Speaker):
    rubric: Text
    from_turn: TurnNumber = 1
    per_turn: bool = True
    """False asks for the verdict alone."""


class Scenario(Spec):
    id: Name
    goal: str = ""
    """What the simulated user wants."""
    turns: TurnNumber | None = None
    """Exactly this many turns are played."""
    max_turns: TurnNumber | None = None
    """The simulated user may stop sooner."""
    end_on_tool: Names = Field(default=[])
    """The conversation ends with the turn in which one of these is called."""
    script: Annotated[dict[TurnNumber, Text], BeforeValidator(_each_turn_once), AfterValidator(_in_order)] = Field(
        default={}
    )
    """The user's exact words, by turn."""
    checks: list[WrittenCheck] = Field(default=[])
    tags: Names = Field(default=[])
    criteria: str = ""
    """What the judge's verdict asks for."""
    reference: str = ""
    """A right answer, shown to the judge."""
    data: JsonObject = Field(default={})

    @property
    def last_turn(self) -> int:
        return self.turns or self.max_turns or max(self.script, default=0)

    @model_validator(mode="after")
    def _has_a_length(self) -> Self:
        if self.turns and self.max_turns:
            raise FieldError("max_turns", "cannot go with `turns`; keep one")
        if not self.last_turn:
            raise ValueError("has no turns; give it a `script` (in a sheet, an `opening`), `turns` or `max_turns`")
        if (scripted := max(self.script, default=0)) > self.last_turn:
            raise FieldError("script", f"has a turn {scripted}, but the scenario ends at turn {self.last_turn}")
        return self


class Gate(Spec):
    pass_rate: Fraction | None = None
    must_pass: Names = Field(default=[])
    """Tags or ids whose every conversation must pass."""
    max_errored: Fraction = 0
    max_cost_usd: Annotated[float, Field(gt=0)] | None = None
    max_minutes: Annotated[float, Field(gt=0)] | None = None


class Suite(Spec):
    name: Name
    clock: Annotated[AwareDatetime, BeforeValidator(_not_a_number)] | None = None
    """What the agent is told the time is."""
    agent: Agent
    user: SimulatedUser | None = None
    judge: Judge | None = None
    scenarios: list[Scenario]
    repeats: Annotated[int, Field(ge=1, le=MAX_REPEATS)] = 1
    gate: Gate | None = None

    def model_names(self) -> dict[Role, str]:
        speakers: dict[Role, Speaker | None] = {"agent": self.agent, "user": self.user, "judge": self.judge}
        return {role: speaker.model for role, speaker in speakers.items() if speaker}


def load_suite(path: Path, config: "Config | None" = None) -> Suite:
    """Read a suite and the files that it names. With a config, its model names are checked too."""
    from tokenfloor.spec.suite_file import read_suite  # which builds the models above

    return read_suite(path, None if config is None else list(config.models))


def select(suite: Suite, tags: list[str], only: list[str], repeats: int | None) -> Suite:
    """Keep the scenarios that have any of `tags` and are among `only`. An empty list rules nothing out."""
    known_tags = {tag for scenario in suite.scenarios for tag in scenario.tags}
    ids = {scenario.id for scenario in suite.scenarios}
    faults = [f"no scenario has the tag {t!r}{suggestion(t, known_tags)}" for t in tags if t not in known_tags]
    faults += [f"no scenario has the id {name!r}{suggestion(name, ids)}" for name in only if name not in ids]
    wanted = set(only) or ids
    chosen = [s for s in suite.scenarios if s.id in wanted and (not tags or not set(tags).isdisjoint(s.tags))]
    if not chosen and not faults:
        faults.append("no scenario matches both --tag and --only")
    repeats = suite.repeats if repeats is None else repeats
    if not 1 <= repeats <= MAX_REPEATS:
        faults.append(f"--repeats must be from 1 to {MAX_REPEATS:,}")
    elif len(chosen) * repeats > MAX_CONVERSATIONS:
        faults.append(f"{len(chosen) * repeats:,} conversations are more than the limit of {MAX_CONVERSATIONS:,}")
    if faults:
        raise InputError("\n".join(faults))
    return suite.model_copy(update={"scenarios": chosen, "repeats": repeats})
