"""`evaluators` and `evaluators check`."""

from pathlib import Path
from typing import Annotated

import typer

from tokenfloor.cli import output
from tokenfloor.cli.options import AsJson, BudgetTier, ConfigPath, JudgeModel, MaxCost, Preset, examples
from tokenfloor.core.errors import InputError

app = typer.Typer()
evaluators = typer.Typer(rich_markup_mode=None)
app.add_typer(evaluators, name="evaluators")

SuiteOption = Annotated[
    Path | None, typer.Option("--suite", metavar="FILE", help="The suite whose evaluators and judge to use.")
]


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
    """List the evaluators, with tier, needs and cost.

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
        list[str] | None, typer.Argument(metavar="[KEY]...", help="By default, the suite's, or else all.")
    ] = None,
    suite_path: SuiteOption = None,
    preset: Preset = None,
    model: JudgeModel = None,
    max_cost: MaxCost = None,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Put each rubric's good and bad example to your judge, at two short calls a rubric.

    It exits 1 if the judge cannot tell a pair apart.
    """
    from tokenfloor.app.evaluators import check_on_the_bucket, rubrics_to_check
    from tokenfloor.reports.evaluators import examples_view
    from tokenfloor.spec.config import load_config
    from tokenfloor.spec.suite import load_suite

    if names and preset:
        raise InputError("Name evaluators or give --preset, and not both.")
    config = load_config(config_path)
    suite = load_suite(suite_path, config) if suite_path else None
    selection, rubrics = rubrics_to_check(suite, names or [], preset, model, config)
    output.warn(f"Putting {2 * len(rubrics)} examples to {selection.model}.")
    checked = check_on_the_bucket(config, selection, rubrics, max_cost)
    if as_json:
        output.document(checked.model_dump(mode="json"))
    else:
        output.show(examples_view(checked))
    raise typer.Exit(checked.exit_status)
