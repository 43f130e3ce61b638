"""A suite: the agent, the scenarios that it is put through, and how they are graded."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import AfterValidator, AwareDatetime, BeforeValidator, Field, WithJsonSchema, model_validator
from pydantic.json_schema import SkipJsonSchema

from tokenfloor.core.errors import InputError
from tokenfloor.core.usage import Role
from tokenfloor.spec.checks import PythonCheck, ToolErrors, WrittenCheck
from tokenfloor.spec.documents import read_text
from tokenfloor.spec.evaluators import Evaluators, Passages
from tokenfloor.spec.history import History
from tokenfloor.spec.profile import Costs, Profile
from tokenfloor.spec.roles import Agent as Agent
from tokenfloor.spec.roles import Arm, ModelRole
from tokenfloor.spec.roles import Judge as Judge
from tokenfloor.spec.roles import SimulatedUser as SimulatedUser
from tokenfloor.spec.tools import Cassettes, Tool, ToolOverride
from tokenfloor.spec.values import (
    FieldError,
    Fraction,
    JsonObject,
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
MAX_ARMS = 100
MAX_CRITERIA = 30
MAX_CONVERSATIONS = 1_000_000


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


def _criteria(criteria: object) -> object:
    if not isinstance(criteria, list):
        if not isinstance(criteria, str):
            raise ValueError("must be text, or a list of texts")
        return criteria
    if not all(isinstance(each, str) and each.strip() for each in criteria):
        raise ValueError("has an item that is empty or is not text; put one that has a colon in quotes")
    if len(criteria) > MAX_CRITERIA:
        raise ValueError(f"has more than the limit of {MAX_CRITERIA} items")
    return criteria or ""


def _reference(reference: object) -> object:
    if not all(isinstance(each, str) for each in (reference if isinstance(reference, list) else [reference])):
        raise ValueError("must be text, or a list of texts; put a text that has a colon in quotes")
    return reference


def _arm_name(name: str) -> str:
    if "@" in name or "#" in name:
        raise ValueError("must have no @ or #, which separate the parts of a conversation's name")
    return name


ArmName = Annotated[Name, AfterValidator(_arm_name)]


class Scenario(Spec):
    """One test case: what the user says or wants, how long it lasts, and what is checked."""

    id: Name
    goal: str = ""
    """What the simulated user wants."""
    persona: str = ""
    """Who the simulated user is, and how it writes. Nobody else is shown it."""
    history: History = Field(default=[])
    """Messages that came before turn 1. They are not graded."""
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
    tool_errors: ToolErrors | None = None
    """What marks a tool's result as a failure, for checks, evaluators and the judge. Usually set under `defaults`."""
    tags: Names = Field(default=[])
    tool_results: dict[Name, ToolOverride] = Field(default={})
    """Canned answers that these tools give in this scenario, in place of their own."""
    criteria: Annotated[str | list[str], BeforeValidator(_criteria)] = ""
    """What the judge's verdict asks for. Each item of a list gets a result of its own."""
    reference: Annotated[str | list[str], BeforeValidator(_reference)] = ""
    """A right answer, shown to the judge. A list has one for each turn, or "" for a turn that has none."""
    context: Passages = Field(default=[])
    """What the agent retrieves, for evaluators to check its claims against. The agent is not given it."""
    tool_path: Names = Field(default=[])
    """The shortest right sequence of tools, for task_navigation_efficiency."""
    data: JsonObject = Field(default={})

    @property
    def listed_criteria(self) -> list[str]:
        return self.criteria if isinstance(self.criteria, list) else []

    @property
    def criteria_text(self) -> str:
        """The criteria as one text. A list has a numbered line for each."""
        if isinstance(self.criteria, str):
            return self.criteria
        return "\n".join(f"{number}. {text}" for number, text in enumerate(self.criteria, 1))

    @property
    def reference_text(self) -> str:
        """The reference as one text. A list has a paragraph for each turn that has an answer."""
        if isinstance(self.reference, str):
            return self.reference
        return "\n\n".join(f"Turn {turn}: {text}" for turn, text in enumerate(self.reference, 1) if text.strip())

    @property
    def last_reference(self) -> str:
        """The right answer for the last turn."""
        return self.reference if isinstance(self.reference, str) else "".join(self.reference[-1:])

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
        if isinstance(self.reference, list) and len(self.reference) not in (0, self.last_turn):
            counts = f"it has {len(self.reference)}, and the scenario ends at turn {self.last_turn}"
            raise FieldError("reference", f"must be one text, or a list with one answer for each turn; {counts}")
        return self


class Gate(Spec):
    """The thresholds that a run must meet to pass."""

    pass_rate: Fraction | None = None
    must_pass: Names = Field(default=[])
    """Tags or ids whose every conversation must pass."""
    max_errored: Fraction = 0
    max_cost_usd: Annotated[float, Field(gt=0)] | None = None
    max_minutes: Annotated[float, Field(gt=0)] | None = None
    score: Fraction | None = None
    """The lowest acceptable weighted score of the run's evaluators."""
    evaluators: dict[Name, Fraction] = Field(default={})
    """The lowest acceptable score of single evaluators, by key."""


class Chosen(Spec):
    """How large a suite was before a command chose from it, and the model that it put in place of the agent's."""

    of_scenarios: int
    of_arms: int
    of_repeats: int
    model: Name | None = None


class Suite(Spec):
    name: Name
    clock: Annotated[AwareDatetime, BeforeValidator(_not_a_number)] | None = None
    """What the agent is told the time is."""
    agent: Agent
    user: SimulatedUser | None = None
    judge: Judge | None = None
    evaluators: Evaluators | None = None
    scenarios: list[Scenario]
    repeats: Annotated[int, Field(ge=1, le=MAX_REPEATS)] = 1
    arms: Annotated[dict[ArmName, Arm], Field(max_length=MAX_ARMS)] = Field(default={})
    """Named overrides, each a full set of conversations. `name: {}` is the suite as it stands."""
    cassettes: Cassettes | None = None
    gate: Gate | None = None
    costs: Costs | None = None
    """How often it runs, what it takes to maintain and what it does not cover, for `plan`."""
    profile: Annotated[Profile | None, WithJsonSchema({"type": "string"}), Field(exclude=True)] = None
    """A profile's file. Runs store its plan instead of the suite's own, for `plan --accuracy` to score."""
    folder: Path = Path()
    """Where the user's code is found and run, as a path from the suite's file."""
    recorded: SkipJsonSchema[bool] = False
    """Its conversations have been played, so neither its agent nor its user is called. No file can say this."""
    chosen: SkipJsonSchema[Chosen | None] = None
    """Set by `select`, and None in a run of format 1. No file can say this either."""

    def arm(self, name: str | None) -> "Suite":
        """Return the suite with this arm's overrides applied."""
        if name is None:
            return self
        return self.model_copy(update={role: settings for role, settings in self.arms[name] if settings} | {"arms": {}})

    @property
    def arm_names(self) -> list[str | None]:
        """The names that `arm` takes. A suite with no arms has one, None."""
        return [*self.arms] or [None]

    def played(self) -> list["Suite"]:
        """Return the suite of each arm, or just this one if it has no arms."""
        return [self.arm(name) for name in self.arm_names]

    @property
    def conversations_each(self) -> int:
        """How many conversations one scenario makes."""
        return self.repeats * max(1, len(self.arms))

    def all_model_names(self) -> list[str]:
        """Return every model that a run may call, in any arm."""
        named = [name for arm in self.played() for name in (*arm.model_names().values(), arm.agent.context.model)]
        if self.recorded:
            named = [arm.judge.model for arm in self.played() if arm.judge]
        screens = (arm.judge.screen.model for arm in self.played() if arm.judge and arm.judge.screen)
        return list(dict.fromkeys(filter(None, (*named, *screens, self.evaluators.model if self.evaluators else None))))

    def all_tools(self) -> list[Tool]:
        """Return the agent's and the simulated user's tools, in every arm."""
        parties = (party for arm in self.played() for party in (arm.agent, None if self.recorded else arm.user))
        return [tool for party in parties if party for tool in party.tools]

    def python_targets(self) -> list[str]:
        """Every function of the user's that a run may call."""
        checks = [] if self.recorded else [check for scenario in self.scenarios for check in scenario.checks]
        named: list[str | None] = [check.python for check in checks if isinstance(check, PythonCheck)]
        named += [own.python for own in self.evaluators.own] if self.evaluators else []
        for agent in (arm.agent for arm in self.played()):
            named += [agent.python, agent.setup, agent.teardown]
        named += [tool.python for tool in self.all_tools()]
        named += [arm.user.python for arm in self.played() if arm.user and not self.recorded]
        return list(dict.fromkeys(filter(None, named)))

    def model_names(self) -> dict[Role, str]:
        roles: dict[Role, ModelRole | None] = {"agent": self.agent, "user": self.user, "judge": self.judge}
        return {role: settings.model for role, settings in roles.items() if settings and settings.model}


def load_suite(path: Path, config: "Config | None" = None, save_tool_lists: bool = False) -> Suite:
    """Read a suite and the files that it names. With a config, its models and tool names are checked too.

    It writes nothing, unless `save_tool_lists` has it keep MCP servers' lists of tools beside the cassettes.
    """
    return read_suite(read_text(path), path, config, save_tool_lists)


def read_suite(text: str, path: Path, config: "Config | None", save_tool_lists: bool) -> Suite:
    """Read a suite from the text that a file at `path` would hold."""
    from tokenfloor.spec.suite_file import suite_from_text  # these two import this module
    from tokenfloor.spec.suite_rules import refused_tool_names

    suite = suite_from_text(text, None if config is None else list(config.models), path, config, save_tool_lists)
    if config and (faults := dict.fromkeys(refused_tool_names(suite, config))):
        raise InputError("\n".join(f"{path}: {fault}" for fault in faults))
    return suite
