"""A suite's results over its runs. This is what `history --json` prints."""

from datetime import datetime
from typing import Literal

from tokenfloor.core.record import Record
from tokenfloor.core.summary import Dollars, RunState

FindingKind = Literal["newly_broken", "always_failing", "flaky", "not_exercised", "never_exercised"]
RunKind = Literal["whole", "partial", "unfinished", "rejudged"]


class ArmResult(Record):
    """One arm's results in a run. A suite with no arms has one, with no name."""

    arm: str | None
    passed: int
    failed: int
    errored: int
    pass_rate: float | None  # leaves out errored conversations


class PastRun(Record):
    run_id: str
    created_at: datetime
    label: str | None
    git_commit: str | None
    git_dirty: bool | None
    state: RunState
    kind: RunKind  # only a whole run's pass rate, cost and time are those of the suite
    model: str | None  # given with --model
    reused: int  # conversations
    arms: tuple[ArmResult, ...]
    cost_usd: Dollars | None
    wall_seconds: float


class Cell(Record):
    """One scenario's results in one run."""

    passed: int
    failed: int
    errored: int
    played: bool  # False if all were reused or only judged again, and so are not new evidence
    edited: bool = False  # the scenario differs from the last run that had it
    not_exercised: int  # checks that passed only because no conversation called their tool
    conversation: str  # the one to read first: a failure, if there is one


class Finding(Record):
    """Something about a scenario that needs a person's attention."""

    kind: FindingKind
    since: str  # the first run that shows it
    run_id: str  # the last run that shows it
    conversation: str  # in that run
    evidence: str


class ScenarioHistory(Record):
    """A row of the grid: one scenario in one arm, and with one `--model` if that was given."""

    scenario: str
    arm: str | None
    model: str | None
    findings: tuple[Finding, ...]
    cells: tuple[Cell | None, ...]  # for each run; None where it has no result

    @property
    def name(self) -> str:
        return self.scenario + (f"@{self.arm}" if self.arm else "") + (f" with {self.model}" if self.model else "")

    @property
    def has_trouble(self) -> bool:
        return bool(self.findings) or any(cell.failed or cell.errored for cell in self.cells if cell)


class DeletedRun(Record):
    """What is kept of a deleted run, so that the month's spend stays true."""

    suite: str
    project: str
    created_at: datetime
    cost_usd: Dollars | None


class Month(Record):
    """What the suite's runs have cost in this calendar month, in UTC, and what its cadence plans."""

    month: str  # such as 2026-03
    day: int
    days: int
    runs: int  # deleted ones too
    spent_usd: Dollars
    unpriced_runs: int  # their cost is unknown, and is not in `spent_usd`
    planned_runs: float | None  # None without `costs.cadence`
    planned_usd: Dollars | None  # for the whole month


class History(Record):
    suite: str
    runs: tuple[PastRun, ...]  # oldest first
    earlier_runs: int  # left out by the limit
    scenarios: tuple[ScenarioHistory, ...]  # those with findings first, and then those with a failure or an error
    month: Month
    other_suites: tuple[str, ...]
