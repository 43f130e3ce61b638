"""`keys`: allowances, who shares them, and what another would buy."""

from typing import TYPE_CHECKING, Annotated

import typer

from tokenfloor.cli import output
from tokenfloor.cli.options import AsJson, ConfigPath, examples

if TYPE_CHECKING:
    from tokenfloor.core.key_facts import KeyFacts

app = typer.Typer()
keys = typer.Typer(
    help="Show allowances, who shares them, and what another would buy.",
    epilog=examples("keys list", "keys probe"),
    rich_markup_mode=None,
)
app.add_typer(keys, name="keys")


@keys.command("list", epilog=examples("keys list"))
def list_(config_path: ConfigPath = None, as_json: AsJson = False) -> None:
    """Show each key's limits, as the config states them and as runs have found them. It calls no model."""
    from tokenfloor.local.key_check import list_keys
    from tokenfloor.spec.config import load_config

    _print(list_keys(load_config(config_path)), as_json)


@keys.command(epilog=examples("keys probe", "keys probe eval --model grader"))
def probe(
    names: Annotated[list[str] | None, typer.Argument(metavar="[KEY]...", help="By default, every key.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="By default, each key's first model.")] = None,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Make one tiny call on each key, to learn its real limits and its organisation.

    It exits 3 if a key gives no reply.
    """
    from tokenfloor.local.key_check import probe_keys
    from tokenfloor.spec.config import load_config

    facts = probe_keys(load_config(config_path), names or [], model, output.warn)
    _print(facts, as_json)
    raise typer.Exit(3 if any(key.probe and key.probe.error for key in facts) else 0)


def _print(facts: "list[KeyFacts]", as_json: bool) -> None:
    from tokenfloor.reports.keys import keys_view

    if as_json:
        output.document([key.model_dump(mode="json") for key in facts])
    else:
        output.show(keys_view(facts))
