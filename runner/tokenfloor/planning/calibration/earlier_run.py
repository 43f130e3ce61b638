"""The last run of a suite, found among the archives and read as far as a plan needs."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from pydantic_core import from_json

from tokenfloor.archive import HEAD_FILE, Archive, runs_folder
from tokenfloor.core.errors import InputError
from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.results import Outcome, Transcript
from tokenfloor.planning.calibration.facts import Calibration, calibrate
from tokenfloor.planning.calibration.roles import Played
from tokenfloor.spec.config import Config
from tokenfloor.spec.suite import Scenario, Suite
from tokenfloor.store.files import NewerFormat

MAX_TRIED = 20  # runs of the suite's name, newest first
SAMPLED_CALLS = 4_000
FEWEST_SAMPLED = 8  # conversations, in each arm
_OPENING_BYTES = 4_096  # of a head file, which hold the run's date and its suite's name
DAMAGE = (OSError, ValueError, LookupError, TypeError, ArithmeticError)  # what a file that was cut or edited leads to


def last_calibration(suite: Suite, config: Config) -> tuple[Calibration | None, list[str]]:
    """Also a notice for each newer run that could not be read."""
    notices: list[str] = []
    for folder in _runs_named(suite.name)[:MAX_TRIED]:
        try:
            archive = Archive(folder)
            if _is_same_suite(archive, suite) and (found := calibration_from(archive, config)):
                return found, notices
        except NewerFormat:
            notices.append(f"Run {folder.name} does not calibrate this plan: a later tokenfloor archived it.")
        except (InputError, *DAMAGE):
            notices.append(passed_over(folder.name))
    return None, notices


def passed_over(run_id: str) -> str:
    return f"Run {run_id} does not calibrate this plan: its archive is damaged."


def calibration_from(archive: Archive, config: Config) -> Calibration | None:
    """None when it played no conversation to its end on a model that the config still has."""
    if archive.summary.imported or archive.manifest.suite.recorded or not (played := sample_of(archive)):
        return None
    models = {name: model.name for name, model in archive.manifest.models.items()}
    found = calibrate(archive.manifest.suite, models, archive.summary, played, config)
    return found if any(arm.roles for arm in found.arms.values()) else None


def _runs_named(name: str) -> list[Path]:
    dated = []
    for head in runs_folder().glob(f"*/{HEAD_FILE}"):
        with suppress(*DAMAGE), head.open("rb") as file:
            manifest = from_json(file.read(_OPENING_BYTES), allow_partial=True)["manifest"]
            if manifest["suite"]["name"] == name:
                dated.append((str(manifest["created_at"]), head.parent))
    return [folder for _, folder in sorted(dated, reverse=True)]


def _is_same_suite(archive: Archive, suite: Suite) -> bool:
    """Two projects may give their suites one name, and one suite may be checked out in many folders."""
    if suite.folder.is_absolute() and archive.manifest.suite.folder == suite.folder:
        return True
    return any(_lines_of(archive.folder / "scenarios.jsonl", "id", {scenario.id for scenario in suite.scenarios}))


def sample_of(archive: Archive) -> list[Played]:
    """Whole conversations, spread evenly over the run and its arms."""
    folder, suite, summary = archive.folder, archive.manifest.suite, archive.summary
    arms = max(1, len(suite.arms))
    stride = max(1, min(summary.usage.calls // SAMPLED_CALLS, summary.conversations.done // (FEWEST_SAMPLED * arms)))
    with (folder / "outcomes.jsonl").open("rb") as lines:
        some = (line for n, line in enumerate(lines) if n // arms % stride == 0)  # a scenario's arms sit side by side
        outcomes = {o.conversation: o for o in map(Outcome.model_validate_json, some) if _is_whole(o)}
    ids = {outcome.scenario for outcome in outcomes.values()}
    scenarios = {s.id: s for s in map(Scenario.model_validate_json, _lines_of(folder / "scenarios.jsonl", "id", ids))}
    rows = defaultdict[str, list[LedgerRow]](list)
    for row in map(LedgerRow.model_validate_json, _lines_of(folder / "ledger.jsonl", "conversation", outcomes)):
        if row.status == "ok":
            rows[row.conversation].append(row)
    played, as_played = [], {arm: suite.arm(arm) for arm in {outcome.arm for outcome in outcomes.values()}}
    for line in _lines_of(folder / "transcripts.jsonl", "conversation", outcomes):
        transcript = Transcript.model_validate_json(line)
        name, outcome = transcript.conversation, outcomes[transcript.conversation]
        played.append(
            Played(as_played[outcome.arm], scenarios[outcome.scenario], outcome, transcript.turns, rows[name])
        )
    return played


def _is_whole(outcome: Outcome) -> bool:
    """An agent that crashed is cheap, and the next run is likely to be of one that has been mended."""
    return outcome.status != "errored" and outcome.ending.by != "agent_failure"


def _lines_of(path: Path, field: str, wanted: Collection[str]) -> Iterator[bytes]:
    """A large run has millions of lines, and parsing each would take longer than the plan."""
    value = re.compile(rb'"%s": ?("[^"\\]*(?:\\.[^"\\]*)*")' % field.encode())
    written = {json.dumps(name, ensure_ascii=escaped).encode() for name in wanted for escaped in (False, True)}
    with path.open("rb") as lines:
        for line in lines:
            if not (found := value.search(line)):
                raise ValueError(f"{path} has a line with no {field}")
            if found[1] in written:
                yield line
