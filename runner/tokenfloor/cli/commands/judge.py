"""`judge`."""

from pathlib import Path
from typing import Annotated

import typer

from tokenfloor.cli import output
from tokenfloor.cli.options import (
    DEFAULT_WORKERS,
    AsJson,
    BudgetTier,
    ConfigPath,
    JudgeModel,
    MaxCost,
    NewId,
    Preset,
    Priority,
    Run,
    Workers,
    examples,
)
from tokenfloor.core.errors import InputError

app = typer.Typer()


@app.command(
    epilog=examples(
        "judge nightly --rubric stricter.txt --id nightly-strict",
        "judge march --preset conversational --model grader --max-cost 5",
        "judge nightly --suite suite.yaml",
    )
)
def judge(
    run: Run,
    run_id: NewId = None,
    suite_path: Annotated[
        Path | None, typer.Option("--suite", metavar="FILE", help="Take its judge, checks, evaluators and gate.")
    ] = None,
    rubric_path: Annotated[
        Path | None, typer.Option("--rubric", metavar="FILE", help="A text file with the judge's rubric.")
    ] = None,
    model: JudgeModel = None,
    preset: Preset = None,
    budget_tier: BudgetTier = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Ask again even where nothing has changed.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what it would cost, and call no model.")] = False,
    workers: Workers = DEFAULT_WORKERS,
    max_cost: MaxCost = None,
    priority: Priority = 0,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Grade a finished or imported run again, as a new run.

    The agent is not called, and grades that still stand are not paid for again. With nothing to change, all are asked
    for afresh.
    """
    from tokenfloor.app.lookup import ended_run
    from tokenfloor.app.run import judge_again
    from tokenfloor.cli.closing import finish
    from tokenfloor.reports.evaluators import price_words
    from tokenfloor.reports.progress import watching
    from tokenfloor.runs.options import RunOptions
    from tokenfloor.runs.regrade import Changes, Regrading, price_of
    from tokenfloor.runs.start import new_run_id
    from tokenfloor.spec.config import load_config
    from tokenfloor.spec.documents import read_text
    from tokenfloor.spec.suite import load_suite

    config, rubric = load_config(config_path), read_text(rubric_path).strip() if rubric_path else None
    if rubric == "":
        raise InputError(f"{rubric_path}: the rubric is empty; write in it what each score from 1 to 5 means")
    changes = Changes(load_suite(suite_path) if suite_path else None, model, rubric, preset, budget_tier, fresh)
    archive = ended_run(run, config_path, output.warn)
    regrading = Regrading(archive, changes, config, new_run_id(archive.manifest.suite) if run_id is None else run_id)
    price = price_of(regrading)
    words = f"Estimate: {price_words(price)}, before caching and any reply that is asked for again."
    if dry_run:
        if as_json:
            output.document(price.model_dump(mode="json"))
        else:
            output.say(words)
        return
    output.warn(words)
    with watching() as watcher:
        options = RunOptions(priority=priority, max_cost_usd=max_cost)
        summary = judge_again(regrading, config, workers, options, watcher)
    finish(summary, config_path, as_json)
