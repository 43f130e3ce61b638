"""Plays the selected tests of a suite as one run, once in a pytest session however many processes that has."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch

import pytest
from pydantic import BaseModel, Field, ValidationError

from tokenfloor.app.run import Interrupts, chosen_suite, run_suite
from tokenfloor.archive import Archive, folder_of
from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.core.summary import Summary
from tokenfloor.pytest_plugin import SHARED_FOLDER
from tokenfloor.pytest_plugin.results import Case, Result, RunResults
from tokenfloor.reports.progress import progress_line
from tokenfloor.reports.wording import one_line
from tokenfloor.runs.consent import ConsentNeeded
from tokenfloor.runs.options import Choice, RunOptions
from tokenfloor.spec.suite import Suite

UPDATES_PER_LINE = 20


@dataclass(frozen=True)
class Selection:
    """The tests of one suite that pytest is to run."""

    path: Path
    config_path: Path
    suite: Suite
    cases: frozenset[Case]

    @property
    def scenarios(self) -> list[str]:
        return sorted({scenario for scenario, _ in self.cases})

    @property
    def arms(self) -> list[str]:
        return sorted({arm for _, arm in self.cases if arm})

    @property
    def is_whole(self) -> bool:
        return len(self.cases) == len(self.suite.scenarios) * max(1, len(self.suite.arms))

    @property
    def any_failure_counts(self) -> bool:
        """Whether each conversation that fails or errors is sure to make a selected test do so."""
        gate = self.suite.gate
        tolerant = self.is_whole and gate and (gate.pass_rate is not None or gate.must_pass or gate.max_errored)
        return not tolerant and len(self.cases) == len(self.scenarios) * max(1, len(self.arms))


class _Played(BaseModel):
    """How one suite's run ended."""

    run_id: str = ""
    error: str = ""  # why it has no archive
    cut_short: bool = False


class _Session(BaseModel):
    """What has been played in this pytest session."""

    suites: dict[Path, _Played] = Field(default={})
    spent_usd: Decimal = Decimal(0)
    interrupted: str = ""  # what to tell the user, after a Ctrl-C


class Player:
    """Plays each suite once in a pytest session, and keeps their total cost under the spend cap."""

    def __init__(self, session: pytest.Session) -> None:
        self._pytest, self._option, self._session = session, session.config.option, _Session()
        folder = getattr(session.config, "workerinput", {}).get(SHARED_FOLDER)
        self._shared = Path(folder, "session.json") if folder else None

    def results_of(self, selection: Selection) -> RunResults | Result:
        """Play the suite, unless another process has. A Result is the error of a run that left no archive."""
        with self._locked():
            if selection.path not in self._session.suites and not self._session.interrupted:
                self._session.suites[selection.path] = played = _Played()
                try:
                    with patch.dict(os.environ):  # the secrets in .env are not for other tests
                        self._play(selection, played)
                except ConsentNeeded as needed:
                    played.error = (
                        f"{needed.situation}\nTo go ahead, give --tokenfloor-yes or --tokenfloor-max-cost USD."
                    )
                except TokenfloorError as error:
                    played.error = str(error)
        if self._session.interrupted:
            pytest.exit(self._session.interrupted, pytest.ExitCode.INTERRUPTED)
        played = self._session.suites[selection.path]
        if played.error:
            return Result("error", played.error)
        return RunResults(Archive(folder_of(played.run_id)), selection.is_whole, played.cut_short)

    def _play(self, selection: Selection, played: _Played) -> None:
        option, options = self._option, self._run_options()
        choice = Choice(
            only=selection.scenarios,
            arms=selection.arms,
            repeats=option.tokenfloor_repeats,
            cassettes=option.tokenfloor_cassettes,
        )
        suite, config, played.run_id = chosen_suite(selection.path, selection.config_path, None, choice)
        resume = f"`tokenfloor resume {played.run_id}` finishes the run."
        # If this process dies, the next must not play the suite again, nor spend what this one may have.
        played.error, spent = f"The process that played the suite died. {resume}", self._session.spent_usd
        self._session.spent_usd += Decimal(str(options.max_cost_usd or 0))
        self._save()
        self._session.spent_usd = spent

        tests_left = max(1, option.maxfail - self._pytest.testsfailed) if option.maxfail else 0
        enough = (tests_left - 1) * suite.repeats + 1 if tests_left and selection.any_failure_counts else None
        watcher = _Progress(self._pytest.config, enough)
        summary = run_suite(
            suite, config, played.run_id, option.tokenfloor_workers, options, watcher, interrupts=watcher.interrupts
        )
        played.error, played.cut_short = "", watcher.has_interrupted
        self._session.spent_usd += summary.cost_usd or 0
        for notice in summary.notices:
            watcher.say(notice)
        if summary.state == "interrupted" and not played.cut_short:
            self._session.interrupted = f"Interrupted. {resume}"

    def _run_options(self) -> RunOptions:
        cap, yes = self._option.tokenfloor_max_cost, self._option.tokenfloor_yes
        if self._option.tokenfloor_workers < 1:
            raise InputError("--tokenfloor-workers must be 1 or more.")
        try:
            options = RunOptions(max_cost_usd=cap, yes=yes)
        except ValidationError as invalid:
            raise InputError(f"--tokenfloor-max-cost: {invalid.errors()[0]['msg']}.") from None
        if cap is None:
            return options
        if (left := float(Decimal(str(cap)) - self._session.spent_usd)) <= 0:
            raise InputError("Not played, since the suites before it have used up --tokenfloor-max-cost.")
        return RunOptions(max_cost_usd=left, yes=yes)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Under xdist, keep the other workers waiting, and share the session's record with them."""
        if self._shared is None:
            yield
            return
        with self._shared.open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            self._session = _Session.model_validate_json(file.read() or "{}")
            yield
            self._save()

    def _save(self) -> None:
        if self._shared:
            self._shared.write_text(self._session.model_dump_json(ensure_ascii=True))


class _Progress:
    """Shows a run's progress in pytest's output, and stops the run once `enough` conversations have gone wrong."""

    interval_seconds = 0.25

    def __init__(self, config: pytest.Config, enough: int | None) -> None:
        self._terminal = config.pluginmanager.get_plugin("terminalreporter")
        self._enough, self._updates = enough, 0
        self.interrupts, self.has_interrupted = Interrupts(0), False

    def show(self, summary: Summary) -> None:
        self._updates += 1
        if self._updates % UPDATES_PER_LINE == 0:
            self.say(progress_line(summary))
        wrong = summary.conversations.failed + summary.conversations.errored
        if self._enough and wrong >= self._enough and not self.has_interrupted:
            self.has_interrupted = True
            self.interrupts.release()

    def say(self, text: str) -> None:
        if self._terminal:
            self._terminal.write_line(one_line(text, 1000))
