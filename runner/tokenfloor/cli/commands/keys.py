"""The `keys` commands, which show rate limits, who shares them, and what another key would change."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tokenfloor.cli import output
from tokenfloor.cli.options import AsJson, ConfigPath, examples
from tokenfloor.core.errors import InputError

if TYPE_CHECKING:
    from tokenfloor.core.limits import KeyFacts

MAX_MINUTES = 1_000_000

app = typer.Typer()
keys = typer.Typer(
    help="Show rate limits, and what higher ones would save.",
    epilog=examples("keys list", "keys probe", "keys what-if suite.yaml"),
    rich_markup_mode=None,
)
app.add_typer(keys, name="keys")


@keys.command("list", epilog=examples("keys list"))
def list_(config_path: ConfigPath = None, as_json: AsJson = False) -> None:
    """Show each key's rate limits, from the config and as learned by runs. It calls no model."""
    from tokenfloor.app.one_off_calls import list_keys
    from tokenfloor.spec.config import load_config

    _print(list_keys(load_config(config_path)), as_json)


@keys.command(epilog=examples("keys probe", "keys probe eval --model grader"))
def probe(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY]...", help="The keys to probe. By default, every key.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model to call. By default, each key's first model.")
    ] = None,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Make one tiny call on each key, to learn its real limits and its organisation.

    It exits 3 if a key gives no reply.
    """
    from tokenfloor.app.one_off_calls import probe_keys
    from tokenfloor.spec.config import load_config

    facts = probe_keys(load_config(config_path), names or [], model, output.warn)
    _print(facts, as_json)
    raise typer.Exit(3 if any(key.probe and key.probe.error for key in facts) else 0)


@keys.command("what-if", epilog=examples("keys what-if nightly", "keys what-if suite.yaml --minutes 10"))
def what_if(
    name: Annotated[
        str, typer.Argument(metavar="RUN", help="A run's id, the folder of its archive, or a suite's file.")
    ],
    minutes: Annotated[
        float | None,
        typer.Option(metavar="N", help="Show the rate limit that is needed to finish in this many minutes."),
    ] = None,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Show what a separate key, a higher rate limit or caching would save. It calls no model."""
    from tokenfloor.app.lookup import archive_named, resolve_latest
    from tokenfloor.planning.what_if import what_if_for_run, what_if_for_suite
    from tokenfloor.reports.keys import what_if_view
    from tokenfloor.spec.config import load_config
    from tokenfloor.spec.suite import load_suite

    if minutes is not None and not 0 < minutes <= MAX_MINUTES:
        raise InputError(f"--minutes must be above 0, and at most {MAX_MINUTES:,}")
    config = load_config(config_path)
    if archive := archive_named(resolve_latest(name, config_path, output.warn)):
        answer = what_if_for_run(archive, config, minutes)
    elif name.endswith((".yaml", ".yml")) or os.path.isfile(name):  # noqa: PTH113 (Path raises on a long name)
        answer = what_if_for_suite(load_suite(Path(name), config), config, minutes)
    else:
        raise InputError(f"{name!r} is neither a suite's file nor a run that has ended. `tokenfloor runs` lists them.")
    if as_json:
        output.document(answer.model_dump(mode="json"))
    else:
        output.show(what_if_view(answer))


def _print(facts: "list[KeyFacts]", as_json: bool) -> None:
    from tokenfloor.reports.keys import keys_view

    if as_json:
        output.document([key.model_dump(mode="json") for key in facts])
    else:
        output.show(keys_view(facts))
