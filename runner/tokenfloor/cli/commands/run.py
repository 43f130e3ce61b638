"""`run` and `resume`."""

from typing import Annotated

import typer

from tokenfloor.cli.metrics_port import MetricsPort, metrics_served
from tokenfloor.cli.options import (
    DEFAULT_WORKERS,
    AsJson,
    BudgetTier,
    Cassettes,
    ConfigPath,
    MaxCost,
    NewId,
    Only,
    Preset,
    Priority,
    Repeats,
    RunId,
    SuitePath,
    Tags,
    Workers,
    examples,
)
from tokenfloor.cli.submitting import CancelIfKilled, Wait, submitted
from tokenfloor.core.errors import InputError

app = typer.Typer()


@app.command(epilog=examples("run suite.yaml", "run suite.yaml --id nightly --tag refunds --repeats 5 --json"))
def run(
    suite_path: SuitePath,
    run_id: NewId = None,
    workers: Workers = DEFAULT_WORKERS,
    repeats: Repeats = None,
    tags: Tags = None,
    only: Only = None,
    cassettes: Cassettes = None,
    preset: Preset = None,
    budget_tier: BudgetTier = None,
    max_cost: MaxCost = None,
    priority: Priority = 0,
    metrics_port: MetricsPort = None,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Run a suite, show its progress, and report.

    Ctrl-C stops it, and `tokenfloor resume` goes on from there.
    """
    from tokenfloor.app.run import chosen_suite, run_suite
    from tokenfloor.cli.closing import finish
    from tokenfloor.reports.progress import watching
    from tokenfloor.runs.options import Choice, RunOptions

    choice = Choice(
        tags=tags or [], only=only or [], repeats=repeats, cassettes=cassettes, preset=preset, budget_tier=budget_tier
    )
    suite, config, run_id = chosen_suite(suite_path, config_path, run_id, choice)
    with metrics_served(config, metrics_port), watching() as watcher:
        summary = run_suite(
            suite, config, run_id, workers, RunOptions(priority=priority, max_cost_usd=max_cost), watcher
        )
    finish(summary, config_path, as_json)


@app.command(epilog=examples("resume nightly", "resume nightly --submit --wait"))
def resume(
    run_id: RunId,
    workers: Workers = DEFAULT_WORKERS,
    submit: Annotated[bool, typer.Option("--submit", help="Hand it to the standing workers, and start none.")] = False,
    wait: Wait = False,
    cancel_if_killed: CancelIfKilled = None,
    max_cost: MaxCost = None,
    priority: Priority = None,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Finish an incomplete run.

    It may have been interrupted, cancelled, capped, stopped or partly errored. Calls that were answered are not paid
    for again.
    """
    from functools import partial

    from tokenfloor.app.lookup import archive_of
    from tokenfloor.app.run import resume_run
    from tokenfloor.app.submit import submit_again
    from tokenfloor.cli.closing import finish
    from tokenfloor.reports.progress import watching
    from tokenfloor.runs.options import RunOptions
    from tokenfloor.spec.config import load_config

    if (wait or cancel_if_killed is not None) and not submit:
        raise InputError("--wait and its options go with --submit. Without that, `resume` stays to the end anyway.")
    options = RunOptions(priority=priority, max_cost_usd=max_cost)
    if (archive := archive_of(run_id)) and archive.summary.complete:
        summary = archive.summary
    elif submit:
        start = partial(submit_again, run_id, load_config(config_path), options)
        submitted(start, wait, cancel_if_killed, config_path, as_json)
        return
    else:
        with watching() as watcher:
            summary = resume_run(run_id, load_config(config_path), workers, options, watcher)
    finish(summary, config_path, as_json)
