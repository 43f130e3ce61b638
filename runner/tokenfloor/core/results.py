"""How a conversation was graded."""

from collections.abc import Iterable
from typing import Literal, get_args

from pydantic import Field

from tokenfloor.core.errors import ErrorKind
from tokenfloor.core.ledger import Telemetry
from tokenfloor.core.record import Json, Record
from tokenfloor.core.transcript import Ending, Turn

EvaluationStatus = Literal["scored", "not_applicable", "unscored"]
Scorer = Literal["code", "model", "python", "parts"]


class Evaluation(Record):
    """One evaluator's result for one conversation or turn."""

    status: EvaluationStatus
    score: float | None = None  # only when scored
    least: float | None = None  # only when some of its turns are unscored: the score, had each of those been 0
    reason: str = ""
    by: Scorer = "code"
    value: float | None = None  # what was measured, in its own unit: seconds, tokens, kappa
    raw: str | None = None  # the judge's reply, kept when it could not be read
    turns: dict[int, "Evaluation"] = Field(default={})  # of one that is asked for each turn
    error_kind: ErrorKind | None = None  # only when unscored

    @property
    def assured(self) -> float | None:
        """The score, counting each unscored turn as 0."""
        return self.score if self.least is None else self.least


class Evaluations(Record):
    """All the evaluators' results for one conversation."""

    fingerprint: str  # of the selection: scores under different ones are not comparable
    results: dict[str, Evaluation]  # with the parts of composites, and without those about a whole run
    score: float | None = None  # weighted, over those that apply; None if none does, or if one is unscored
    passed: bool | None = None  # None without a `pass_score` or a score, or if unscored turns could fail it
    unanswered: bool = False  # the provider gave no reply to some question


class EvaluatorTotal(Record):
    """One evaluator's results over a run."""

    weight: float  # 0 for one that is only part of a composite
    score: float | None  # the mean over the conversations that it scored, or its score for the run
    least: float | None = None  # that score, had each unscored turn been 0
    scored: int = 0
    partly_scored: int = 0  # those of them that have an unscored turn
    not_applicable: int = 0
    unscored: int = 0
    reason: str = ""  # its finding on the run, or else the commonest reason for being unscored, or for not applying


class RunEvaluations(Record):
    """All the evaluators' results for a run."""

    fingerprint: str
    dropped: dict[str, str] = Field(default={})  # with the reason for each
    evaluators: dict[str, EvaluatorTotal]
    score: float | None = None  # the weighted mean of theirs; None if none applies, or if one could never be read
    least: float | None = None  # likewise, of their `least`


def scored(score: float, reason: str, value: float | None = None, by: Scorer = "code") -> Evaluation:
    return Evaluation(status="scored", score=score, reason=reason, value=value, by=by)


def not_applicable(reason: str, by: Scorer = "code") -> Evaluation:
    return Evaluation(status="not_applicable", reason=reason, by=by)


def unscored(reason: str, by: Scorer, raw: str | None = None, kind: ErrorKind | None = None) -> Evaluation:
    return Evaluation(status="unscored", reason=reason, by=by, raw=raw, error_kind=kind)


def weighted_mean(weighted: Iterable[tuple[float, float | None]]) -> float | None:
    """Compute the mean of (weight, score) pairs, leaving out those with no score."""
    known = [(weight, score) for weight, score in weighted if weight and score is not None]
    if not known:
        return None
    # Rounded, so that scores which all sit on a threshold do not come out a hair under it.
    return round(sum(weight * score for weight, score in known) / sum(weight for weight, _ in known), 12)


Status = Literal["passed", "failed", "errored", "ungraded"]  # only an imported conversation can be ungraded
STATUSES: tuple[Status, ...] = get_args(Status)


class Violation(Record):
    """One way in which a conversation broke a check."""

    turn: int | None  # None when it is about the conversation as a whole
    message: str  # reads alone: "turn 9: book_flight price 610 is above 600"
    call: int | None = None  # which of the turn's tool calls caused it, from 1


class CheckResult(Record):
    """What one check found. It held if it has no breach and is not undecided."""

    check: str  # the check in words
    exercised: bool = True  # False when the tool that it constrains was never called
    breaches: tuple[Violation, ...] = ()
    undecided: str | None = None  # why it could not be decided; the conversation has errored, unless it has failed
    score: float | None = None  # the partial credit, from 0 to 1, that a `python` check gave


class TurnScore(Record):
    """The judge's score for one turn."""

    turn: int
    score: int | None  # 1 to 5; None is unscored
    reason: str = ""
    raw: str | None = None  # the judge's reply, kept when it could not be read
    by: Literal["judge", "screen"] = "judge"
    screened: int | None = None  # the screening model's score
    sampled: bool = False  # it went to the judge whatever that score was
    unanswered: bool = False  # unscored because the provider gave no reply
    error_kind: ErrorKind | None = None  # only when unscored


class CriterionResult(Record):
    """Whether the judge found one item of a scenario's criteria met."""

    criterion: str
    met: bool
    reason: str = ""


class Verdict(Record):
    """Whether the judge passed the conversation as a whole."""

    passed: bool | None  # None is unscored
    reason: str = ""
    raw: str | None = None
    user_kept_to_goal: bool | None = None  # None when the judge did not say, or no user was simulated
    recorded: bool = False  # it came with an imported conversation, and is no judge's
    criteria: tuple[CriterionResult, ...] = ()  # where the scenario lists them
    error_kind: ErrorKind | None = None  # only when unscored


class PriorGrades(Record):
    """What a conversation that is graded again brings from the run that had it before."""

    telemetry: Telemetry = Telemetry()
    system: str | None = None  # see Outcome.system
    known_grade: bool | None = None  # the one that it was imported with
    ratings: dict[int, tuple[int, ...]] = Field(default={})  # people's scores by turn, under the judge's rubric
    scores: tuple[TurnScore, ...] = ()  # this and the verdict are the judge's, where it has been asked again
    verdict: Verdict | None = None


class StartingPoint(Record):
    """The turn of a stored conversation from which it is played again. The turns before it are kept as they were."""

    run_id: str
    conversation: str
    turn: int


class Outcome(Record):
    """One conversation's status, with all the grades that led to it."""

    conversation: str
    scenario: str
    repeat: int  # from 1
    arm: str | None = None
    tags: tuple[str, ...] = ()
    status: Status
    problems: tuple[str, ...] = ()  # why it failed or errored, a line each
    ending: Ending
    checks: tuple[CheckResult, ...] = ()
    scores: tuple[TurnScore, ...] = ()
    verdict: Verdict | None = None
    evaluations: Evaluations | None = None
    earlier: PriorGrades | None = None
    system: str | None = None  # an imported conversation's system prompt, where it is not the run's

    @property
    def unanswered(self) -> bool:
        """Whether a score is missing only because the provider gave no reply."""
        return any(score.unanswered for score in self.scores) or bool(self.evaluations and self.evaluations.unanswered)

    @property
    def resumable(self) -> bool:
        """Whether `resume` takes the conversation up again."""
        return self.status == "errored" or self.unanswered

    reused_from: str | None = None  # the id of the run that first played it, if this run did not
    played_from: StartingPoint | None = None  # then it is no trial of the whole scenario
    output: str = ""  # what the user's code printed after the last stored turn: in an errored turn, a check or teardown
    unanswered_turn: Turn | None = None  # what had been said in the turn that an error cut short; it is not graded


class OwnHistory(Record):
    """What an own agent gets back in later turns, where the turns alone do not tell."""

    returned: dict[int, list[Json]] = Field(default={})  # by turn, its messages as it wrote them, unless plain text
    used_state: bool = False  # the state itself may hold secrets, and is not archived


class Transcript(Record):
    """One conversation's turns, as an archive stores them."""

    conversation: str
    turns: tuple[Turn, ...]
    own: OwnHistory | None = None  # None in format 1, and unless an own agent played it in this run
