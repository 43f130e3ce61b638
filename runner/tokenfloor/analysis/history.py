"""Finds what has happened to each scenario over a suite's runs: broken, always failing, flaky or not exercised.

It works on trials. A trial is what one run's newly played, graded conversations showed of one scenario in one arm.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise, takewhile
from typing import TypeVar

from tokenfloor.core.history import Finding, FindingKind

T = TypeVar("T")

UNLIKELY = 0.002  # a streak with a lower chance than this, at the rate before it, is a change and not luck
UNLIKELY_AFTER_A_CHANGE = 0.1
MAX_RARE_CHANGES = 3
MIN_STREAK = 3  # conversations
BRIEF_RUNS = 2  # a result that lasts no longer than this, and then goes back, is a brief flip
MANY_FLIPS = 5  # more than two breaks and their fixes make


@dataclass(frozen=True, slots=True)
class Trial:
    """One scenario's results in one run and arm. At least one conversation passed or failed."""

    run_id: str
    conversation: str  # the one to read first
    passed: int
    failed: int
    scenario_digest: str
    setup_digest: str | None  # of all else that shapes a result; None where that cannot be seen, as in a service
    exercised: frozenset[str] = frozenset()  # the checks that any conversation exercised
    idle: frozenset[str] = frozenset()  # the others, if a conversation passed: a failure may have stopped short of them


def findings_of(trials: Sequence[Trial], exercised_in_suite: Container[str] = ()) -> list[Finding]:
    """Return what one scenario's trials show. They are given oldest first.

    `exercised_in_suite` has the checks that any scenario exercised. A shared check need not apply to every scenario.
    """
    if not trials:
        return []
    as_it_is_now = _last(trials, lambda trial: trial.scenario_digest == trials[-1].scenario_digest)
    found = _flaky(as_it_is_now) or _failing(trials)
    return [*filter(None, [found]), *_not_exercised(trials, exercised_in_suite)]


def _failing(trials: Sequence[Trial]) -> Finding | None:
    failing = _last(trials, lambda trial: not trial.passed)
    if not failing or len(trials) == 1:
        return None
    first = failing[0]
    if len(failing) == len(trials):
        evidence = f"failed in all {len(trials)} runs that graded it"
        return _finding("always_failing", failing, evidence)
    before = trials[-len(failing) - 1]
    edited = ", when the scenario was edited" if before.scenario_digest != first.scenario_digest else ""
    evidence = f"has failed since {first.run_id}{edited}; it last passed in {before.run_id}"
    return _finding("newly_broken", failing, evidence)


def _flaky(trials: Sequence[Trial]) -> Finding | None:
    """A scenario is flaky if its repeats disagree or its result keeps flipping, unless it has since settled."""
    if not (any(trial.passed and trial.failed for trial in trials) or _flips(trials)) or _has_settled(trials):
        return None
    failing = [trial for trial in trials if trial.failed]
    failed, total = sum(trial.failed for trial in trials), sum(trial.passed + trial.failed for trial in trials)
    evidence = f"failed in {len(failing)} of {len(trials)} runs" if len(trials) > 1 else "its repeats disagreed"
    if total > len(trials):
        evidence += f" ({failed:,} of {total:,} conversations failed)"
    return _finding("flaky", failing, evidence)


def _flips(trials: Sequence[Trial]) -> bool:
    """Whether the result flipped more often than changes to the agent explain.

    One brief flip is enough if it went back with nothing changed. Otherwise it may be a break and its fix, so it takes
    two, or many longer ones. A change of setup that flips the result again, as between two branches, counts once.
    """
    stretches = [list(group) for _, group in groupby(trials, lambda trial: bool(trial.passed))]
    causes: set[object] = set()
    brief = 0
    for place, (stretch, following) in enumerate(pairwise(stretches)):
        before, after = stretch[-1].setup_digest, following[0].setup_digest
        causes.add(place if before == after else (before, after))
        if place and len(stretch) <= BRIEF_RUNS:
            if before is not None and before == after:
                return True
            brief += 1
    return len(causes) >= MANY_FLIPS or (brief >= 2 and len(causes) >= 3)


def _has_settled(trials: Sequence[Trial]) -> bool:
    """Whether the last trials agree for longer than luck explains, as when a flaky scenario is fixed or breaks.

    If the setup seldom changes, a streak since its last change is less likely to be luck, and need not be as long.
    """
    counts = [(t.failed, t.passed) if trials[-1].failed else (t.passed, t.failed) for t in trials]
    start = len(counts) - len(_last(counts, lambda count: not count[1]))
    rate = _rate(sum(alike for alike, _ in counts[:start]), sum(map(sum, counts[:start])))
    changes = [n for n in range(1, len(trials)) if trials[n].setup_digest != trials[n - 1].setup_digest]
    streaks = [(start, UNLIKELY)]
    if changes and changes[-1] >= start and len(changes) <= MAX_RARE_CHANGES:
        streaks.append((changes[-1], UNLIKELY_AFTER_A_CHANGE))
    lengths = ((sum(alike for alike, _ in counts[first:]), unlikely) for first, unlikely in streaks)
    return any(length >= MIN_STREAK and rate**length < unlikely for length, unlikely in lengths)


def _not_exercised(trials: Sequence[Trial], exercised_in_suite: Container[str]) -> Iterator[Finding]:
    """Find checks that pass only because nothing reaches them, whether or not they were once exercised."""
    for check in sorted(trials[-1].idle):
        seen = [trial for trial in trials if check in trial.exercised or check in trial.idle]
        streak = _last(seen, lambda trial: check in trial.idle)  # noqa: B023 (it is called at once)
        before = seen[: -len(streak)]
        idle_before = sum(check in trial.idle for trial in before)
        if before and (not idle_before or _rate(idle_before, len(before)) ** len(streak) < UNLIKELY):
            evidence = f"{check}: last exercised in {before[-1].run_id}"
            yield _finding("not_exercised", streak, evidence)
        elif not before and len(streak) > 1 and check not in exercised_in_suite:
            yield _finding("never_exercised", streak, f"{check}: its tool was called in none of {len(streak)} runs")


def _finding(kind: FindingKind, shown_by: Sequence[Trial], evidence: str) -> Finding:
    first, last = shown_by[0], shown_by[-1]
    return Finding(kind=kind, since=first.run_id, run_id=last.run_id, conversation=last.conversation, evidence=evidence)


def _rate(alike: int, of: int) -> float:
    """The chance of one more result like these, by Laplace's rule, which never says 0 or 1."""
    return (alike + 1) / (of + 2)


def _last(items: Sequence[T], holds: Callable[[T], bool]) -> list[T]:
    """Return the longest end of a sequence for which a condition holds."""
    return list(takewhile(holds, reversed(items)))[::-1]
