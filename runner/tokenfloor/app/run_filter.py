"""Chooses among runs, for `runs` and `delete`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from typing import get_args

from tokenfloor.app.lookup import FoundRun
from tokenfloor.core.errors import InputError
from tokenfloor.core.summary import RunState
from tokenfloor.reports.tables import result_of
from tokenfloor.spec.problems import suggestion

STATES = (*get_args(RunState), "passed", "failed", "ungraded", "incomplete")
_UNITS = {"h": "hours", "d": "days", "w": "weeks"}


def parse_age(text: str | None, option: str) -> timedelta | None:
    """Read an age such as 12h, 30d or 8w. A bare number is refused, since its unit would be a guess."""
    if text is None:
        return None
    if not (found := re.fullmatch(r"([0-9]{1,6})([hdw])", text.strip())):
        raise InputError(f"{option} {text!r}: give a number of hours, days or weeks, such as 12h, 30d or 8w.")
    return timedelta(**{_UNITS[found[2]]: int(found[1])})


@dataclass(frozen=True)
class RunFilter:
    """What a run must be to be chosen. None rules nothing out, and `suite` and `label` may be patterns."""

    suite: str | None = None
    state: str | None = None
    label: str | None = None
    newer_than: timedelta | None = None
    older_than: timedelta | None = None

    def __post_init__(self) -> None:
        if self.state is not None and self.state not in STATES:
            raise InputError(f"--state {self.state!r} is not a state of a run{suggestion(self.state, STATES)}")

    def of(self, runs: Iterable[FoundRun]) -> list[FoundRun]:
        now = datetime.now(UTC)
        return [
            run
            for run in runs
            if matches(run.summary.suite, self.suite)
            and matches(run.summary.label or "", self.label)
            and self.state in (None, run.summary.state, result_of(run.summary))
            and (self.newer_than is None or now - run.summary.created_at <= self.newer_than)
            and (self.older_than is None or now - run.summary.created_at > self.older_than)
        ]


def matches(text: str, pattern: str | None) -> bool:
    return pattern is None or text == pattern or fnmatchcase(text, pattern)
