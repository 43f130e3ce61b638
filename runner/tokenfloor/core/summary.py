"""A run's summary, live or finished. This is what `--json` prints."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, SerializerFunctionWrapHandler, model_serializer, model_validator

from tokenfloor.core.baseline import Rounds
from tokenfloor.core.record import Record
from tokenfloor.core.results import RunEvaluations, StartingPoint
from tokenfloor.core.usage import Role, Usage

RunState = Literal["running", "finished", "interrupted", "stopped", "capped", "cancelled"]
# What finishes an incomplete run. All but the first two need a new run, since a run keeps its suite and prices.
Remedy = Literal["resume", "resume_with_yes", "change_suite", "change_graders", "add_price"]
Window = Literal["bucket", "fixed", "sliding"]  # how a limit for each minute frees up
Binding = Literal["allowance", "latency", "workers", "provider_errors"]
# Why a run lost time: no worker played it, the provider failed, nothing was answered, or other runs came first.
Delay = Literal["no_worker", "provider_errors", "stalled", "shared_allowance", "shared_workers"]
Cause = Literal[Binding, Delay, "cpu"]
Replier = Literal["agent", "summary", "user", "judge", "screen", "evaluators"]
Dollars = Annotated[Decimal, PlainSerializer(float, when_used="json")]


class Origin(Record):
    """The project that a run was started in, and the state of its suite's Git repository. None is unknown."""

    project: str | None = None  # the project's folder: see spec/project.py
    git_commit: str | None = None
    git_dirty: bool | None = None  # a tracked file differed from that commit


class Conversations(Record):
    """Counts of conversations, by status."""

    total: int
    passed: int = 0
    failed: int = 0
    errored: int = 0
    ungraded: int = 0  # imported without a grade
    playing: int = 0

    @property
    def done(self) -> int:
        return self.passed + self.failed + self.errored + self.ungraded

    @property
    def unfinished(self) -> int:
        return self.total - self.done


class Headline(Record):
    """The figures of one arm, or of a run that has no arms. Each scenario weighs the same in them."""

    arm: str | None = None
    pass_rate: float | None = None
    mean_score: float | None = None  # the judge's, from 1 to 5
    evaluators_score: float | None = None  # weighted, from 0 to 1


class OriginalRun(Record):
    """The run that played the conversations which a later run grades again. None is unknown."""

    run_id: str
    cost_usd: Dollars | None
    wall_seconds: float | None


class Calls(Usage):
    """A number of answered calls, and their usage."""

    calls: int = 0


class RoleSpend(Calls):
    cost_usd: Dollars | None


class ToolSpend(Record):
    """Tool calls and their fees, which are in the run's cost and outside `usage.calls`."""

    calls: int = 0  # live ones
    replayed: int = 0
    cost_usd: Dollars = Decimal(0)


class Attempts(Record):
    """Attempts that are not in `usage.calls`."""

    refused: int = 0
    errors: int = 0
    unconfirmed: int = 0


class IncompleteReplies(Record):
    """One role's replies that were no whole answer."""

    retried: int = 0  # cut off by a default cap, and asked for again with a higher one
    cut_off: int = 0  # and not asked for again
    filtered: int = 0  # or refused, by the provider
    empty: int = 0


class Scores(Record):
    """Counts and the mean of the judge's turn scores."""

    scored: int = 0
    unscored: int = 0
    mean: float | None = None  # as in `Headline`, but over all arms


def config_name(meter: str, period_seconds: float) -> str:
    """Return the field of a config's `limits` that states a limit, such as tokens_per_minute."""
    return "max_in_flight" if meter == "in_flight" else f"{meter}_per_{'day' if period_seconds > 60 else 'minute'}"


class Allowance(Record):
    """One rate limit that the run drew on."""

    keys: tuple[str, ...]
    models: tuple[str, ...]
    meter: str
    limit: float  # for each period; for `in_flight`, at once
    period_seconds: float
    burst_seconds: float
    source: Literal["config", "provider", "feel"]
    window: Window | None = None
    by_the_second: bool = False  # requests are checked over `burst_seconds`, a part of the minute
    charging_rule: str | None = None  # of vendors.CHARGING_RULES, where the headers showed that the vendor's is wrong
    section: str | None = None  # of the config, where it is stated or would be, such as keys.main.limits
    stated: float | None = None  # the config's figure
    other_traffic: bool = False
    charged: float
    floor_seconds: float
    spared_seconds: float = 0  # what its floor would have been higher by, had cache reads counted
    saturation: float | None = None  # from 0, a full bucket, to 1; only while the run is live


class Caching(Record):
    hit_rate: float  # the part of all input that was read from a cache
    saved_usd: Dollars | None  # net of what writes cost
    saved_seconds: float  # of the floor


class Pace(Record):
    """What limits a run's speed, in more detail than its `binding`."""

    cause: Cause | None = None  # now, while it runs; over all its time, once it has stopped
    lost_seconds: dict[Delay, float] = Field(default={})
    runs_ahead: tuple[str, ...] = ()  # those of a higher priority that it is waiting for
    runs_beside: tuple[str, ...] = ()  # those of the same priority that it is sharing with
    submitted: bool = False  # standing workers play it


class Problem(Record):
    conversation: str
    status: Literal["failed", "errored"]
    reasons: tuple[str, ...]


class GateResult(Record):
    passed: bool
    reasons: tuple[str, ...] = ()


class Summary(Record):
    run_id: str
    suite: str
    state: RunState
    reason: str = ""  # why it stopped, or what it is waiting for
    remedy: Remedy = "resume"  # says nothing about a run that is running or complete
    created_at: datetime
    label: str | None = None
    origin: Origin = Origin()
    conversations: Conversations
    arms: dict[str, Conversations] = Field(default={})  # without `playing`
    headline: tuple[Headline, ...] = ()  # one for each arm; empty where the outcomes were not read
    progress: float  # the part of all turns that have been played
    usage: Calls
    cost_usd: Dollars | None
    wall_seconds: float
    floor_seconds: float
    seconds_left: float | None = None
    binding: Binding | None = None
    pace: Pace = Pace()
    roles: dict[Role, RoleSpend]
    tools: ToolSpend = ToolSpend()
    caching: Caching | None = None
    attempts: Attempts
    incomplete_replies: dict[Replier, IncompleteReplies] = Field(default={})
    scores: Scores
    evaluations: RunEvaluations | None = None
    unanswered: int = 0  # conversations that lack a score because the provider gave no reply
    checks_not_exercised: int = 0
    unexercised_checks: tuple[str, ...] = ()  # those checks in words, each once; empty where outcomes were not read
    allowances: tuple[Allowance, ...] = ()  # scarcest first
    notices: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
    gate: GateResult | None = None  # None while the run is incomplete
    gate_thresholds: tuple[str, ...] = ()  # in words, those that let a run pass with failed or errored conversations
    gated_on_scores: bool = False  # the gate asks for a least score from the evaluators
    rounds: Rounds | None = None  # of a run against a baseline
    judged_from: str | None = None  # the run whose conversations it grades again
    original: OriginalRun | None = None  # with `judged_from`, when `cost_usd` and `wall_seconds` are the grading's
    played_from: StartingPoint | None = None  # of a run that plays one stored conversation again from a turn
    proxy: bool = False  # it is a proxy's: it has calls, and no conversations or gate
    imported: bool = False  # then `wall_seconds` and `floor_seconds` are unknown, and null in JSON
    usage_known: bool = True  # when False, so is every count in `usage`

    @model_serializer(mode="wrap")
    def _unknown_is_null(self, write: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields: dict[str, Any] = write(self)
        if self.imported:
            fields |= {name: None for name in ("wall_seconds", "floor_seconds") if name in fields}
        if not self.usage_known and "usage" in fields:
            fields["usage"] = dict.fromkeys(Calls.model_fields)
        return fields

    @model_validator(mode="before")
    @classmethod
    def _null_is_unknown(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("imported"):
            fields = fields | {"wall_seconds": 0, "floor_seconds": 0}
            return fields if fields.get("usage_known", True) else fields | {"usage": Calls()}
        return fields

    @property
    def counts_by_arm(self) -> dict[str | None, Conversations]:
        """The counts of each arm. A run without arms has them under None."""
        return {arm: counts for arm, counts in self.arms.items()} or {None: self.conversations}  # noqa: C416

    @property
    def gate_result(self) -> Literal["passed", "failed", "ungraded"] | None:
        """None while the run is incomplete. A run that only measured has exit status 0, but has passed nothing."""
        if self.gate is None:
            return None
        if not self.gate.passed:
            return "failed"
        return "passed" if self.conversations.passed + self.conversations.failed or self.gated_on_scores else "ungraded"

    @property
    def complete(self) -> bool:
        """Whether there is nothing left for `resume` to do."""
        return self.state == "finished" and not self.conversations.errored and not self.unanswered

    @property
    def exit_status(self) -> int:
        if self.proxy:
            return 0 if self.complete else 3
        if self.gate is None:
            return 3
        return 0 if self.gate.passed else 1
