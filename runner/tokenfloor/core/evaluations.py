"""What evaluators found. Every score is from 0, the worst, to 1."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from tokenfloor.core.record import Record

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


def unscored(reason: str, by: Scorer, raw: str | None = None) -> Evaluation:
    return Evaluation(status="unscored", reason=reason, by=by, raw=raw)


def weighted_mean(weighted: Iterable[tuple[float, float | None]]) -> float | None:
    """Compute the mean of (weight, score) pairs, leaving out those with no score."""
    known = [(weight, score) for weight, score in weighted if weight and score is not None]
    if not known:
        return None
    # Rounded, so that scores which all sit on a threshold do not come out a hair under it.
    return round(sum(weight * score for weight, score in known) / sum(weight for weight, _ in known), 12)
