"""Corrects a pass rate for the judge's mistakes, from people's verdicts on a random sample of the conversations.

It is prediction-powered inference. With a judge that says only pass or fail, its best-weighted form is this: the
share of the judge's passes that people pass, and of its fails, each weighted by how much of the run it is.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import zip_longest
from random import Random
from statistics import NormalDist, fmean
from typing import Any

import numpy as np

from tokenfloor.analysis.agreement import JudgeIdentity, calibration_path, conversation_id, judges_of
from tokenfloor.analysis.data import RunData
from tokenfloor.analysis.intervals import TAIL, Estimate, Values
from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Record
from tokenfloor.core.results import Outcome
from tokenfloor.grading.headline import passed, scenario_means
from tokenfloor.store.files import read_versioned, replacing

FORMAT_VERSION = 1
MIN_RATED = 10
_FAIR_SAMPLE_Z = 3.5
_Z = -NormalDist().inv_cdf(TAIL)


class RatedVerdict(Record):
    """One conversation, as the judge and people saw it."""

    scenario: str
    arm: str | None
    judge: bool
    people: float  # the share of its raters who passed it
    weight: float  # the part of its scenario's conversations that the judge's verdict decided


class RatedRun(Record):
    at: datetime
    run_id: str
    token: str
    suite: str
    verdicts: dict[str, RatedVerdict]  # by the id in the sheet


class CorrectedRate(Record):
    """The pass rate that people would have given one arm."""

    arm: str | None
    pass_rate: Estimate | None  # None with too few ratings
    judges_rate: float
    rated: int
    overruled_passes: float  # of those rated; a conversation on which raters differ counts in part
    overruled_fails: float
    rated_at: datetime
    rated_run: str
    borrowed: bool  # the ratings are of another run or arm, on which the judge may have erred otherwise


def decided_by_judge(outcome: Outcome) -> bool:
    """Whether the conversation's status is the judge's verdict, and would have been the other one with the other."""
    verdict, checks = outcome.verdict, outcome.checks
    if not verdict or verdict.recorded or passed(outcome) is None or verdict.passed is None:
        return False
    too_low = outcome.evaluations is not None and outcome.evaluations.passed is False
    return not too_low and not any(check.breaches or check.undecided for check in checks)


def judged_conversations(run: RunData, arm: str | None = None) -> tuple[JudgeIdentity, dict[str, Outcome]]:
    """The judge, and the conversations that it decided, by their ids in a sheet."""
    instrument, arms = judges_of(run, arm)
    decided = {o.conversation: o for o in run.outcomes if o.arm in arms and decided_by_judge(o)}
    found = {
        conversation_id(instrument.rubric, each.conversation, each.turns): decided[each.conversation]
        for each in run.transcripts()
        if each.conversation in decided
    }
    return instrument, dict(sorted(found.items()))


def sample_conversations(judged: Mapping[str, Outcome], size: int, seed: int) -> list[str]:
    """Picks conversations at random, whatever their verdicts, from as many scenarios and arms as it can."""
    random, groups = Random(seed), defaultdict(list)
    for name, outcome in judged.items():
        groups[outcome.scenario, outcome.arm].append(name)
    shuffled = [random.sample(names, len(names)) for names in random.sample(list(groups.values()), len(groups))]
    chosen = [name for one_of_each in zip_longest(*shuffled) for name in one_of_each if name][:size]
    random.shuffle(chosen)
    return chosen


def rated_run(
    run: RunData, judged: Mapping[str, Outcome], ratings: Mapping[str, Mapping[str, int]], at: datetime
) -> RatedRun:
    """`ratings` are 1 for a pass and 0 for a fail, by a conversation's id and then by rater."""
    graded = Counter((o.scenario, o.arm) for o in run.outcomes if passed(o) is not None)
    decided = Counter((o.scenario, o.arm) for o in judged.values())
    verdicts = {
        name: RatedVerdict(
            scenario=o.scenario,
            arm=o.arm,
            judge=o.status == "passed",
            people=fmean(ratings[name].values()),
            weight=decided[o.scenario, o.arm] / graded[o.scenario, o.arm],
        )
        for name, o in judged.items()
        if name in ratings
    }
    manifest = run.manifest
    return RatedRun(at=at, run_id=manifest.run_id, token=manifest.token, suite=manifest.suite.name, verdicts=verdicts)


def corrected_rate(run: RunData, arm: str | None, rated_runs: Sequence[RatedRun]) -> CorrectedRate | None:
    """Corrects by this run's own ratings, or else by the latest of its suite. None if there are none."""
    outcomes = [outcome for outcome in run.outcomes if outcome.arm == arm and passed(outcome) is not None]
    usable = [each for each in rated_runs if each.suite == run.manifest.suite.name]
    if not usable or not any(map(decided_by_judge, outcomes)):
        return None
    source = max(usable, key=lambda each: (each.token == run.manifest.token, each.at))
    of_arm = [each for each in source.verdicts.values() if each.arm == arm]
    rated, borrowed = of_arm or list(source.verdicts.values()), source.token != run.manifest.token or not of_arm

    def share_with(status: str) -> float:
        marks = ((o.scenario, float(o.status == status and decided_by_judge(o))) for o in outcomes)
        return fmean(scenario_means(marks).values())

    rates = scenario_means((outcome.scenario, passed(outcome)) for outcome in outcomes)
    estimate = None
    if len(rated) >= min(MIN_RATED, sum(map(decided_by_judge, outcomes))):
        shares = np.array([share_with("failed"), share_with("passed")])
        unjudged = max(0, fmean(rates.values()) - shares[1])
        figures = prediction_powered(shares, *_by_verdict(rated), len(rates), borrowed, unjudged)
        value, low, high = map(float, figures)
        estimate = Estimate(value=value, low=low, high=high, scenarios=len(rates))
    return CorrectedRate(
        arm=arm,
        pass_rate=estimate,
        judges_rate=fmean(rates.values()),
        rated=len(rated),
        overruled_passes=sum(1 - each.people for each in rated if each.judge),
        overruled_fails=sum(each.people for each in rated if not each.judge),
        rated_at=source.at,
        rated_run=source.run_id,
        borrowed=borrowed,
    )


def _by_verdict(rated: Sequence[RatedVerdict]) -> tuple[Values, Values]:
    """How many of the judge's fails and passes were rated, and how many people passed. A scenario counts once."""
    each_scenario = Counter(each.scenario for each in rated)
    weights = np.array([each.weight / each_scenario[each.scenario] for each in rated])
    totals = np.array([each.weight for each in rated]) * weights  # sums to the scenarios' squared weights
    weights *= weights.sum() / totals.sum()  # Kish's effective size
    judge, people = np.array([int(each.judge) for each in rated]), np.array([each.people for each in rated])
    return np.bincount(judge, weights, 2).astype(float), np.bincount(judge, weights * people, 2).astype(float)


def prediction_powered(
    shares: Values, rated: Values, passes: Values, scenarios: Any, borrowed: bool = False, unjudged: float = 0
) -> tuple[Values, Values, Values]:
    """The corrected rate and its 95% interval. The last axis of each array is the judge's fails, then its passes.

    `shares` are their parts of the run, `rated` how many of each people saw, and `passes` how many of those they
    passed. `unjudged` is the part of the run that passed without the judge. The interval is Wilson's, for as many
    ratings as would be this precise alone.
    """
    labels = rated.sum(-1)
    # Where none of the judge's fails, or of its passes, was rated, its verdicts stand.
    value = unjudged + (shares * np.where(rated > 0, passes / np.maximum(rated, 1e-9), np.arange(2))).sum(-1)
    smoothed = (passes + 1) / (rated + 2)  # a judge that has not erred yet still may
    centre, within = unjudged + (shares * smoothed).sum(-1), shares * smoothed * (1 - smoothed)
    spread = centre * (1 - centre)
    # Ratings of the run itself are of its own scenarios, whose chance they already hold.
    between = spread if borrowed else spread - within.sum(-1)
    size = spread / ((shares * within / np.maximum(rated, 0.5)).sum(-1) + between / scenarios)
    if not borrowed:
        # Ratings are worth their number only if they are a fair sample of the judge's fails and passes.
        part = shares[..., 1] / shares.sum(-1)
        is_fair = np.abs(rated[..., 1] - labels * part) <= _FAIR_SAMPLE_Z * np.sqrt(labels * part * (1 - part)) + 0.5
        size = np.clip(size, np.minimum(labels, scenarios) * is_fair, scenarios)
    middle = (value + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
    margin = _Z * np.sqrt(np.abs(value * (1 - value)) / size + (_Z / (2 * size)) ** 2) / (1 + _Z**2 / size)
    unrated = shares * (rated == 0)  # any of these verdicts may be wrong
    low, high = (
        np.minimum(middle - margin, value - unrated[..., 1]),
        np.maximum(middle + margin, value + unrated[..., 0]),
    )
    return value, np.clip(low, 0, value), np.clip(high, value, 1)


class _StoredVerdicts(Record):
    format_version: int
    runs: tuple[RatedRun, ...]


def rated_runs(instrument: JudgeIdentity) -> tuple[RatedRun, ...]:
    """Every run of this judge whose verdicts people have rated."""
    path = calibration_path(instrument, "-verdicts")
    try:
        return _StoredVerdicts.model_validate(read_versioned(path, FORMAT_VERSION)).runs
    except FileNotFoundError:
        return ()
    except (OSError, ValueError):
        raise InputError(f"{path} cannot be read as rated verdicts; remove it, and read the sheets again") from None


def save_rated_run(instrument: JudgeIdentity, new: RatedRun) -> None:
    """Adds to what is stored. A conversation that was rated before takes its new rating."""
    runs = {each.token: each for each in rated_runs(instrument)}
    earlier = runs[new.token].verdicts if new.token in runs else {}
    runs[new.token] = new.model_copy(update={"verdicts": earlier | new.verdicts})
    path = calibration_path(instrument, "-verdicts")
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    stored = _StoredVerdicts(format_version=FORMAT_VERSION, runs=tuple(runs.values()))
    with replacing(path) as file:
        print(stored.model_dump_json(indent=2), file=file)
