"""A suite file as pytest collects it: a test for each scenario in each arm, and one for the gate."""

import os
from collections import defaultdict
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pytest

from tokenfloor.core.errors import TokenfloorError
from tokenfloor.pytest_plugin import RUN_COST, RUN_ID
from tokenfloor.pytest_plugin.playing import Player, Selection
from tokenfloor.pytest_plugin.results import GATE_LEFT_OUT, Case, Result, RunResults
from tokenfloor.reports.wording import dollars
from tokenfloor.spec.config import find_config, load_config
from tokenfloor.spec.suite import load_suite

_PLUGIN_NAME = "tokenfloor-runs"
_GATE = "(gate)"


class SuiteFile(pytest.File):
    def collect(self) -> Iterator["SuiteTest"]:
        here, named = self.config.invocation_params.dir, self.config.getoption("tokenfloor_config")
        try:
            self.config_path: Path = here / named if named else find_config(here)
            with patch.dict(os.environ):  # the secrets in .env are not for other tests
                self.suite = suite = load_suite(self.path, load_config(self.config_path))
        except TokenfloorError as error:
            raise self.CollectError(str(error)) from None
        if not self.config.pluginmanager.has_plugin(_PLUGIN_NAME):
            self.config.pluginmanager.register(_Runs(self.session), _PLUGIN_NAME)
        self.cases: list[Case] = []
        for scenario in suite.scenarios:
            for arm in suite.arm_names:
                name = f"{scenario.id}@{arm}" if arm else scenario.id
                test = SuiteTest.from_parent(self, name=name, case=(scenario.id, arm))
                self.cases.append((scenario.id, arm))
                test.extra_keyword_matches.update(scenario.tags)
                yield test
        if suite.gate:
            yield SuiteTest.from_parent(self, name=_GATE, case=None)


class SuiteTest(pytest.Item):
    """Reports a result of its suite's run, which is played before the first of the suite's tests."""

    parent: SuiteFile

    def __init__(self, *, case: Case | None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.case = case  # None for the gate
        self.result = Result("error", "The suite was not played, since another plugin ran this test in its own way.")
        self.add_marker("tokenfloor")

    def setup(self) -> None:
        if self.result.kind == "error":  # pytest calls a failure in setup an error
            pytest.fail(self.result.text, pytrace=False)

    def runtest(self) -> None:
        if self.result.kind != "passed":
            pytest.fail(self.result.text, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

    def take_result(self, run: RunResults | Result) -> None:
        if isinstance(run, Result):
            self.result = run
        else:
            self.result = run.of_case(self.case) if self.case else run.of_gate()
            cost = "an unknown amount" if run.summary.cost_usd is None else dollars(run.summary.cost_usd)
            self.user_properties += [(RUN_ID, run.summary.run_id), (RUN_COST, cost)]
        if self.result.kind == "skipped":
            self.add_marker(pytest.mark.skip(reason=self.result.text))
        elif self.result.kind == "tolerated":
            self.add_marker(pytest.mark.xfail(reason=f"the gate allows this: {self.result.text.splitlines()[0]}"))

    @property
    def is_marked_to_skip(self) -> bool:
        conditions = (condition for mark in self.iter_markers("skipif") for condition in mark.args)
        return bool(self.get_closest_marker("skip")) or any(condition is True for condition in conditions)


class _Runs:
    """Plays each suite when the first of its tests is due."""

    def __init__(self, session: pytest.Session) -> None:
        self._session, self._player = session, Player(session)
        self._runs: dict[Path, RunResults | Result] = {}
        self._selected: dict[Path, list[Case]] | None = None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)  # outside a test's time limit, and the capture of its output
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, None]:
        if isinstance(item, SuiteTest) and not item.is_marked_to_skip:
            if item.path not in self._runs:
                self._runs[item.path] = self._play(item.parent)
            item.take_result(self._runs[item.path])
        yield

    def _play(self, file: SuiteFile) -> RunResults | Result:
        if any(file.config.getoption(name, False) for name in ("setuponly", "setupplan")):
            return Result("skipped", "only setup was asked for")
        if self._selected is None:
            self._selected = defaultdict(list)
            for item in self._session.items:
                if isinstance(item, SuiteTest) and item.case and not item.is_marked_to_skip:
                    self._selected[item.path].append(item.case)
        if not (cases := self._selected[file.path] or (file.cases if self._asks_for_gate_alone(file) else [])):
            return GATE_LEFT_OUT
        return self._player.results_of(Selection(file.path, file.config_path, file.suite, frozenset(cases)))

    def _asks_for_gate_alone(self, file: SuiteFile) -> bool:
        """Whether the gate was named, or is all that failed last time. One that a filter left over is not paid for."""
        config, tests = file.config, (item for item in self._session.items if item.path == file.path)
        if any(test.name != _GATE for test in tests):
            return False
        again = any(config.getoption(name, False) for name in ("lf", "stepwise")) and not config.getoption("keyword")
        return again or any(argument.endswith(f"{file.path.name}::{_GATE}") for argument in config.args)
