"""The commands that grade recorded conversations: `judge`, `import` and `evaluators`."""

import shlex
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated
from uuid import uuid4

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
    Yes,
    examples,
)
from tokenfloor.core.errors import InputError

app = typer.Typer()

evaluators = typer.Typer(rich_markup_mode=None)

SuiteOption = Annotated[
    Path | None, typer.Option("--suite", metavar="FILE", help="Use this suite's evaluators and judge.")
]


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
        Path | None,
        typer.Option("--suite", metavar="FILE", help="Use this suite's judge, checks, evaluators and gate."),
    ] = None,
    rubric_path: Annotated[
        Path | None, typer.Option("--rubric", metavar="FILE", help="A text file with the judge's rubric.")
    ] = None,
    model: JudgeModel = None,
    preset: Preset = None,
    budget_tier: BudgetTier = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Grade everything again, even where nothing has changed.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print what it would cost, without calling a model.")
    ] = False,
    workers: Workers = DEFAULT_WORKERS,
    max_cost: MaxCost = None,
    yes: Yes = False,
    priority: Priority = 0,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Grade a finished or imported run again, as a new run.

    The agent is not called, and grades that are still valid are not paid for again. With no option that changes
    the grading, everything is graded again.
    """
    from tokenfloor.app.lookup import ended_run
    from tokenfloor.app.run import judge_again
    from tokenfloor.cli.confirm import confirming_cost
    from tokenfloor.cli.summary import finish
    from tokenfloor.reports.evaluators import price_words
    from tokenfloor.reports.progress import progress_display
    from tokenfloor.runs.options import RunOptions
    from tokenfloor.runs.regrade import Changes, Regrading, regrade_cost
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
    price = regrade_cost(regrading)
    words = f"Estimate: {price_words(price)}, before caching and any reply that is asked for again."
    if dry_run:
        if as_json:
            output.document(price.model_dump(mode="json"))
        else:
            output.say(words)
        return
    output.warn(words)
    regrading.manifest = regrading.manifest.model_copy(update={"estimate_usd": price.cost_usd})
    with progress_display() as watcher:
        options = RunOptions(priority=priority, max_cost_usd=max_cost, yes=yes)
        summary = confirming_cost(lambda agreed: judge_again(regrading, config, workers, agreed, watcher), options)
    finish(summary, config_path, as_json)


@app.command(
    "import",
    epilog=examples(
        "import chats.jsonl --id march",
        "import chats.jsonl --id march --suite suite.yaml",
        "import chats.jsonl --draft scenarios.yaml",
    ),
)
def import_(
    paths: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="JSON or JSON Lines files, or a folder of them.")
    ],
    run_id: Annotated[
        str | None,
        typer.Option("--id", metavar="ID", help="A name for the run. By default, a name with the date and time."),
    ] = None,
    suite: Annotated[Path | None, typer.Option(metavar="FILE", help="Apply this suite's checks.")] = None,
    draft: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write draft scenarios to this YAML file.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Import recorded conversations as a run.

    It reads up to 1,000 MB of Chat Completions, Responses, Messages, LangChain, Vercel AI SDK or ShareGPT messages,
    tau-bench and tau2-bench results, Inspect logs and OpenTelemetry spans. It calls no model, and exits 0 whatever
    the grades.
    """
    from tokenfloor.importing.run import import_run
    from tokenfloor.spec.suite import load_suite

    run_id = run_id or f"imported-{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid4().hex[:4]}"
    made = import_run(paths, run_id, load_suite(suite) if suite else None, draft)
    if as_json:
        more = {"turns": made.lengths.model_dump(), "drafted": made.drafted, "archive": str(made.folder)}
        output.document(made.summary.model_dump(mode="json", exclude={"problems"}) | more)
        return
    counts = made.summary.conversations
    graded = f"{counts.passed:,} passed, {counts.failed:,} failed"
    errored = f", {counts.errored:,} errored" if counts.errored else ""
    output.say(f"Imported {run_id}: {graded}{errored}, {counts.ungraded:,} ungraded.")
    output.say("\n".join(made.summary.notices))
    if draft:
        output.say(
            f"Scenarios drafted in {draft}: {made.drafted:,}. They contain what real users wrote, so read them before "
            "you share them."
        )
    output.say(f"Next: tokenfloor report {shlex.quote(run_id)}")


app.add_typer(evaluators, name="evaluators")


@evaluators.callback(
    invoke_without_command=True,
    epilog=examples("evaluators", "evaluators --suite suite.yaml --preset safety", "evaluators check --model grader"),
)
def list_(
    context: typer.Context,
    suite_path: SuiteOption = None,
    preset: Preset = None,
    budget_tier: BudgetTier = None,
    model: JudgeModel = None,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """List the evaluators, with what each needs and costs.

    Listing them calls no model.
    """
    if context.invoked_subcommand:
        if suite_path or preset or budget_tier or model or config_path or as_json:
            raise InputError("Put the options after `check`.")
        return
    from tokenfloor.planning.evaluator_costs import Pricer, listing
    from tokenfloor.reports.evaluators import listing_view
    from tokenfloor.spec.config import load_config
    from tokenfloor.spec.suite import load_suite

    if model and not suite_path:
        raise InputError("--model sets the prices for a suite, so it needs --suite.")
    pricer = None
    if suite_path:
        config = load_config(config_path)
        pricer = Pricer(load_suite(suite_path, config), config, model)
    found = listing(pricer, preset, budget_tier)
    if as_json:
        output.document(found.model_dump(mode="json"))
    else:
        output.show(listing_view(found))


@evaluators.command(epilog=examples("evaluators check --suite suite.yaml", "evaluators check fluency --model grader"))
def check(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY]...", help="The evaluators to check. By default, those of the suite, or else all of them."
        ),
    ] = None,
    suite_path: SuiteOption = None,
    preset: Preset = None,
    model: JudgeModel = None,
    max_cost: MaxCost = None,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Test your judge on each rubric's good and bad example. That takes two short calls for each rubric.

    It exits 1 if the judge cannot tell a pair apart.
    """
    from tokenfloor.app.one_off_calls import check_rubrics_blocking, rubrics_to_check
    from tokenfloor.reports.evaluators import examples_view
    from tokenfloor.spec.config import load_config
    from tokenfloor.spec.suite import load_suite

    if names and preset:
        raise InputError("Name evaluators or give --preset, but not both.")
    config = load_config(config_path)
    suite = load_suite(suite_path, config) if suite_path else None
    selection, rubrics = rubrics_to_check(suite, names or [], preset, model, config)
    output.warn(f"Testing {selection.model} on {2 * len(rubrics)} examples.")
    checked = check_rubrics_blocking(config, selection, rubrics, max_cost)
    if as_json:
        output.document(checked.model_dump(mode="json"))
    else:
        output.show(examples_view(checked))
    raise typer.Exit(checked.exit_status)
