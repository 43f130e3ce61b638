"""`plan`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tokenfloor.cli import output
from tokenfloor.cli.options import AsJson, ConfigPath, examples
from tokenfloor.core.errors import InputError

if TYPE_CHECKING:
    from tokenfloor.core.record import Json
    from tokenfloor.planning.workload import Workload
    from tokenfloor.spec.profile_costs import Costs

app = typer.Typer()

File = Annotated[
    Path | None, typer.Argument(metavar="FILE", help="A suite or a profile. With --draft, the profile to write.")
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change an assumption. Repeatable.")
]
Ledger = Annotated[bool, typer.Option("--ledger", help="List each turn's tokens.")]
Task = Annotated[str | None, typer.Option("--draft", metavar="TASK", help="Write a profile from a sentence, by rule.")]


@app.command(
    epilog=examples(
        "plan suite.yaml",
        "plan profile.yaml --set turns=24 --ledger",
        'plan --draft "read ten contracts and prepare a report" contracts.yaml',
    )
)
def plan(
    file: File = None,
    overrides: Overrides = None,
    ledger: Ledger = False,
    task: Task = None,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Say what a run will cost and how long it will take.

    It never calls a model, and needs no secret.
    """
    from tokenfloor.planning.profile_workload import profile_workload
    from tokenfloor.spec.profile_file import is_profile, load_profile

    if task is not None:
        _draft(task, file, overrides or [], ledger, as_json)
    elif file is None:
        raise InputError("name a suite or a profile to plan, or describe a task with --draft")
    elif is_profile(file):
        loaded = load_profile(file, overrides or [])
        _show(profile_workload(loaded), loaded.profile.costs, ledger, as_json)
    else:
        raise InputError(f"{file}: is not a profile, which has `roles`")


def _draft(task: str, file: Path | None, overrides: list[str], ledger: bool, as_json: bool) -> None:
    from tokenfloor.planning.drafting import draft
    from tokenfloor.planning.profile_workload import profile_workload
    from tokenfloor.spec.profile_file import profile_text, read_profile

    loaded = read_profile(draft(task), "draft", overrides)
    text = profile_text(loaded.profile)
    if file:
        try:
            with file.open("x", encoding="utf-8") as new:
                new.write(text)
        except OSError as error:
            raise InputError(f"{file}: was not written: {error.strerror}") from None
        output.warn(f"Wrote {file}. Check its numbers, then set draft.reviewed to true.")
    if file or as_json or ledger:
        _show(profile_workload(loaded), loaded.profile.costs, ledger, as_json, {"profile": text})
    else:
        output.say(text)


def _show(workload: "Workload", costs: "Costs | None", ledger: bool, as_json: bool, more: "Json | None" = None) -> None:
    from tokenfloor.planning.four_costs import whole_plan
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
