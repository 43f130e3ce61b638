"""`submit`."""

import typer

from tokenfloor.cli.metrics_port import MetricsPort, metrics_served
from tokenfloor.cli.options import (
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
    SuitePath,
    Tags,
    examples,
)
from tokenfloor.cli.submitting import CancelIfKilled, Wait, submitted
from tokenfloor.core.errors import InputError

app = typer.Typer()


@app.command(epilog=examples("submit suite.yaml --id nightly", "submit suite.yaml --priority 10 --wait --json"))
def submit(
    suite_path: SuitePath,
    run_id: NewId = None,
    wait: Wait = False,
    cancel_if_killed: CancelIfKilled = None,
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
    """Hand a suite to the standing workers.

    It needs no secrets, and the run goes on after it has returned.
    """
    from functools import partial

    from tokenfloor.app.run import chosen_suite
    from tokenfloor.app.submit import submit_suite
    from tokenfloor.runs.options import Choice, RunOptions

    if metrics_port is not None and not wait:
        raise InputError("--metrics-port needs --wait. For a run that goes on alone, `tokenfloor serve` has /metrics.")
    choice = Choice(
        tags=tags or [], only=only or [], repeats=repeats, cassettes=cassettes, preset=preset, budget_tier=budget_tier
    )
    suite, config, run_id = chosen_suite(suite_path, config_path, run_id, choice)
    with metrics_served(config, metrics_port):
        start = partial(submit_suite, suite, config, run_id, RunOptions(priority=priority, max_cost_usd=max_cost))
        submitted(start, wait, cancel_if_killed, config_path, as_json)
