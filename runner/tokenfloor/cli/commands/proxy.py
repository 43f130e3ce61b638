"""The `proxy` command."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from tokenfloor.cli import output
from tokenfloor.cli.options import AsJson, ConfigPath, MaxCost, Priority, examples

if TYPE_CHECKING:
    from tokenfloor.spec.config import Config
    from tokenfloor.web.token import Token

DEFAULT_PORT = 8751
TOKEN_FILE = "proxy-token"  # not `serve`'s, which can also start runs

app = typer.Typer()


@app.command(
    epilog=examples("proxy -- promptfoo eval", "proxy --id team --host 0.0.0.0", "proxy --max-cost 20 -- python e.py"),
    context_settings={"allow_interspersed_args": False},
)
def proxy(
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[-- COMMAND...]", help="A command to run with the proxy. The proxy stops when it ends."
        ),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            metavar="P",
            min=0,
            max=65_535,
            help=f"The port to listen on. By default {DEFAULT_PORT}, or a free port if a command is given.",
        ),
    ] = None,
    host: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS",
            help="The address to listen on. If other machines can reach it, set a token in TOKENFLOOR_TOKEN.",
        ),
    ] = "127.0.0.1",
    run_id: Annotated[
        str | None,
        typer.Option(
            "--id",
            metavar="ID",
            help="A name for the proxy's ledger. If it was used before, calls are added to that ledger.",
        ),
    ] = None,
    max_cost: MaxCost = None,
    priority: Priority = 0,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Rate-limit any client's model calls, and record their cost.

    The proxy shares rate limits and spend caps with every run on its Redis. It prints the variables to set.
    If you give a command, it sets them for that command, and exits with the command's status.
    """
    from tokenfloor.app.proxy import ProxySettings, run_proxy
    from tokenfloor.archive import folder_of
    from tokenfloor.cli.summary import next_command, print_summary
    from tokenfloor.reports.progress import LineProgress
    from tokenfloor.reports.summary import summary_view
    from tokenfloor.reports.terminal import render_lines
    from tokenfloor.runs.options import RunOptions
    from tokenfloor.spec.config import load_config
    from tokenfloor.web.token import token_for

    config = load_config(config_path)
    token = token_for(host, TOKEN_FILE)
    port = (0 if command else DEFAULT_PORT) if port is None else port
    options = RunOptions(priority=priority, max_cost_usd=max_cost)
    settings = ProxySettings(host, port, token.value, run_id, options, command or (), command_to_stderr=as_json)

    def announce(name: str, url: str) -> None:
        output.warn(
            f"Proxy {name} is at {url}."
            + ("" if command else " Set these variables for your client. Ctrl-C stops the proxy.")
        )
        if not command:
            (output.warn if as_json else output.say)(_exports(config, url, token))

    summary, status = run_proxy(config, settings, LineProgress(), announce)
    folder, then = folder_of(summary.run_id), next_command(summary, config_path, submitted=False)
    if command and not as_json:  # standard output is the command's
        print("", *render_lines(summary_view(summary, folder, then), sys.stderr), sep="\n", file=sys.stderr)
    else:
        print_summary(summary, folder, as_json, then)
    raise typer.Exit(status)


def _exports(config: "Config", url: str, token: "Token") -> str:
    """The shell's lines that point a client at the proxy. A token of the user's own is never shown."""
    from tokenfloor.core.sdk_variables import BEDROCK_KEY, base_url_variables
    from tokenfloor.spec.secrets import TOKEN_VARIABLE, key_variables

    shown = token.value if token.made else f"${TOKEN_VARIABLE}"
    keys = dict.fromkeys(key_variables(config), shown)
    # botocore sends a Bedrock API key only over HTTPS, so the token goes as the access key's id of a signed request.
    aws = {"AWS_ACCESS_KEY_ID": shown, "AWS_SECRET_ACCESS_KEY": "unused", "AWS_SESSION_TOKEN": "", BEDROCK_KEY: ""}
    variables = sorted({**base_url_variables(url, keys), **keys, **(aws if BEDROCK_KEY in keys else {})}.items())
    return "\n".join(f'export {name}="{value}"' if value else f"unset {name}" for name, value in variables)
