"""The `plan` command, which estimates a run's cost and time."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tokenfloor.cli import output
from tokenfloor.cli.baseline import Against, Detect, read_baseline
from tokenfloor.cli.options import AsJson, BudgetTier, Cassettes, ConfigPath, Only, Preset, Repeats, Tags, examples
from tokenfloor.core.errors import InputError

if TYPE_CHECKING:
    from tokenfloor.core.record import Json
    from tokenfloor.planning.accuracy import LeftOut, Scored
    from tokenfloor.planning.workload import Workload
    from tokenfloor.runs.options import Choice
    from tokenfloor.spec.profile import Costs

app = typer.Typer()

File = Annotated[
    Path | None, typer.Argument(metavar="FILE", help="A suite or a profile. With --draft, the profile to write.")
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change an assumption. Repeatable.")
]
Ledger = Annotated[bool, typer.Option("--ledger", help="List each turn's tokens.")]
Task = Annotated[str | None, typer.Option("--draft", metavar="TASK", help="Write a profile from a sentence, by rule.")]
Accuracy = Annotated[bool, typer.Option("--accuracy", help="Compare each archived run's plan with its ledger.")]


@app.command(
    epilog=examples(
        "plan suite.yaml",
        "plan suite.yaml --repeats 5 --set agent.output_tokens=400",
        "plan profile.yaml --set turns=24 --ledger",
        'plan --draft "read ten contracts and prepare a report" contracts.yaml',
    )
)
def plan(
    file: File = None,
    overrides: Overrides = None,
    ledger: Ledger = False,
    repeats: Repeats = None,
    against: Against = None,
    detect: Detect = None,
    tags: Tags = None,
    only: Only = None,
    preset: Preset = None,
    budget_tier: BudgetTier = None,
    cassettes: Cassettes = None,
    task: Task = None,
    accuracy: Accuracy = False,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Say what a run will cost and how long it will take.

    It never calls a model, and needs no secret.
    """
    from tokenfloor.runs.options import Choice
    from tokenfloor.spec.profile_file import is_profile

    choice = Choice(
        tags=tags or [], only=only or [], repeats=repeats, cassettes=cassettes, preset=preset, budget_tier=budget_tier
    )
    if (against or detect is not None) and (accuracy or task is not None or not file or is_profile(file)):
        raise InputError("--against and --detect go only with a suite")
    if accuracy:
        if file or overrides or ledger or task is not None or choice != Choice():
            raise InputError("--accuracy looks at all archived runs, and goes with no file and no option but --json")
        show_accuracy(as_json)
    elif task is None and file is None:
        raise InputError("name a suite or a profile to plan, or describe a task with --draft")
    elif task is None and file and not is_profile(file):
        _plan_suite(file, config_path, choice, overrides or [], ledger, as_json, against, detect)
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
) -> None:
    from tokenfloor.planning.planner import workload_of
    from tokenfloor.spec.config import load_config
    from tokenfloor.spec.suite import load_suite

    config = load_config(config_path)
    suite = choice.of(load_suite(file, config))
    workload = workload_of(suite, config, overrides)
    if not (baseline := read_baseline(against, suite, None, detect, config_path)):
        _show(workload, suite.costs, ledger, as_json)
        return
    from tokenfloor.analysis.against import plan_rounds  # these load numpy
    from tokenfloor.planning.ownership_cost import whole_plan
    from tokenfloor.reports.compare import rounds_plan_in_words

    rounds = plan_rounds(baseline, suite.model_copy(update={"repeats": workload.repeats}), whole_plan(workload, None))
    _show(workload, suite.costs, ledger, as_json, {"against": rounds.model_dump(mode="json")})
    if not as_json:
        output.lines(["", rounds_plan_in_words(rounds, baseline.tolerance.detect)])


def _plan_profile(file: Path, overrides: list[str], ledger: bool, as_json: bool) -> None:
    from tokenfloor.planning.profile import profile_workload
    from tokenfloor.spec.profile_file import load_profile

    loaded = load_profile(file, overrides)
    _show(profile_workload(loaded), loaded.profile.costs, ledger, as_json)


def _draft(task: str, file: Path | None, overrides: list[str], ledger: bool, as_json: bool) -> None:
    from tokenfloor.planning.drafting import draft
    from tokenfloor.planning.profile import profile_workload
    from tokenfloor.reports.draft import draft_lines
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
    from tokenfloor.archive import HEAD_FILE, runs_folder
    from tokenfloor.planning.accuracy import accuracy
    from tokenfloor.reports.plan_accuracy import accuracy_view

    results = (_score(head.parent) for head in sorted(runs_folder().glob(f"*/{HEAD_FILE}")))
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
