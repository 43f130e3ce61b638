"""The models of a profile, which describes a suite by numbers alone for planning, and of the `costs` section."""

from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tokenfloor.spec.config import Limits, StatedPrice
from tokenfloor.spec.typed_numbers import typed_count, typed_dollars, typed_duration, typed_number
from tokenfloor.spec.values import MAX_TURNS, FieldError, Name, Spec

MAX_CADENCES = 12
MAX_STEP_CALLS = 2_000  # in one conversation


def _typed_fields(reader_of: Callable[[str], Callable[[Any], Any]]) -> BeforeValidator:
    """Accept typed numbers in the fields of a model that the config shares."""

    def read(fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        plain = {}
        for name, value in fields.items():
            try:
                plain[name] = reader_of(name)(value)
            except ValueError as error:
                raise FieldError(name, str(error)) from None
        return plain

    return BeforeValidator(read)


_Decimal = Annotated[Decimal, Field(ge=0, le=10**9, max_digits=30)]
Amount = Annotated[_Decimal, BeforeValidator(typed_number)]
Dollars = Annotated[_Decimal, BeforeValidator(typed_dollars)]
_WHOLE = BeforeValidator(typed_count)
Tokens = Annotated[_Decimal, _WHOLE]
Count = Annotated[int, Field(ge=1, le=10**15), _WHOLE]
TurnNumber = Annotated[int, Field(ge=1, le=MAX_TURNS), _WHOLE]
Many = Annotated[int, Field(ge=1, le=1_000_000), _WHOLE]
Minutes = Annotated[float, Field(gt=0, le=10**6), BeforeValidator(typed_duration)]
Seconds = Annotated[float, Field(ge=0, le=10**6), BeforeValidator(typed_duration)]
TypedPrice = Annotated[StatedPrice, _typed_fields(lambda _: typed_dollars)]
TypedLimits = Annotated[Limits, _typed_fields(lambda name: typed_duration if "seconds" in name else typed_count)]


class Cadence(Spec):
    """One occasion for running, such as each pull request."""

    runs_per_month: Amount
    scenarios: Many | None = None
    """How many scenarios such a run plays, if the suite has that many. By default, all."""
    repeats: Many | None = None
    """By default, as many as one run has."""
    run_usd: Dollars | None = None
    """What such a run is known to cost, in place of the plan's figure."""
    max_minutes: Minutes | None = None


class MaintenanceTask(Spec):
    hours_per_quarter: Amount
    grows_with_scenarios: bool = False


class Maintenance(Spec):
    chores: Annotated[dict[Name, MaintenanceTask], Field(min_length=1, max_length=50)]
    at_scenarios: Many | None = None
    """The size of the suite when the hours were counted. By default, its size in the file."""
    day_rate: Dollars | None = None
    currency: Name = "USD"
    hours_per_day: Annotated[Decimal, Field(ge=1, le=24, max_digits=30)] = Decimal(8)
    route: Literal["hours", "whole_days"] = "hours"
    """`hours` prices every hour. `whole_days` first rounds a month's work to the nearest day, and at least one."""


class Costs(Spec):
    """How often a suite runs, what it takes to maintain, and what it does not cover."""

    cadence: Annotated[dict[Name, Cadence], Field(max_length=MAX_CADENCES)] = Field(default={})
    max_minutes: Minutes | None = None
    """How long one run may take."""
    maintenance: Maintenance | None = None
    not_covered: Annotated[list[Name], Field(max_length=100)] = Field(default=[])
    """Kinds of failure that no scenario would catch."""


class ProfileRole(Spec):
    """The mean token counts of one of a role's calls, with its price and limits."""

    input_tokens: Tokens
    output_tokens: Tokens
    cached_tokens: Tokens = Decimal(0)
    """The part of the input that is read from the provider's cache."""
    instruction_tokens: Tokens | None = None
    """The part of the input that is the same in every call, without tool definitions."""
    query_tokens: Tokens | None = None
    """The part of the input that is the turn's own words."""
    max_tokens: Count | None = None
    model: Name | None = None
    """The provider's name for the model. On Bedrock it sets how many tokens of the limit an output token takes."""
    price: TypedPrice | None = None
    limits: TypedLimits | None = None
    """Rate limits that apply to this role alone."""

    def stated_parts(self) -> Decimal:
        return (self.instruction_tokens or Decimal(0)) + (self.query_tokens or 0)

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.input_tokens is not None:
            if self.cached_tokens > self.input_tokens:
                raise FieldError("cached_tokens", "is more than input_tokens, which it is part of")
            if self.stated_parts() > self.input_tokens:
                raise FieldError("input_tokens", "is less than its parts: instructions, tool definitions and query")
        return self


class ProfileTool(Spec):
    definition_tokens: Tokens = Decimal(150)
    result_tokens: Tokens = Decimal(500)
    fee_usd: Dollars = Decimal(0)
    """The fee for each call."""
    seconds: Seconds = 0


class Step(Spec):
    """One model call and the tool that it asks for; or, with `steps`, a group of them."""

    tool: Name | None = None
    steps: Annotated[list["Step"], Field(min_length=1)] | None = None
    repeat: Annotated[int, Field(ge=1, le=MAX_STEP_CALLS), _WHOLE] = 1
    output_tokens: Tokens = Decimal(80)
    result_tokens: Tokens | None = None
    """The size of the tool's result. By default, the tool's `result_tokens`."""
    bounded_decision: bool = False
    """The cheaper model takes this step. The plan assumes, without evidence, that it does as well."""
    fallback: bool = False
    """The first answer is thrown away, and the agent's own model is asked. The tool runs once."""

    @property
    def calls(self) -> int:
        return self.repeat * (sum(step.calls for step in self.steps) if self.steps else 1 + self.fallback)

    @model_validator(mode="after")
    def _call_or_stage(self) -> Self:
        if self.steps and (others := sorted(self.model_fields_set - {"steps", "repeat"})):
            raise FieldError(others[0], "cannot go with `steps`; put it on a step inside the stage")
        if self.result_tokens is not None and not self.tool:
            raise FieldError("result_tokens", "needs a `tool`")
        return self


class ProfileAgent(ProfileRole):
    """The agent, described either by mean token counts (`input_tokens`) or call by call (`steps`)."""

    input_tokens: Tokens | None = None  # type: ignore[assignment]
    calls_per_turn: Annotated[Amount, Field(gt=0, le=1_000)] = Decimal(1)
    tool_tokens: Tokens = Decimal(0)
    """The part of the input that is tool definitions."""
    tool_fees_per_turn_usd: Dollars = Decimal(0)
    tools: Annotated[dict[Name, ProfileTool], Field(max_length=100)] = Field(default={})
    steps: list[Step] | None = None
    """What happens in each turn before the answer, whose length is `output_tokens`."""
    cheaper_price: TypedPrice | None = None
    """The price of the model that takes bounded decisions."""

    def stated_parts(self) -> Decimal:
        return super().stated_parts() + self.tool_tokens

    @model_validator(mode="after")
    def _means_or_steps(self) -> Self:
        if self.steps is None:
            if self.input_tokens is None:
                raise ValueError("needs `input_tokens`, or `steps`")
            for name in ("tools", "cheaper_price"):
                if getattr(self, name):
                    raise FieldError(name, "goes only with `steps`")
            return self
        for name in ("input_tokens", "calls_per_turn", "tool_tokens", "tool_fees_per_turn_usd"):
            if name in self.model_fields_set:
                raise FieldError(name, "cannot go with `steps`, which decide it")
        waiting = list(self.steps)
        while waiting:
            step = waiting.pop()
            waiting += step.steps or ()
            if step.tool and step.tool not in self.tools:
                raise FieldError("steps", f"use {step.tool!r}, which is not under `tools`")
            if step.bounded_decision and not self.cheaper_price:
                raise FieldError("steps", "have a bounded decision, which needs `cheaper_price`")
        return self


class ProfileJudge(ProfileRole):
    """The judge, which makes one call for each judged turn and one for each conversation."""

    from_turn: TurnNumber = 1
    per_turn: bool = True
    """False asks for the verdict alone."""


class Roles(Spec):
    agent: ProfileAgent
    user: ProfileRole | None = None
    judge: ProfileJudge | None = None


class ProfileContext(Spec):
    """How the agent's history is limited. By default, it grows with each turn."""

    window: TurnNumber | None = None
    """Only this many of the latest turns. The rest is discarded."""
    window_tokens: Count | None = None
    """Only this much history. The rest is discarded."""
    summarise_after_tokens: Count | None = None
    """Past this many tokens, a call of its own replaces the history by a summary."""
    summary_tokens: Count = 400
    flat: bool = False
    """The stated averages apply at any length, for every role."""

    @property
    def policies(self) -> list[str]:
        return [name for name in ("window", "window_tokens", "summarise_after_tokens", "flat") if getattr(self, name)]

    @model_validator(mode="after")
    def _one_policy(self) -> Self:
        if len(self.policies) > 1:
            raise FieldError(self.policies[1], f"cannot go with `{self.policies[0]}`; keep one")
        if self.summarise_after_tokens and self.summarise_after_tokens <= self.summary_tokens:
            raise FieldError("summarise_after_tokens", f"must be above summary_tokens, {self.summary_tokens}")
        return self


class Drafted(Spec):
    value: Annotated[Amount | Name, Field(union_mode="left_to_right")]
    phrase: Name | None = None
    """The task's words. With none, the value is a default."""


class TakenNumber(Spec):
    words: Name
    taken_as: Name


class Choice(Spec):
    means: Name
    set: Annotated[list[Name], Field(max_length=10)] = Field(default=[])
    """What this answer changes, each written as for `--set`."""


class Question(Spec):
    """A number in the task that was not understood, or that could mean two things."""

    words: Name
    why: Name
    choices: dict[Name, Choice]


class Draft(Spec):
    """Where a drafted profile's quantities came from."""

    task: Annotated[str, Field(max_length=2_000)]
    reviewed: bool = False
    """Set it once a person has checked the numbers."""
    questions: dict[Name, Question] = Field(default={})
    """The profile has no cost estimate until each of these is answered or deleted."""
    numbers: dict[Name, TakenNumber] = Field(default={})
    """How each other number in the task was taken."""
    quantities: dict[Name, Drafted] = Field(default={})
    unread: list[Name] = Field(default=[])
    """Words of the task that no rule could use."""


class Profile(Spec):
    name: Name
    scenarios: Many
    turns: TurnNumber
    measured_at_turns: TurnNumber | None = None
    """The number of turns that the averages and `conversation_seconds` are for. By default, `turns` in the file."""
    repeats: Annotated[int, Field(ge=1, le=1_000), _WHOLE] = 1
    arms: Annotated[int, Field(ge=1, le=100), _WHOLE] = 1
    provider: Literal["openai", "anthropic", "azure", "gemini", "bedrock"] = "openai"
    """The provider whose rules decide how a call counts against the limits."""
    limits: TypedLimits = Limits()
    conversation_seconds: Seconds | None = None
    """How long one conversation waits for models."""
    workers: Many = 8
    """Used only for the naive estimate: serial time divided by workers."""
    context: ProfileContext = ProfileContext()
    roles: Roles
    costs: Costs | None = None
    draft: Draft | None = None

    @property
    def open_questions(self) -> dict[str, Question]:
        return self.draft.questions if self.draft else {}

    @model_validator(mode="after")
    def _models_are_named(self) -> Self:
        for name, role in self.roles if self.provider == "bedrock" else ():
            if role and not role.model:
                raise FieldError(
                    ("roles", name),
                    "needs a `model`, such as us.anthropic.claude-sonnet-4-6, since on Bedrock an output token of some "
                    "models counts several times",
                )
        return self

    @model_validator(mode="after")
    def _steps_fit(self) -> Self:
        if (steps := self.roles.agent.steps) is not None:
            if self.context.flat:
                raise FieldError(("context", "flat"), "cannot go with `steps`; use a window")
            if self.turns * (1 + sum(step.calls for step in steps)) > MAX_STEP_CALLS:
                raise FieldError(
                    ("roles", "agent", "steps"), f"exceed the limit of {MAX_STEP_CALLS:,} calls in a conversation"
                )
        return self
