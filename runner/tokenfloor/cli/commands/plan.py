"""The `plan` command, which estimates a run's cost and time."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tokenfloor.cli import output
from tokenfloor.cli.baseline import Against, Detect, read_baseline
from tokenfloor.cli.options import (
    AgentModel,
    Arms,
    AsJson,
    BudgetTier,
    Cassettes,
    ConfigPath,
    MaxCost,
    Only,
    Preset,
    Repeats,
    Tags,
    examples,
)
from tokenfloor.core.errors import InputError

if TYPE_CHECKING:
    from tokenfloor.archive import Archive
    from tokenfloor.core.record import Json
    from tokenfloor.planning.accuracy import LeftOut, Scored
    from tokenfloor.planning.workload import Workload
    from tokenfloor.runs.options import Choice
    from tokenfloor.spec.config import Config
    from tokenfloor.spec.profile import Costs
    from tokenfloor.spec.suite import Suite

app = typer.Typer()

File = Annotated[
    Path | None, typer.Argument(metavar="FILE", help="A suite or a profile. With --draft, the profile to write.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Change one of the plan's assumptions. Repeatable."),
]
Ledger = Annotated[bool, typer.Option("--ledger", help="List the tokens of each turn.")]
Task = Annotated[
    str | None,
    typer.Option(
        "--draft", metavar="TASK", help="Write a profile from a sentence that describes the task. No model is called."
    ),
]
Probe = Annotated[
    bool,
    typer.Option("--probe", help="Play a few scenarios, and base the plan on them. Spends at most $5, or --max-cost."),
]
Accuracy = Annotated[
    bool, typer.Option("--accuracy", help="Compare the plan of each archived run with what the run really used.")
]


@app.command(
    epilog=examples(
        "plan suite.yaml",
        "plan suite.yaml --probe --max-cost 2",
        "plan suite.yaml --repeats 5 --set agent.output_tokens=400",
        "plan profile.yaml --set turns=24 --ledger",
        'plan --draft "read ten contracts and prepare a report" contracts.yaml',
    )
)
def plan(
    file: File = None,
    overrides: Overrides = None,
    ledger: Ledger = False,
    probe: Probe = False,
    max_cost: MaxCost = None,
    repeats: Repeats = None,
    against: Against = None,
    detect: Detect = None,
    tags: Tags = None,
    only: Only = None,
    arms: Arms = None,
    model: AgentModel = None,
    preset: Preset = None,
    budget_tier: BudgetTier = None,
    cassettes: Cassettes = None,
    task: Task = None,
    accuracy: Accuracy = False,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Estimate what a run will cost and how long it will take.

    Without --probe, it calls no model and needs no secret.
    """
    from tokenfloor.runs.options import Choice
    from tokenfloor.spec.profile_file import is_profile

    choice = Choice(
        tags=tags or [],
        only=only or [],
        arms=arms or [],
        model=model,
        repeats=repeats,
        cassettes=cassettes,
        preset=preset,
        budget_tier=budget_tier,
    )
    if (probe or against or detect is not None) and (accuracy or task is not None or not file or is_profile(file)):
        raise InputError("--probe goes only with a suite" if probe else "--against and --detect go only with a suite")
    if max_cost is not None and not probe:
        raise InputError("--max-cost goes with --probe. Without that, `plan` spends nothing.")
    if accuracy:
        if file or overrides or ledger or task is not None or choice != Choice():
            raise InputError("--accuracy looks at all archived runs, so it takes no file, and no option except --json")
        show_accuracy(as_json)
    elif task is None and file is None:
        raise InputError("name a suite or a profile to plan, or describe a task with --draft")
    elif task is None and file and not is_profile(file):
        _plan_suite(file, config_path, choice, overrides or [], ledger, as_json, against, detect, probe, max_cost)
    elif choice != Choice():
        raise InputError("a profile has no scenarios or evaluators to choose from; change its numbers with --set")
    elif task is not None:
        _draft(task, file, overrides or [], ledger, as_json)
    elif file:
        _plan_profile(file, overrides or [], ledger, as_json)


def _plan_suite(
    file: Path,
    config_path: Path | None,
    choice: "Choice",
    overrides: list[str],
    ledger: bool,
    as_json: bool,
    against: str | None,
    detect: float | None,
    probe: bool,
    max_cost: float | None,
) -> None:
    from tokenfloor.planning.planner import workload_of
    from tokenfloor.spec.config import load_config
    from tokenfloor.spec.suite import load_suite

    if probe:
        from tokenfloor.app.run import chosen_suite  # it loads Redis's client

        suite, config, _ = chosen_suite(file, config_path, None, choice)
    else:
        config = load_config(config_path)
        suite = choice.of(load_suite(file, config), config=config)
    workload = workload_of(suite, config, overrides)  # so a wrong option is found before a probe spends anything
    baseline = read_baseline(against, suite, None, detect, config_path)
    if probe:
        archive, workload = _probe(suite, config, overrides, max_cost)
    if baseline:
        from tokenfloor.analysis.against import plan_rounds  # these load numpy
        from tokenfloor.planning.ownership_cost import whole_plan
        from tokenfloor.reports.compare import rounds_plan_in_words

        repeated = suite.model_copy(update={"repeats": workload.repeats})
        rounds = plan_rounds(baseline, repeated, whole_plan(workload, None))
        _show(workload, suite.costs, ledger, as_json, {"against": rounds.model_dump(mode="json")})
        if not as_json:
            output.lines(["", rounds_plan_in_words(rounds, baseline.tolerance.detect)])
    else:
        _show(workload, suite.costs, ledger, as_json)
    if probe:
        _finish_probe(archive, bool(workload.probe and workload.probe.is_whole), file, config_path, choice)


def _probe(
    suite: "Suite", config: "Config", overrides: list[str], max_cost: float | None
) -> tuple["Archive", "Workload"]:
    """Play a probe. Returns it with the workload that it calibrates."""
    from tokenfloor.app.probe import run_probe
    from tokenfloor.planning.planner import sample_of, workload_of
    from tokenfloor.planning.pricing import price
    from tokenfloor.planning.probe import probe_result
    from tokenfloor.reports.progress import progress_display

    with progress_display() as watcher:
        archive = run_probe(suite, config, price(workload_of(suite, config)), max_cost, watcher)
    try:
        workload = workload_of(suite, config, overrides)
    except InputError as error:  # a calibrated plan names some assumptions differently
        raise InputError(f"{error}\nThe probe is kept, so plan again without --probe.") from None
    if workload.calibrated_from != archive.manifest.run_id:
        workload = replace(workload, probe=probe_result(archive, sample_of(archive)))
    return archive, workload


def _finish_probe(archive: "Archive", is_whole: bool, file: Path, config_path: Path | None, choice: "Choice") -> None:
    """Say what to type next. A probe that did not finish exits as an incomplete run does."""
    from tokenfloor.cli.summary import next_command

    summary = archive.summary
    if is_whole:
        words = ["tokenfloor", "run", str(file), *_as_options(choice), "--reuse", summary.run_id]
        with_config = ["--config", str(config_path)] if config_path else []
        output.warn(f"To run the suite without paying for the probe again: {shlex.join(words + with_config)}")
        return
    errors = (reason for problem in summary.problems if problem.status == "errored" for reason in problem.reasons)
    why = summary.reason or next(errors, "the agent crashed in some of its conversations")
    output.warn(f"The probe is incomplete: {why}\nNext: {next_command(summary, config_path, submitted=False)}")
    raise typer.Exit(3)


def _as_options(choice: "Choice") -> list[str]:
    """Return the command-line options that make this choice."""
    options, singular = [], {"tags": "tag", "arms": "arm"}
    for name, value in choice.model_dump(exclude_defaults=True).items():
        for each in value if isinstance(value, list) else [value]:
            options += ["--" + singular.get(name, name).replace("_", "-"), str(each)]
    return options


def _plan_profile(file: Path, overrides: list[str], ledger: bool, as_json: bool) -> None:
    from tokenfloor.planning.profile import profile_workload
    from tokenfloor.spec.profile_file import load_profile

    loaded = load_profile(file, overrides)
    _show(profile_workload(loaded), loaded.profile.costs, ledger, as_json)


def _draft(task: str, file: Path | None, overrides: list[str], ledger: bool, as_json: bool) -> None:
    from tokenfloor.planning.drafting import draft
    from tokenfloor.planning.profile import profile_workload
    from tokenfloor.reports.plan_wording import draft_lines
    from tokenfloor.spec.profile_file import profile_text, read_profile

    loaded = read_profile(draft(task), "draft", overrides)
    text, record = profile_text(loaded.profile), loaded.profile.draft
    if file:
        try:
            with file.open("x", encoding="utf-8") as new:
                new.write(text)
        except OSError as error:
            raise InputError(f"{file}: was not written: {error.strerror}") from None
        output.warn(f"Wrote {file}. Check its numbers, then set draft.reviewed to true.")
    readings = "".join(f"{line}\n" for line in draft_lines(record, in_file=bool(file))) if record else ""
    if not (file or as_json or ledger):
        output.say(text)
        output.warn(readings)  # standard output stays a profile, for a redirect
        return
    more = {"profile": text} | (record.model_dump(mode="json", include={"numbers", "questions"}) if record else {})
    if not as_json:
        output.say(readings)
    if not loaded.profile.open_questions:
        _show(profile_workload(loaded), loaded.profile.costs, ledger, as_json, more)
    elif as_json:
        output.document({"cost_usd": None} | more)


def _show(workload: "Workload", costs: "Costs | None", ledger: bool, as_json: bool, more: "Json | None" = None) -> None:
    from tokenfloor.planning.ownership_cost import whole_plan
    from tokenfloor.planning.pricing import turn_ledger
    from tokenfloor.reports.plan import ledger_view, plan_view, short_plan_view

    planned = whole_plan(workload, costs)
    if as_json:
        lines = {"ledger": [line.model_dump(mode="json") for line in turn_ledger(workload)]} if ledger else {}
        output.document(planned.model_dump(mode="json") | lines | (more or {}))
    elif ledger:
        output.show(ledger_view(turn_ledger(workload)))
        output.show(short_plan_view(planned))
    else:
        output.show(plan_view(planned))


def show_accuracy(as_json: bool) -> None:
    """Print how accurate past plans were. It reads only archives, so it needs no config and no Redis."""
    from tokenfloor.archive import archive_folders
    from tokenfloor.planning.accuracy import accuracy
    from tokenfloor.reports.plan_accuracy import accuracy_view

    results = map(_score, archive_folders())
    found = accuracy(list({result.run_id: result for result in results}.values()))  # a copied folder counts once
    if as_json:
        output.document(found.model_dump(mode="json"))
    else:
        output.show(accuracy_view(found))


def _score(folder: Path) -> "Scored | LeftOut":
    from tokenfloor.archive import Archive
    from tokenfloor.planning.accuracy import LeftOut, score

    try:
        return score(Archive(folder))
    except InputError as error:
        output.warn(str(error))
        return LeftOut(run_id=folder.name, reason="unreadable")
