"""The `show` command, which prints one conversation."""

import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from tokenfloor.cli import output
from tokenfloor.cli.options import AsJson, ConfigPath, Run, examples

if TYPE_CHECKING:
    from tokenfloor.reports.conversations import Listed

MAX_OTHERS = 10

app = typer.Typer()


@app.command(epilog=examples("show latest", "show nightly refund", "show nightly 'refund@short#2' --full"))
def show(
    run: Run,
    conversation: Annotated[
        str | None,
        typer.Argument(
            metavar="[CONVERSATION]", help="A conversation's name, or a scenario's id. By default, the first failure."
        ),
    ] = None,
    as_list: Annotated[bool, typer.Option("--list", help="List the conversations, with failures first.")] = False,
    full: Annotated[
        bool, typer.Option("--full", help="Also show the model's reasoning, and tool results in full.")
    ] = False,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Print one conversation, with its tool calls and grades.

    The call that broke a check is marked, and what the agent printed is shown with its turn.
    """
    from tokenfloor.app.lookup import find_run, refuse_proxy
    from tokenfloor.app.show import conversation_document, matching_conversations, turns_of
    from tokenfloor.reports.conversation_text import conversation_text

    with find_run(run, config_path, output.warn) as found:
        refuse_proxy(found, run)
        matching = matching_conversations(found, conversation)
        first, *others = matching
        if as_list:
            _print_list(matching, as_json)
        elif as_json:
            output.document(conversation_document(found, first))
        else:
            text = conversation_text(first, turns_of(found, first), full=full)
            output.lines([f"Run {found.manifest.run_id}, {text}"])
            command = ["tokenfloor", "show", found.name, *(["--config", str(config_path)] if config_path else [])]
            _print_others(others, conversation, command)


def _print_list(conversations: "list[Listed]", as_json: bool) -> None:
    from tokenfloor.reports.tables import conversations_table

    rows = [(each.name, each.status, each.outcome.problems if each.outcome else ()) for each in conversations]
    if as_json:
        output.document_of_rows(dict(zip(("conversation", "status", "reasons"), row, strict=True)) for row in rows)
    else:
        output.lines(conversations_table(rows))


def _print_others(others: "list[Listed]", asked_for: str | None, command: list[str]) -> None:
    """Say what else there is to read: the rest of the scenario that was asked for, or else the other failures."""
    worth_reading = others if asked_for else [each for each in others if each.status in ("failed", "errored")]
    if worth_reading:
        output.lines(["", "Other conversations of this scenario" if asked_for else "Other failures and errors"])
    for each in worth_reading[:MAX_OTHERS]:
        output.say(f"  {each.status:<11}{shlex.join([*command, each.name])}")
    if len(others) > len(worth_reading[:MAX_OTHERS]):
        listing = shlex.join([*command, *([asked_for] if asked_for else []), "--list"])
        output.say(f"\n`{listing}` lists all {len(others) + 1:,} conversations.")
