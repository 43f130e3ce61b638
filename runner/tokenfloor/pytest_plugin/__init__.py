"""The pytest plugin's options, and its choice of files to collect.

pytest loads this at every start, wherever tokenfloor is installed. So it imports nothing else of ours until it meets
a suite that was asked for.
"""

import re
import tempfile
from functools import cache
from glob import glob
from pathlib import Path
from typing import Any

import pytest

SHARED_FOLDER = "tokenfloor_shared_folder"  # its key among the inputs of xdist's workers
RUN_ID, RUN_COST = "tokenfloor_run", "tokenfloor_run_cost"  # properties of each test, which JUnit files hold
_SHARED = pytest.StashKey[str]()
_SCENARIOS_KEY = re.compile(rb"""(^|[{,]|\xef\xbb\xbf)[ \t]*["']?scenarios["']?[ \t]*:""", re.MULTILINE)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("tokenfloor_suites", "Patterns of the suite files to collect, from the rootdir.", type="args")
    add = parser.getgroup("tokenfloor", "playing tokenfloor's suites").addoption
    add(
        "--tokenfloor-config",
        metavar="FILE",
        type=Path,
        help="The config file. By default, the nearest tokenfloor.yaml.",
    )
    add("--tokenfloor-repeats", metavar="N", type=int, help="Play each scenario this many times.")
    add(
        "--tokenfloor-cassettes",
        metavar="MODE",
        help="How tool calls use cassettes: replay, record, record_missing or live.",
    )
    add(
        "--tokenfloor-max-cost",
        metavar="USD",
        type=float,
        help="A spend cap in US dollars, for all the suites together.",
    )
    add(
        "--tokenfloor-yes",
        action="store_true",
        help="Run a suite even if its planned cost is above the config's ask_above_usd.",
    )
    add("--tokenfloor-workers", metavar="N", type=int, default=2, help="How many worker processes a run starts.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "tokenfloor: a scenario or the gate of a tokenfloor suite, which calls models")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix not in (".yaml", ".yml"):
        return None
    config = parent.config
    listed = file_path in _matching(config.rootpath, tuple(config.getini("tokenfloor_suites")))
    if not (listed or parent.session.isinitpath(file_path)) or not _SCENARIOS_KEY.search(file_path.read_bytes()):
        return None  # such as a config beside the suites, or another plugin's file
    from tokenfloor.pytest_plugin.nodes import SuiteFile

    return SuiteFile.from_parent(parent, path=file_path)


@cache
def _matching(root: Path, patterns: tuple[str, ...]) -> set[Path]:
    return {root / name for pattern in patterns for name in glob(pattern, root_dir=root, recursive=True)}  # noqa: PTH207


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Give all of xdist's workers one folder, through which they agree on who plays a suite."""
    config: pytest.Config = node.config
    if _SHARED not in config.stash:
        folder = tempfile.TemporaryDirectory(prefix="tokenfloor-")
        config.stash[_SHARED] = folder.name
        config.add_cleanup(folder.cleanup)
    node.workerinput[SHARED_FOLDER] = config.stash[_SHARED]


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """Name each run that was played. The tests' reports tell, so this works under xdist too."""
    reports = (report for reports in terminalreporter.stats.values() for report in reports)
    noted = (dict(report.user_properties) for report in reports if "tokenfloor" in getattr(report, "keywords", ()))
    for run_id, cost in {each[RUN_ID]: each[RUN_COST] for each in noted if RUN_ID in each}.items():
        terminalreporter.write_line(f"Run {run_id} cost {cost}. For the full report: tokenfloor report {run_id}")
