"""The models of a suite's roles (the agent, the simulated user and the judge), and of arms, which override them."""

from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tokenfloor.core.record import Json
from tokenfloor.spec.addresses import Address
from tokenfloor.spec.config import Headers
from tokenfloor.spec.service import ResponsePaths
from tokenfloor.spec.templates import placeholders_in
from tokenfloor.spec.tools import Tool
from tokenfloor.spec.values import (
    MAX_TURNS,
    Count,
    FieldError,
    Fraction,
    JsonObject,
    Name,
    Names,
    Spec,
    Target,
    Text,
    TurnNumber,
    whole_number,
)

OWN_KINDS = ("python", "command", "url")
URL_ONLY = ("headers", "request", "response")
BUILT_IN_ONLY = ("system", "max_steps", "temperature", "max_tokens", "context")
_STORED_BY_FORMAT_1 = {"max_tokens": 1024}  # its manifests spell out the default of the time, for own agents too

# Fields of the request body that tokenfloor writes, or that would make a call cost more than was reserved for it.
_RESERVED_PARAMS = frozenset(
    {"model", "messages", "system", "tools", "functions", "stream", "stream_options", "n", "best_of"}
    | {"max_tokens", "max_completion_tokens", "temperature", "contents", "systemInstruction"}
)
# The same inside Gemini's and Bedrock's settings, in lower case and without underscores.
_RESERVED_INNER_PARAMS = {
    "generationconfig": ("maxoutputtokens", "candidatecount"),
    "inferenceconfig": ("maxtokens",),
    "additionalmodelrequestfields": ("maxtokens",),
}


class Context(Spec):
    """How much of the conversation the built-in agent is shown. By default, all of it."""

    window: TurnNumber | None = None
    """Only this many of the latest turns, counting the one under way."""
    summarise_after_tokens: Count | None = None
    """Past this size, older turns are replaced by a summary."""
    keep_turns: Annotated[int, Field(ge=0, le=MAX_TURNS)] = 2
    """The latest finished turns, which are never summarised."""
    model: Name | None = None
    """The model that summarises. By default, the agent's."""
    instructions: str = ""
    """Added to the request for a summary."""

    @model_validator(mode="after")
    def _one_policy(self) -> Self:
        if self.window and self.summarise_after_tokens:
            raise FieldError("summarise_after_tokens", "cannot go with `window`; keep one")
        for name in () if self.summarise_after_tokens else ("keep_turns", "model", "instructions"):
            if getattr(self, name) != Context.model_fields[name].default:
                raise FieldError(name, "would do nothing without `summarise_after_tokens`")
        return self


def _reserved_param_errors(params: Json) -> Iterator[tuple[str, str]]:
    for name in params:
        if name in _RESERVED_PARAMS:
            beside = {"max_tokens": name, "max_completion_tokens": "max_tokens", "temperature": name}.get(name)
            yield name, "is set by tokenfloor; " + (f"put `{beside}` beside params" if beside else "remove it")
        reserved = _RESERVED_INNER_PARAMS.get(name.replace("_", "").lower(), ())
        for inner in params[name] if isinstance(params[name], dict) else ():
            if (plain := inner.replace("_", "").lower()) in reserved:
                advice = "put `max_tokens` beside params" if plain.startswith("max") else "remove it"
                yield name, f"has `{inner}`, which is set by tokenfloor; {advice}"


def _no_reserved_params(params: Json) -> Json:
    if fault := next(_reserved_param_errors(params), None):
        raise FieldError(*fault)
    return params


class ModelRole(Spec):
    """The settings of any role that calls a model."""

    model: Name
    """A name under `models` in the config."""
    max_tokens: Count | None = None
    """The output cap for one reply, reasoning included. By default it starts low and rises when a reply is cut off."""
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    params: Annotated[JsonObject, AfterValidator(_no_reserved_params)] = Field(default={})
    """Further fields of the request body."""

    @property
    def is_own(self) -> bool:
        return False

    @model_validator(mode="after")
    def _has_no_cap_in_params(self) -> Self:
        """Refuse `max_output_tokens` in params, except beside `max_tokens`, which runs of format 1 always store."""
        if "max_output_tokens" in self.params and self.max_tokens is None and not self.is_own:
            raise FieldError(("params", "max_output_tokens"), "is set by tokenfloor; put `max_tokens` beside params")
        return self


class Party(ModelRole):
    """The agent or the simulated user: one whose replies make up the conversation."""

    accept_cut_off: bool = False
    """Accept a reply that `max_tokens` cut off. Otherwise its conversation is errored."""

    def _require_a_stated_cap(self) -> None:
        if self.accept_cut_off and self.max_tokens is None:
            raise FieldError("accept_cut_off", "needs `max_tokens`: without it, a cut-off reply is asked for again")


TokenCount = Annotated[int, Field(ge=0, le=10**15), BeforeValidator(whole_number)]


class TurnBudget(Spec):
    """What one turn of a deployed agent is expected to use. `{calls: 0}` says that it calls no model."""

    input_tokens: TokenCount = 0
    output_tokens: TokenCount = 0
    calls: Annotated[int, Field(ge=0, le=1_000)] = 1

    @model_validator(mode="after")
    def _has_tokens_only_with_calls(self) -> Self:
        for name in ("input_tokens", "output_tokens"):
            if self.calls and not getattr(self, name):
                raise FieldError(name, "must be at least 1; if the agent calls no model, write `budget: {calls: 0}`")
            if getattr(self, name) and not self.calls:
                raise FieldError(name, "must be left out when `calls` is 0")
        return self


class Agent(Party):
    """The agent under test: the built-in agent, or your agent if you set `python`, `command` or `url`."""

    params: JsonObject = Field(default={})
    """Further fields of the request body. Your agent is given them with each turn."""
    system: str = ""
    max_steps: Annotated[int, Field(ge=1, le=1_000)] = 20
    """The most model calls in one turn of the built-in agent. An agent that needs more has failed."""
    tools: list[Tool] = Field(default=[])
    context: Context = Context()
    greeting: str = ""
    """What the agent has said before the user's first words."""
    python: Target | None = None
    """A function that answers a turn."""
    command: Annotated[list[Text], Field(min_length=1)] | None = None
    """A program, as a list of words, that reads a turn as JSON and prints its answer."""
    keep_alive: bool = False
    """Start `command` once for each conversation. It reads a line of JSON for each turn, and prints {"reply": …}."""
    interpreter: Text | None = None
    """The Python, 3.9 or later, that runs the suite's functions, such as .venv/bin/python. By default, tokenfloor's."""
    url: Address | None = None
    """An address that each turn is posted to, or {env: VARIABLE}."""
    request: JsonObject | None = None
    """The body that `url` takes, with placeholders such as "{{message}}" and "{{conversation_id}}"."""
    response: ResponsePaths | None = None
    """Where the answer is in what `url` sends back."""
    headers: Headers = Field(default={})
    """Sent to `url`. For a secret, write {env: VARIABLE}."""
    idempotent: bool = False
    """Your agent's turns are safe to play again after an interruption, tools included."""
    setup: Target | None = None
    """A function that is called before each conversation."""
    teardown: Target | None = None
    """A function that is called after each conversation, however it ended."""
    max_at_once: Count | None = None
    """The most conversations at a time, over all workers."""
    turn_timeout_seconds: Annotated[float, Field(gt=0, le=86_400)] = 300
    """If your agent takes longer over a turn, not counting waits for the rate limit, it has failed."""
    budget: TurnBudget | None = None
    """For an agent whose calls cannot go through tokenfloor: the expected usage of a turn, used to pace it."""

    @property
    def bypasses_gateway(self) -> bool:
        """Whether it calls its provider directly, so that its `budget` stands for those calls."""
        return bool(self.budget and self.budget.calls)

    @property
    def calls_no_model(self) -> bool:
        return bool(self.budget and not self.budget.calls)

    @property
    def is_own(self) -> bool:
        return any(getattr(self, kind) for kind in OWN_KINDS)

    @property
    def has_setup_or_teardown(self) -> bool:
        """Whether it has a setup or teardown, and so state outside the conversation that a checkpoint cannot hold."""
        return bool(self.setup or self.teardown)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        kinds = [kind for kind in OWN_KINDS if getattr(self, kind)]
        if len(kinds) > 1:
            raise FieldError(kinds[1], f"cannot go with `{kinds[0]}`; keep one")
        for name in () if self.url else URL_ONLY:
            if getattr(self, name):
                raise FieldError(name, "would do nothing without `url`")
        if self.request is not None and {"message", "messages"}.isdisjoint(placeholders_in(self.request)):
            raise FieldError(
                "request", 'does not include the user\'s message; put "{{message}}" in it, with the quotes'
            )
        if self.keep_alive and not self.command:
            raise FieldError("keep_alive", "would do nothing without `command`")
        if not kinds:
            if self.idempotent:
                raise FieldError("idempotent", "is only for an agent with `python`, `command` or `url`")
            if self.budget:
                raise FieldError("budget", "is only for an agent with `python`, `command` or `url`")
            if fault := next(_reserved_param_errors(self.params), None):
                raise FieldError(("params", fault[0]), fault[1])
            self._require_a_stated_cap()
            return self
        for name in BUILT_IN_ONLY:
            if getattr(self, name) not in (Agent.model_fields[name].default, _STORED_BY_FORMAT_1.get(name)):
                raise FieldError(name, f"would do nothing beside `{kinds[0]}`; pass it to your agent in `params`")
        return self


class SimulatedUser(Party):
    """The model, or the function, that plays the user in turns that are not scripted."""

    model: Annotated[str, AfterValidator(str.strip)] = ""
    """A name under `models` in the config. Beside `python`, the model that the function calls, if any."""
    instructions: str = ""
    """Added to the system prompt."""
    system: str = ""
    """A system prompt in place of tokenfloor's."""
    stop_words: Names = Field(default=[])
    """Words with which the user ends the conversation, besides ###STOP###."""
    tools: list[Tool] = Field(default=[])
    """What the user can do, such as restart a phone. The agent sees neither the calls nor their results."""
    python: Target | None = None
    """A function that gives the user's next words."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if not self.model and not self.python:
            raise FieldError("model", "is missing")
        for name in ("instructions", "system", "tools", "temperature", "max_tokens") if self.python else ():
            if getattr(self, name) != SimulatedUser.model_fields[name].default:
                raise FieldError(name, "would do nothing beside `python`; pass it to your function in `params`")
        return self

    @model_validator(mode="after")
    def _has_a_cap_to_accept(self) -> Self:
        self._require_a_stated_cap()
        return self


class Screen(ModelRole):
    """A cheaper model that scores each turn first, by the judge's rubric. The verdict is always the judge's."""

    escalate_at: Annotated[int, Field(ge=1, le=4)] = 3
    """A turn with this score or a lower one, or with none, goes to the judge."""
    sample: Fraction = 0.1
    """The fraction of turns that both models score, to measure how much they disagree."""


class Judge(ModelRole):
    """The model that scores turns and gives each conversation a verdict, by a rubric."""

    rubric: Text
    from_turn: TurnNumber = 1
    per_turn: bool = True
    """False asks for the verdict alone."""
    one_pass: bool = False
    """Every turn's score and the verdict in one call. The judge then scores a turn knowing what came later."""
    screen: Screen | None = None

    @property
    def calls_for_each_turn(self) -> bool:
        return self.per_turn and not self.one_pass

    @property
    def screening(self) -> "Judge | None":
        """The judge with the screening model in its place."""
        settings = self.screen and {name: getattr(self.screen, name) for name in ModelRole.model_fields}
        return self.model_copy(update=settings | {"screen": None}) if settings else None

    @model_validator(mode="after")
    def _has_turns_to_screen(self) -> Self:
        if self.screen and not self.per_turn:
            raise FieldError("screen", "would do nothing beside `per_turn: false`, since the verdict is never screened")
        if self.one_pass and self.screen:
            raise FieldError("screen", "would do nothing beside `one_pass`, since no turn has a call of its own")
        if self.one_pass and not self.per_turn:
            raise FieldError("one_pass", "scores every turn, and `per_turn: false` scores none: keep one of them")
        return self


class Arm(Spec):
    """A variant of the suite. A file lists only the fields that differ; once read, each role that differs is whole."""

    agent: Agent | None = None
    user: SimulatedUser | None = None
    judge: Judge | None = None
