"""Builds a suite's history from the archives of its runs."""

import calendar
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from hashlib import sha256
from typing import get_args

from tokenfloor.analysis.history import Trial, findings_of
from tokenfloor.app.lookup import Warn, archived_summary, is_in_project
from tokenfloor.app.run_filter import matches
from tokenfloor.archive import Archive, deleted_runs
from tokenfloor.core.bounds import HISTORY_RUNS
from tokenfloor.core.errors import InputError
from tokenfloor.core.history import (
    ArmResult,
    Cell,
    DeletedRun,
    FindingKind,
    History,
    Month,
    PastRun,
    RunKind,
    ScenarioHistory,
)
from tokenfloor.core.results import Outcome
from tokenfloor.core.summary import Summary
from tokenfloor.runs.fingerprint import TOO_MANY_FILES
from tokenfloor.spec.problems import suggestion
from tokenfloor.spec.profile import Cadence, Costs
from tokenfloor.spec.project import this_project
from tokenfloor.spec.suite import Chosen
from tokenfloor.store.manifest import Manifest

RowKey = tuple[str, str | None, str | None]  # scenario, arm, and --model


@dataclass(frozen=True)
class _Run:
    """What history needs of one archive."""

    archive: Archive
    scenarios: dict[str, str]  # a digest of each, by id
    cells: dict[RowKey, Cell]
    trials: dict[RowKey, Trial]
    reused: int


def build_history(
    archives: Iterable[Archive],
    suite: str | None,
    warn: Warn,
    *,
    limit: int = HISTORY_RUNS,
    label: str | None = None,
    all_projects: bool = False,
    costs: Costs | None = None,
) -> History:
    """Build the history of the suite with this name, or else of the one that ran last.

    Only the last `limit` runs have their rows read. `costs` takes the place of the last run's.
    """
    project = this_project()
    copies_first = sorted(archives, key=lambda archive: archive.folder.name == archive.manifest.run_id)
    distinct = {archive.manifest.token: archive for archive in copies_first}.values()  # so a copy does not count
    mine = [archive for archive in distinct if all_projects or is_in_project(archive.manifest, project)]
    mine.sort(key=lambda archive: archive.manifest.created_at)
    names = list(dict.fromkeys(a.manifest.suite.name for a in reversed(mine) if is_listed(a)))
    if not names or (suite is not None and suite not in names):
        which = "no run" if suite is None else f"no run of a suite named {suite!r}"
        where = "" if all_projects else f" in this project ({project})"
        hint = "" if all_projects or len(mine) == len(distinct) else "\n--all-projects looks at other projects' runs."
        raise InputError(f"There is {which}{where}{suggestion(suite or '', names)}{hint}")
    suite = suite or names[0]
    of_suite = [archive for archive in mine if archive.manifest.suite.name == suite and not archive.manifest.proxy]
    listed = [archive for archive in of_suite if is_listed(archive) and matches(archive.summary.label or "", label)]
    if not listed:
        raise InputError(f"No run of the suite {suite!r} has the label {label!r}.")
    runs = []
    for archive in listed[-limit:]:
        try:
            runs.append(_read(archive))
        except InputError as error:
            warn(str(error))
    past = [_past_run(run, _kind(runs, place)) for place, run in enumerate(runs)]
    deleted = deleted_runs(but=(archive.manifest for archive in distinct))
    deleted_of_suite = [run for run in deleted if run.suite == suite and (all_projects or run.project == project)]
    return History(
        suite=suite,
        runs=past,
        earlier_runs=max(0, len(listed) - limit),
        scenarios=_rows(runs, past),
        month=_month(of_suite, deleted_of_suite, costs or listed[-1].manifest.suite.costs, datetime.now(UTC)),
        other_suites=[name for name in names if name != suite],
    )


def is_listed(archive: Archive) -> bool:
    """Whether a run is one of its suite's scenarios, from their start. Imports, probes and proxies are not."""
    manifest = archive.manifest
    return not (archive.summary.imported or manifest.proxy or manifest.probe or manifest.played_from)


def _read(archive: Archive) -> _Run:
    manifest, scenarios = archive.manifest, list(archive.scenarios())
    digests = {scenario.id: _digest(scenario.model_dump(mode="json", exclude={"tags"})) for scenario in scenarios}
    setups = {arm: _setup_digest(manifest, arm) for arm in manifest.suite.arm_names}
    grouped: defaultdict[RowKey, list[Outcome]] = defaultdict(list)
    for outcome in archive.outcomes():
        grouped[outcome.scenario, outcome.arm, _chosen_model(manifest)].append(outcome)
    cells, trials, reused = {}, {}, 0
    for key, outcomes in grouped.items():
        played = [] if manifest.source else [outcome for outcome in outcomes if not outcome.reused_from]
        reused += 0 if manifest.source else len(outcomes) - len(played)
        if graded := [outcome for outcome in played if outcome.status in ("passed", "failed")]:
            trials[key] = _trial(archive.folder.name, graded, digests[key[0]], setups[key[1]])
        counts = Counter(outcome.status for outcome in outcomes)
        cells[key] = Cell(
            passed=counts["passed"],
            failed=counts["failed"],
            errored=counts["errored"],
            played=bool(played),
            not_exercised=len(trials[key].idle) if graded else 0,
            conversation=_first_to_read(outcomes),
        )
    return _Run(archive, digests, cells, trials, reused)


def _trial(run_id: str, graded: Sequence[Outcome], scenario_digest: str, setup_digest: str | None) -> Trial:
    passed = [outcome for outcome in graded if outcome.status == "passed"]
    exercised = frozenset(check.check for outcome in graded for check in outcome.checks if check.exercised)
    idle = frozenset(check.check for outcome in passed for check in outcome.checks) - exercised
    failed = len(graded) - len(passed)
    return Trial(run_id, _first_to_read(graded), len(passed), failed, scenario_digest, setup_digest, exercised, idle)


def _first_to_read(outcomes: Sequence[Outcome]) -> str:
    return min(outcomes, key=lambda outcome: (outcome.status != "failed", outcome.status != "errored")).conversation


def _setup_digest(manifest: Manifest, arm: str | None) -> str | None:
    """Digest what shapes an arm's results, apart from the scenario. A service's code cannot be seen, so it has none."""
    suite = manifest.suite.arm(arm)
    if suite.agent.url:
        return None
    settings = suite.model_dump(mode="json", include={"agent", "user", "judge", "evaluators", "clock"})
    models = {name: model.name for name, model in manifest.models.items()}
    files_seen = manifest.fingerprint and TOO_MANY_FILES not in manifest.fingerprint  # as --reuse trusts them
    commit = manifest.origin.git_commit if manifest.runs_code and not files_seen else None
    return _digest([settings, models, manifest.code, manifest.fingerprint, commit])


def _digest(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _chosen_model(manifest: Manifest) -> str | None:
    return manifest.suite.chosen.model if manifest.suite.chosen else None


def _kind(runs: Sequence[_Run], place: int) -> RunKind:
    run = runs[place]
    manifest, chosen = run.archive.manifest, run.archive.manifest.suite.chosen
    if manifest.source:
        return "rejudged"
    if run.archive.summary.state != "finished":
        return "unfinished"
    if chosen:
        is_partial = manifest.scenario_count < chosen.of_scenarios or len(manifest.suite.arms) < chosen.of_arms
    else:  # format 1 does not say, but its scenarios are then a part of those of a run before it and of one after
        sides = filter(None, (runs[:place], runs[place + 1 :]))
        larger = [any(run.scenarios.keys() < other.scenarios.keys() for other in side) for side in sides]
        is_partial = place > 0 and all(larger)
    return "partial" if is_partial else "whole"


def _past_run(run: _Run, kind: RunKind) -> PastRun:
    summary = archived_summary(run.archive)
    arms = []
    rates = {each.arm: each.pass_rate for each in summary.headline}
    for arm, counts in summary.counts_by_arm.items():
        rate = rates.get(arm)
        arms.append(
            ArmResult(arm=arm, passed=counts.passed, failed=counts.failed, errored=counts.errored, pass_rate=rate)
        )
    return PastRun(
        run_id=run.archive.folder.name,
        created_at=summary.created_at,
        label=summary.label,
        git_commit=summary.origin.git_commit,
        git_dirty=summary.origin.git_dirty,
        state=summary.state,
        kind=kind,
        model=_chosen_model(run.archive.manifest),
        reused=run.reused,
        arms=arms,
        cost_usd=summary.cost_usd,
        wall_seconds=summary.wall_seconds,
    )


def _rows(runs: Sequence[_Run], past: Sequence[PastRun]) -> list[ScenarioHistory]:
    """Make the grid. A scenario or an arm that the last whole run lacks, and no later run has, has left the suite."""
    start = max((place for place, run in enumerate(past) if run.kind == "whole" and not run.model), default=0)
    places = {name: n for n, name in enumerate(dict.fromkeys(name for run in runs[start:] for name in run.scenarios))}
    keys = {key for run in runs[start:] for key in run.cells}
    trials = {key: [run.trials[key] for run in runs if key in run.trials] for key in keys}
    exercised = defaultdict[tuple[str | None, str | None], set[str]](set)  # by arm and model
    for key, own in trials.items():
        exercised[key[1:]].update(*(trial.exercised for trial in own))
    rows = [
        ScenarioHistory(
            scenario=key[0],
            arm=key[1],
            model=key[2],
            findings=findings_of(trials[key], exercised[key[1:]]),
            cells=_cells(runs, key),
        )
        for key in sorted(keys, key=lambda key: (places[key[0]], key[2] or "", key[1] or ""))
    ]
    order = get_args(FindingKind)
    return sorted(
        rows, key=lambda row: order.index(row.findings[0].kind) if row.findings else len(order) + (not row.has_trouble)
    )


def _cells(runs: Sequence[_Run], key: RowKey) -> list[Cell | None]:
    cells, before = list[Cell | None](), None
    for run in runs:
        cell, digest = run.cells.get(key), run.scenarios.get(key[0])
        if cell and not run.archive.manifest.source:
            cell = cell.model_copy(update={"edited": True}) if before not in (None, digest) else cell
            before = digest
        cells.append(cell)
    return cells


def _month(archives: Sequence[Archive], deleted: Sequence[DeletedRun], costs: Costs | None, now: datetime) -> Month:
    """Add up the cost of every run that began in this month, whatever its kind, and though it has been deleted."""
    runs: list[Summary | DeletedRun] = [*(each.summary for each in archives if not each.summary.imported), *deleted]
    spent = [each.cost_usd for each in runs if f"{each.created_at.astimezone(UTC):%Y-%m}" == f"{now:%Y-%m}"]
    cadences = list(costs.cadence.values()) if costs else []
    planned = [_month_cost(cadence, archives) for cadence in cadences]
    return Month(
        month=f"{now:%Y-%m}",
        day=now.day,
        days=calendar.monthrange(now.year, now.month)[1],
        runs=len(spent),
        spent_usd=sum(filter(None, spent), Decimal(0)),
        unpriced_runs=spent.count(None),
        planned_runs=float(sum(cadence.runs_per_month for cadence in cadences)) if cadences else None,
        planned_usd=sum(filter(None, planned), Decimal(0)) if planned and None not in planned else None,
    )


def _month_cost(cadence: Cadence, archives: Sequence[Archive]) -> Decimal | None:
    """Price a month of a cadence at its stated cost, or else by the plan of the last run of the whole suite."""
    if cadence.run_usd is not None:
        return cadence.run_usd * cadence.runs_per_month
    for manifest in (archive.manifest for archive in reversed(archives) if is_listed(archive)):
        chosen, count, repeats = manifest.suite.chosen, manifest.scenario_count, manifest.suite.repeats
        whole = Chosen(
            of_scenarios=count, of_arms=len(manifest.suite.arms), of_repeats=chosen.of_repeats if chosen else repeats
        )
        if manifest.plan and manifest.plan.cost_usd is not None and not manifest.reuses and chosen in (None, whole):
            size = (cadence.scenarios or count) * (cadence.repeats or whole.of_repeats)
            return manifest.plan.cost_usd * size / (count * repeats) * cadence.runs_per_month
    return None
