"""The arguments and options that commands share."""

from pathlib import Path
from typing import Annotated

import typer

from tokenfloor.core.bounds import MAX_CAP_USD, MAX_LABEL, MAX_PRIORITY

DEFAULT_WORKERS = 2
MAX_WORKERS = 64

Run = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, the folder of its archive, or `latest`.")]
RunId = Annotated[str, typer.Argument(metavar="ID", help="The run's id, or `latest`.")]
SuitePath = Annotated[Path, typer.Argument(metavar="SUITE", help="The suite's YAML file.")]
Cassettes = Annotated[
    str | None,
    typer.Option(metavar="MODE", help="How tool calls use cassettes: replay, record, record_missing or live."),
]
ConfigPath = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="The config file. By default, the nearest tokenfloor.yaml."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]
Workers = Annotated[
    int,
    typer.Option(
        metavar="N",
        min=1,
        max=MAX_WORKERS,
        help="How many worker processes to start. Each plays hundreds of conversations at once.",
    ),
]
Priority = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        min=-MAX_PRIORITY,
        max=MAX_PRIORITY,
        help="When runs share a rate limit, the run with the higher priority goes first.",
    ),
]


def _check_max_cost(usd: float | None) -> float | None:
    if usd is not None and not 0 < usd <= MAX_CAP_USD:
        raise typer.BadParameter(f"must be above 0, and at most {MAX_CAP_USD:,}")
    return usd


MaxCost = Annotated[
    float | None,
    typer.Option(
        metavar="USD",
        callback=_check_max_cost,
        help="A spend cap in US dollars. The run stops before it could spend more.",
    ),
]
Yes = Annotated[
    bool,
    typer.Option("--yes", "-y", help="Do not ask for confirmation when the cost is above the config's ask_above_usd."),
]
Repeats = Annotated[int | None, typer.Option(metavar="N", help="Play each scenario this many times.")]
Tags = Annotated[
    list[str] | None, typer.Option("--tag", metavar="TAG", help="Only scenarios with this tag. Repeatable.")
]
Only = Annotated[
    list[str] | None, typer.Option(metavar="ID", help="Only these scenarios, such as a,b or 'refund-*'. Repeatable.")
]
Arms = Annotated[
    list[str] | None,
    typer.Option("--arm", metavar="NAME", help="Only these arms, such as a,b or 'short-*'. Repeatable."),
]
AgentModel = Annotated[
    str | None, typer.Option("--model", metavar="NAME", help="Run the agent on this model from the config.")
]


def _check_label(label: str | None) -> str | None:
    if label is not None and (len(label) > MAX_LABEL or not label.isprintable()):
        raise typer.BadParameter(f"must be one line of at most {MAX_LABEL} characters")
    return label


Label = Annotated[
    str | None,
    typer.Option(
        metavar="TEXT", callback=_check_label, help="A short label for the run, which `runs` and `history` show."
    ),
]
Preset = Annotated[
    str | None, typer.Option(metavar="NAME", help="Use this preset of evaluators instead of the suite's.")
]
JudgeModel = Annotated[
    str | None, typer.Option(metavar="NAME", help="The model from the config to use for the judge and the evaluators.")
]
BudgetTier = Annotated[
    str | None,
    typer.Option(metavar="TIER", help="Leave out evaluators above this cost tier: trivial, low, medium, high or all."),
]
NewId = Annotated[
    str | None,
    typer.Option("--id", metavar="ID", help="A name for the run. By default, the suite's name with the date and time."),
]


def examples(*commands: str) -> str:
    """Return a help epilog of example commands. The backspace stops the formatter from rewrapping its lines."""
    return "\n".join(["\b", "For example:", *(f"  tokenfloor {command}" for command in commands)])
