"""The commands that start runs: `run`, `resume` and `submit`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tokenfloor.cli import output
from tokenfloor.cli.baseline import Against, Detect, Tolerate, read_tolerance
from tokenfloor.cli.options import (
    DEFAULT_WORKERS,
    AgentModel,
    Arms,
    AsJson,
    BudgetTier,
    Cassettes,
    ConfigPath,
    Label,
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
    Yes,
    examples,
)
from tokenfloor.core.errors import InputError

if TYPE_CHECKING:
    from tokenfloor.app.submit import Waiting
    from tokenfloor.core.summary import Summary
    from tokenfloor.reports.progress import LineProgress
    from tokenfloor.runs.options import RunOptions
    from tokenfloor.spec.config import Config

MetricsPort = Annotated[
    int | None,
    typer.Option(metavar="P", min=0, max=65_535, help="Serve /metrics on this port of 127.0.0.1 during the run."),
]

Debug = Annotated[
    bool, typer.Option("--debug", help="Play one conversation at a time, with the agent attached to this terminal.")
]

Failed = Annotated[
    str | None, typer.Option(metavar="RUN", help="Play only the scenarios that failed or errored in RUN.")
]
Reuse = Annotated[
    str | None,
    typer.Option(
        metavar="RUN", help="Reuse the conversations of RUN whose scenario, agent and settings have not changed."
    ),
]
From = Annotated[
    str | None,
    typer.Option("--from", metavar="RUN:CONVERSATION", help="Play this stored conversation again, starting at --turn."),
]
FromTurn = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="With --from: the first turn that the agent answers again.")
]
Stateless = Annotated[
    bool,
    typer.Option(
        "--stateless", help="With --from: confirm that your code keeps nothing between turns except the messages."
    ),
]

Wait = Annotated[
    bool,
    typer.Option("--wait", help="Wait until the run ends, and exit as `run` does. Ctrl-C or SIGTERM cancels the run."),
]
CancelIfKilled = Annotated[
    bool | None,
    typer.Option(
        "--cancel-if-killed/--go-on-if-killed",
        help="With --wait: cancel the run a minute after this command is killed. This is the default in CI.",
    ),
]

app = typer.Typer()


@app.command(
    epilog=examples(
        "run suite.yaml",
        "run suite.yaml --id nightly --tag refunds --repeats 5 --json",
        "run suite.yaml --repeats 4 --against ./baseline",
        "run suite.yaml --from nightly:lisbon --turn 9 --repeats 5",
    )
)
def run(
    suite_path: SuitePath,
    run_id: NewId = None,
    workers: Workers = DEFAULT_WORKERS,
    repeats: Repeats = None,
    against: Against = None,
    tolerate: Tolerate = None,
    detect: Detect = None,
    failed: Failed = None,
    reuse: Reuse = None,
    play_from: From = None,
    turn: FromTurn = None,
    stateless: Stateless = False,
    tags: Tags = None,
    only: Only = None,
    arms: Arms = None,
    model: AgentModel = None,
    label: Label = None,
    cassettes: Cassettes = None,
    preset: Preset = None,
    budget_tier: BudgetTier = None,
    max_cost: MaxCost = None,
    yes: Yes = False,
    priority: Priority = 0,
    debug: Debug = False,
    metrics_port: MetricsPort = None,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Run a suite, show its progress, and report.

    Ctrl-C stops it, and `tokenfloor resume` continues from there.
    """
    from tokenfloor.app.earlier_runs import EarlierRun, NothingToPlay
    from tokenfloor.app.run import chosen_suite, run_suite
    from tokenfloor.cli.confirm import confirming_cost
    from tokenfloor.cli.summary import finish
    from tokenfloor.reports.progress import progress_display
    from tokenfloor.runs.options import Choice, RunOptions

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
    suite, config, run_id = chosen_suite(suite_path, config_path, run_id, choice)
    earlier = EarlierRun(
        against=against,
        tolerance=read_tolerance(tolerate or [], detect) if tolerate or detect is not None else None,
        failed=failed,
        reuse=reuse,
        play_from=play_from,
        turn=turn,
        stateless=stateless,
    )
    try:
        suite, builds_on = earlier.read(suite, config_path, output.warn)
    except NothingToPlay as nothing:
        output.warn(str(nothing))
        return
    with _serving_metrics(config, metrics_port), _debugging() if debug else progress_display() as watcher:
        options = RunOptions(priority=priority, max_cost_usd=max_cost, label=label, yes=yes)
        summary = confirming_cost(
            partial(run_suite, suite, config, run_id, workers, watcher=watcher, builds_on=builds_on), options
        )
    finish(summary, config_path, as_json)


@app.command(epilog=examples("resume nightly", "resume nightly --submit --wait"))
def resume(
    run_id: RunId,
    workers: Workers = DEFAULT_WORKERS,
    submit: Annotated[
        bool, typer.Option("--submit", help="Submit the run to the standing workers, instead of starting workers.")
    ] = False,
    wait: Wait = False,
    cancel_if_killed: CancelIfKilled = None,
    max_cost: MaxCost = None,
    yes: Yes = False,
    priority: Priority = None,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Finish an incomplete run.

    It may have been interrupted, cancelled, capped, stopped or partly errored. Calls that were answered are not paid
    for again.
    """
    from tokenfloor.app.lookup import archive_of, resolve_latest
    from tokenfloor.app.run import resume_run
    from tokenfloor.app.submit import submit_again
    from tokenfloor.cli.confirm import confirming_cost
    from tokenfloor.cli.summary import finish
    from tokenfloor.reports.progress import progress_display
    from tokenfloor.runs.options import RunOptions
    from tokenfloor.spec.config import load_config

    if (wait or cancel_if_killed is not None) and not submit:
        raise InputError(
            "--wait and its options need --submit. Without --submit, `resume` always waits until the run ends."
        )
    options = RunOptions(priority=priority, max_cost_usd=max_cost, yes=yes)
    run_id = resolve_latest(run_id, config_path, output.warn)
    if (archive := archive_of(run_id)) and archive.summary.complete:
        summary = archive.summary
    elif submit:
        start = partial(submit_again, run_id, load_config(config_path))
        _submit_and_report(start, options, wait, cancel_if_killed, config_path, as_json)
        return
    else:
        with progress_display() as watcher:
            play = partial(resume_run, run_id, load_config(config_path), workers, watcher=watcher)
            summary = confirming_cost(play, options)
    finish(summary, config_path, as_json)


@app.command(epilog=examples("submit suite.yaml --id nightly", "submit suite.yaml --priority 10 --wait --json"))
def submit(
    suite_path: SuitePath,
    run_id: NewId = None,
    wait: Wait = False,
    cancel_if_killed: CancelIfKilled = None,
    repeats: Repeats = None,
    tags: Tags = None,
    only: Only = None,
    arms: Arms = None,
    model: AgentModel = None,
    label: Label = None,
    cassettes: Cassettes = None,
    preset: Preset = None,
    budget_tier: BudgetTier = None,
    max_cost: MaxCost = None,
    yes: Yes = False,
    priority: Priority = 0,
    metrics_port: MetricsPort = None,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Submit a suite to the standing workers.

    This command needs no secrets. The run continues after the command exits.
    """
    from tokenfloor.app.run import chosen_suite
    from tokenfloor.app.submit import submit_suite
    from tokenfloor.runs.options import Choice, RunOptions

    if metrics_port is not None and not wait:
        raise InputError(
            "--metrics-port needs --wait. To get metrics without waiting, use /metrics of `tokenfloor serve`."
        )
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
    suite, config, run_id = chosen_suite(suite_path, config_path, run_id, choice)
    with _serving_metrics(config, metrics_port):
        options = RunOptions(priority=priority, max_cost_usd=max_cost, label=label, yes=yes)
        start = partial(submit_suite, suite, config, run_id)
        _submit_and_report(start, options, wait, cancel_if_killed, config_path, as_json)


@contextmanager
def _debugging() -> Iterator["LineProgress"]:
    """Attach users' code to the terminal. No progress is shown, since it would write over a debugger's prompt."""
    from tokenfloor.app.worker_pool import debugging
    from tokenfloor.reports.progress import LineProgress

    quiet = LineProgress()
    quiet.interval_seconds = float("inf")
    with debugging():
        yield quiet


@contextmanager
def _serving_metrics(config: "Config", port: int | None) -> Iterator[None]:
    if port is None:
        yield
        return
    from tokenfloor.web.server import metrics_app, serving_in_thread

    with serving_in_thread(metrics_app, config, port) as address:
        output.warn(f"Metrics are at {address}/metrics")
        yield


def _submit_and_report(
    start: Callable[["RunOptions", "Waiting | None"], "Summary"],
    options: "RunOptions",
    wait: bool,
    cancel_if_killed: bool | None,
    config_path: Path | None,
    as_json: bool,
) -> None:
    """Hand a run to the standing workers with `start`, wait for it if asked, and print the result."""
    from tokenfloor.app.submit import Waiting
    from tokenfloor.cli.confirm import confirming_cost
    from tokenfloor.cli.summary import finish, next_command, print_summary
    from tokenfloor.reports.progress import progress_display
    from tokenfloor.spec.config import in_ci

    if not wait:
        if cancel_if_killed:
            raise InputError("--cancel-if-killed needs --wait; add it.")
        summary = confirming_cost(lambda agreed: start(agreed, None), options)
        if as_json:
            print_summary(summary, None, as_json, "")
        else:
            watch = next_command(summary, config_path, submitted=True)
            output.say(f"Run {summary.run_id} was submitted to the standing workers.\nNext: {watch}")
        return
    with progress_display() as watcher:
        waiting = Waiting(watcher, cancel_if_killed=in_ci() if cancel_if_killed is None else cancel_if_killed)
        summary = confirming_cost(lambda agreed: start(agreed, waiting), options)
    finish(summary, config_path, as_json, submitted=True)
