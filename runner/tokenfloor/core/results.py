"""How a conversation was graded."""

from typing import Literal, get_args

from pydantic import Field

from tokenfloor.core.evaluations import Evaluations
from tokenfloor.core.record import Record
from tokenfloor.core.telemetry import Telemetry
from tokenfloor.core.transcript import Ending, Turn

Status = Literal["passed", "failed", "errored", "ungraded"]  # only an imported conversation can be ungraded
STATUSES: tuple[Status, ...] = get_args(Status)


class Breach(Record):
    """One way in which a conversation broke a check."""

    turn: int | None  # None when it is about the conversation as a whole
    message: str  # reads alone: "turn 9: book_flight price 610 is above 600"


class CheckResult(Record):
    """What one check found. It held if it has no breach and is not undecided."""

    check: str  # the check in words
    exercised: bool = True  # False when the tool that it constrains was never called
    breaches: tuple[Breach, ...] = ()
    undecided: str | None = None  # why it could not be decided; the conversation has errored, unless it has failed


class TurnScore(Record):
    """The judge's score for one turn."""

    turn: int
    score: int | None  # 1 to 5; None is unscored
    reason: str = ""
    raw: str | None = None  # the judge's reply, kept when it could not be read
    by: Literal["judge", "screen"] = "judge"
    screened: int | None = None  # the screening model's score
    sampled: bool = False  # it went to the judge whatever that score was


class Verdict(Record):
    """Whether the judge passed the conversation as a whole."""

    passed: bool | None  # None is unscored
    reason: str = ""
    raw: str | None = None
    user_kept_to_goal: bool | None = None  # None when the judge did not say, or no user was simulated
    recorded: bool = False  # it came with an imported conversation, and is no judge's


class Earlier(Record):
    """What a conversation that is graded again brings from the run that had it before."""

    telemetry: Telemetry = Telemetry()
    known_grade: bool | None = None  # the one that it was imported with
    ratings: dict[int, tuple[int, ...]] = Field(default={})  # people's scores by turn, under the judge's rubric
    scores: tuple[TurnScore, ...] = ()  # this and the verdict are the judge's, where it has been asked again
    verdict: Verdict | None = None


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
    earlier: Earlier | None = None


class Transcript(Record):
    """One conversation's turns, as an archive stores them."""

    conversation: str
    turns: tuple[Turn, ...]
