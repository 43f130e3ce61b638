"""Plans a suite, calibrated by its last run, which is found among the archives and read only as far as needed."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import TypeVar

from pydantic_core import from_json

from tokenfloor.archive import HEAD_FILE, Archive, archive_folders
from tokenfloor.core.errors import InputError
from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.plan import Plan
from tokenfloor.core.results import Outcome, Transcript
from tokenfloor.core.usage import ROLES, Role
from tokenfloor.planning.calibration import Calibration, calibrate
from tokenfloor.planning.pricing import price
from tokenfloor.planning.probe import margin_of_error, probe_result
from tokenfloor.planning.profile import profile_workload
from tokenfloor.planning.role_calibration import PlayedConversation
from tokenfloor.planning.suite.workload import suite_workload
from tokenfloor.planning.workload import LIMIT_FIELDS, Workload
from tokenfloor.spec.config import Config
from tokenfloor.spec.policy import prompted_roles
from tokenfloor.spec.profile_file import LoadedProfile
from tokenfloor.spec.suite import Scenario, Suite
from tokenfloor.store.files import NewerFormat
from tokenfloor.vendors import vendor_of

T = TypeVar("T")

MAX_TRIED = 20  # runs of the suite's name, newest first
SAMPLED_CALLS = 4_000
MIN_SAMPLED = 8  # conversations, in each arm
_OPENING_BYTES = 4_096  # of a head file, which hold the run's date and its suite's name
ARCHIVE_ERRORS = (OSError, ValueError, LookupError, TypeError, ArithmeticError)  # from a file that was cut or edited


def calibrated(suite: Suite, config: Config, make: Callable[[Calibration | None], T]) -> tuple[T, list[str]]:
    """Calls `make` with the suite's last readable run. Also returns a notice for each run that was skipped."""
    past, notices = last_calibration(suite, config)
    try:
        return make(past), notices
    except ARCHIVE_ERRORS:  # an archive can be well formed, and hold figures that no run could give
        if past is None:
            raise
        return make(None), [*notices, damaged_run_notice(past.run_id)]


def workload_of(suite: Suite, config: Config, overrides: Sequence[str] = ()) -> Workload:
    """Return a suite's workload, calibrated by its last run."""

    def make(past: Calibration | None) -> Workload:
        workload = suite_workload(suite, config, past, overrides)
        if not (past and past.archive.manifest.probe):
            return workload
        as_measured = not workload.guessed and all(
            each.name == "scenarios" or each.name.endswith(LIMIT_FIELDS)
            for each in workload.assumptions
            if each.source == "override"
        )
        margin = margin_of_error(past, suite, config) if as_measured else None
        return replace(workload, probe=probe_result(past.archive, past.played, margin))

    workload, notices = calibrated(suite, config, make)
    if suite.profile:
        notices.append(f"A run stores the plan of the profile {suite.profile.name!r}, not this plan.")
    return replace(workload, notices=(*notices, *workload.notices), flex_factors=_flex_factors(suite, config))


def _flex_factors(suite: Suite, config: Config) -> tuple[tuple[Role, str, Decimal], ...]:
    """What `flex: true` would do to each price, for the built-in roles that do not choose a tier yet."""
    if any("service_tier" in speaker.params for speaker in prompted_roles(suite)):
        return ()
    roles = [role for role in ROLES if role != "agent" or not any(arm.agent.is_own for arm in suite.played())]
    found: list[tuple[Role, str, Decimal]] = []
    for name in suite.all_model_names():
        model = config.models[name]
        factors = [vendor_of(config.keys[key]).flex_factor for key in model.keys]
        if all(factors) and not model.flex:
            found += [(role, name, max(filter(None, factors))) for role in roles]
    return tuple(found)


def plan_to_freeze(suite: Suite, config: Config) -> Plan | None:
    """The plan that is stored with a run, without levers. A key's probe has no scenarios, and so no plan."""
    if suite.profile:
        size = {"scenarios": len(suite.scenarios), "repeats": suite.repeats, "arms": max(1, len(suite.arms))}
        return price(profile_workload(LoadedProfile(suite.profile.model_copy(update=size), frozenset(size))))
    return price(workload_of(suite, config)) if suite.scenarios else None


def last_calibration(suite: Suite, config: Config) -> tuple[Calibration | None, list[str]]:
    """The calibration from the suite's last usable run, and a notice for each newer, unreadable one."""
    notices: list[str] = []
    for folder in _runs_named(suite.name)[:MAX_TRIED]:
        try:
            archive = Archive(folder)
            if _is_same_suite(archive, suite) and (found := calibration_from(archive, config)):
                return found, [*notices, *_if_unfinished(found)]
        except NewerFormat:
            notices.append(
                f"Run {folder.name} is not used for this plan, because a newer version of tokenfloor archived it."
            )
        except (InputError, *ARCHIVE_ERRORS):
            notices.append(damaged_run_notice(folder.name))
    return None, notices


def _if_unfinished(past: Calibration) -> Iterator[str]:
    """Warn of a run whose finished conversations are no fair sample. The costly ones are the likeliest to be cut."""
    manifest, summary = past.archive.manifest, past.archive.summary
    if summary.state == "capped" or (manifest.probe and len(past.played) < manifest.conversations):
        finished = len(past.played) if manifest.probe else summary.conversations.passed + summary.conversations.failed
        yield (
            f"This plan may be too low. It is based on run {past.run_id}, which finished only {finished:,} of its "
            f"{manifest.conversations:,} conversations, and those may be the cheaper ones."
        )


def damaged_run_notice(run_id: str) -> str:
    return f"Run {run_id} is not used for this plan, because its archive is damaged."


def calibration_from(archive: Archive, config: Config) -> Calibration | None:
    """Calibrates from a run. None if it finished no conversation on a model that the config still has."""
    if archive.summary.imported or archive.manifest.suite.recorded or not (played := sample_of(archive)):
        return None
    found = calibrate(archive, played, config)
    return found if any(arm.roles for arm in found.arms.values()) else None


def _runs_named(name: str) -> list[Path]:
    dated = []
    for folder in archive_folders():
        with suppress(*ARCHIVE_ERRORS), (folder / HEAD_FILE).open("rb") as file:
            manifest = from_json(file.read(_OPENING_BYTES), allow_partial=True)["manifest"]
            if manifest["suite"]["name"] == name:
                dated.append((str(manifest["created_at"]), folder))
    return [folder for _, folder in sorted(dated, reverse=True)]


def _is_same_suite(archive: Archive, suite: Suite) -> bool:
    """Whether a run shares the suite's folder or a scenario id. Two projects may use one suite name."""
    if suite.folder.is_absolute() and archive.manifest.suite.folder == suite.folder:
        return True
    return any(_lines_of(archive.folder / "scenarios.jsonl", "id", {scenario.id for scenario in suite.scenarios}))


def sample_of(archive: Archive) -> list[PlayedConversation]:
    """Reads a sample of whole conversations, spread evenly over the run and its arms."""
    folder, suite, summary = archive.folder, archive.manifest.suite, archive.summary
    arms = max(1, len(suite.arms))
    stride = max(1, min(summary.usage.calls // SAMPLED_CALLS, summary.conversations.done // (MIN_SAMPLED * arms)))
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
            PlayedConversation(
                as_played[outcome.arm], scenarios[outcome.scenario], outcome, transcript.turns, rows[name]
            )
        )
    return played


def _is_whole(outcome: Outcome) -> bool:
    """Whether a conversation ran to its end in this run. Any other would make the next plan too cheap."""
    played_here = not (outcome.reused_from or outcome.played_from)
    return played_here and outcome.status != "errored" and outcome.ending.by != "agent_failure"


def _lines_of(path: Path, field: str, wanted: Collection[str]) -> Iterator[bytes]:
    """Yields the lines whose `field` is wanted, unparsed, since a large run has millions of them."""
    value = re.compile(rb'"%s": ?("[^"\\]*(?:\\.[^"\\]*)*")' % field.encode())
    written = {json.dumps(name, ensure_ascii=escaped).encode() for name in wanted for escaped in (False, True)}
    with path.open("rb") as lines:
        for line in lines:
            if not (found := value.search(line)):
                raise ValueError(f"{path} has a line with no {field}")
            if found[1] in written:
                yield line
