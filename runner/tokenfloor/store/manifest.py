"""What a run was asked to do, frozen when it was submitted: its manifest, and any conversations to grade."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Literal, Self

from pydantic import Field, ValidationError

from tokenfloor.core.baseline import Baseline
from tokenfloor.core.errors import TokenfloorError
from tokenfloor.core.plan import Plan
from tokenfloor.core.price import Price
from tokenfloor.core.record import Json, Record
from tokenfloor.core.results import CheckResult, Evaluation, PriorGrades, StartingPoint, TurnScore, Verdict
from tokenfloor.core.summary import Origin, OriginalRun
from tokenfloor.core.transcript import Ending, Message, Turn
from tokenfloor.grading.evaluators import Selection
from tokenfloor.providers.prices import price_of
from tokenfloor.spec.config import Config
from tokenfloor.spec.suite import Scenario, Suite
from tokenfloor.store.files import describe_damage

ApiChoice = Literal["auto", "chat", "responses"]


class FrozenModel(Record):
    """A model's name and prices, as they were when the run began."""

    name: str  # as the provider knows it
    prices: dict[str, Price | None]  # by key
    api: ApiChoice | None = None  # None in a run of format 1

    @classmethod
    def of(cls, config: Config, name: str) -> Self:
        model = config.models[name]
        prices = {key: price_of(config.keys[key], model) for key in model.keys}
        return cls(name=model.name, prices=prices, api=model.api or "auto")


@dataclass(frozen=True)
class ConversationSlot:
    """Which conversation a number stands for."""

    scenario_index: int
    repeat: int
    arm: str | None = None
    name: str | None = None  # its name in the source run, if it is graded again


class Source(Record):
    """The run whose conversations are graded again. An imported run need not have every repeat of every scenario."""

    run_id: str
    seats: tuple[ConversationSlot, ...]
    original: OriginalRun | None = None


class KeptTurns(Record):
    """What each conversation starts with, in a run that plays a stored one again from some turn."""

    turns: tuple[Turn, ...]  # those before that turn
    returned: dict[int, list[Json]] = Field(default={})  # see OwnHistory
    user_steps: tuple[Message, ...] = ()  # of that turn. The user's words are in the scenario's script.
    user_stops: bool = False  # with those words
    repeat: int = 1  # the stored conversation's, which chooses among a cassette's recordings


class Manifest(Record):
    """A run's suite, models, plan and code digests. It never changes once stored."""

    run_id: str
    token: str  # tells this run from any other that had, or will have, its id
    created_at: datetime
    origin: Origin = Origin()
    suite: Suite  # without its scenarios, which are stored one by one
    scenario_count: int
    total_turns: int  # at most
    models: dict[str, FrozenModel]
    opening: int  # how many conversations to start before anything has been measured
    plan: Plan | None = None  # only a run that plays its conversations has one
    estimate_usd: Decimal | None = None  # for grading the conversations that it does not play
    ask_above_usd: Decimal = Decimal(100)
    evaluators: Selection | None = None
    source: Source | None = None
    against: Baseline | None = None  # then its repeats are played in rounds, until the comparison is decided
    proxy: bool = False  # it has no conversations, and its calls come from any client
    probe: bool = False  # `plan --probe` played it: a few of the suite's scenarios, so it is not a whole run
    reuses: str | None = None  # the run from which some of its conversations are taken
    tool_evidence: tuple[str, ...] = ()  # of the run that played the conversations which this one does not
    failed_in: str | None = None  # the token of the run whose failures chose its scenarios
    played_from: StartingPoint | None = None  # see runs/from_turn.py
    kept: KeptTurns | None = None  # with `played_from`
    fingerprint: dict[str, str] = Field(default={})  # see runs/fingerprint.py
    python: tuple[str, ...] = ()  # every function that the suite and its scenarios name
    runs_code: bool = False  # the suite has a `python`, a `command` or a `url`
    code: dict[str, str] = Field(default={})  # a digest of each of the user's files, by path from the suite's folder

    @property
    def conversations(self) -> int:
        return len(self.source.seats) if self.source else self.scenario_count * self.suite.conversations_each

    @property
    def planned_usd(self) -> Decimal | None:
        """What the run was expected to cost, if every price is known."""
        if not self.plan:
            return self.estimate_usd
        return None if self.plan.cost_usd is None else self.plan.cost_usd + (self.estimate_usd or 0)

    def slot(self, number: int) -> ConversationSlot:
        """Find a conversation's scenario, repeat and arm.

        A scenario's arms are numbered side by side, and take turns to go first, so that all meet the same load.
        """
        if self.source:
            return self.source.seats[number]
        arms = self.suite.arm_names
        row, place = divmod(number, len(arms))
        repeat, index = divmod(row, self.scenario_count)
        return ConversationSlot(index, repeat + 1, arms[(place + index + repeat) % len(arms)])

    def name_of(self, number: int, scenario: Scenario) -> str:
        """A conversation's name, such as `refund@baseline#2`."""
        slot = self.slot(number)
        return slot.name or (
            scenario.id + (f"@{slot.arm}" if slot.arm else "") + (f"#{slot.repeat}" if self.suite.repeats > 1 else "")
        )


def require_readable(manifest: Manifest) -> None:
    """Raise TokenfloorError if a manifest could not be read back once stored, so that no worker could play its run."""
    try:
        Manifest.model_validate_json(manifest.model_dump_json())
    except ValidationError as error:
        raise TokenfloorError(
            f"Run {manifest.run_id!r} was not started, because workers could not read its settings once they were "
            f"stored: {describe_damage(error)}. Nothing was spent."
        ) from None


class RecordedConversation(Record):
    """A conversation to grade without playing it, with the grades that are still valid and so cost nothing."""

    turns: tuple[Turn, ...]
    ending: Ending
    earlier: PriorGrades
    end_state: tuple[CheckResult, ...] = ()  # of `python` checks, whose world is gone
    scores: tuple[TurnScore, ...] = ()
    verdict: Verdict | None = None
    evaluations: dict[str, Evaluation] = Field(default={})
    reused_from: str | None = None  # see Outcome.reused_from
