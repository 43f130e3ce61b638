"""The `import` command."""

import shlex
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated
from uuid import uuid4

import typer

from tokenfloor.cli import output
from tokenfloor.cli.options import AsJson, examples

app = typer.Typer()


@app.command(
    "import",
    epilog=examples(
        "import chats.jsonl --id march",
        "import chats.jsonl --id march --suite suite.yaml",
        "import chats.jsonl --draft scenarios.yaml",
    ),
)
def import_(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE...", help="JSON or JSON Lines, or a folder of them.")],
    run_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="A name for the run. By default, one with the time.")
    ] = None,
    suite: Annotated[Path | None, typer.Option(metavar="FILE", help="Apply this suite's checks.")] = None,
    draft: Annotated[Path | None, typer.Option(metavar="FILE", help="Also draft scenarios, in this YAML file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a run of recorded conversations.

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
        output.say(f"Scenarios drafted in {draft}: {made.drafted:,}. They hold real users' words; read before sharing.")
    output.say(f"Next: tokenfloor report {shlex.quote(run_id)}")
