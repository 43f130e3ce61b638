"""`report`."""

from pathlib import Path
from typing import Annotated

import typer

from tokenfloor.cli import output
from tokenfloor.cli.options import AsJson, ConfigPath, Run, examples
from tokenfloor.cli.reporting import recall, write_whole
from tokenfloor.core.errors import InputError

app = typer.Typer()


@app.command(
    epilog=examples(
        "report nightly",
        "report nightly --html report.html",
        "report ./baseline --junit junit.xml --markdown > comment.md",
    )
)
def report(
    run: Run,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write one page, with the transcripts.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Show a run's results, with their uncertainty.

    It exits as the run did: 0 passed, 1 the gate failed, 3 incomplete. The files are written in each case.
    """
    from tokenfloor.analysis.data import read_results
    from tokenfloor.app.lookup import find_run
    from tokenfloor.archive import Archive
    from tokenfloor.cli.closing import next_command, print_summary
    from tokenfloor.reports.contents import build_report, report_document
    from tokenfloor.reports.html.document import report_page
    from tokenfloor.reports.junit import report_junit
    from tokenfloor.reports.markdown import report_markdown
    from tokenfloor.reports.terminal_report import report_view

    if markdown and as_json:
        raise InputError("--markdown cannot go with --json; keep one.")
    if html and junit and html.resolve() == junit.resolve():
        raise InputError("--html and --junit name the same file; give each its own.")
    with find_run(run, config_path, output.warn) as found:
        if found.folder is None:
            output.warn(f"Run {run!r} is still running, so there is no report yet, and no file was written.")
            if not markdown:
                print_summary(found.summary, None, as_json, next_command(found.summary, config_path, found.submitted))
            raise typer.Exit(3)
    built = build_report(read_results(Archive(found.folder)), recall)
    for path, lay_out in ((html, report_page), (junit, report_junit)):
        if path:
            write_whole(path, lay_out(built))
    if as_json:
        output.document(report_document(built) | {"archive": str(found.folder)})
    elif markdown:
        output.lines([report_markdown(built)])
    else:
        output.show(report_view(built))
    for path in filter(None, (html, junit)):
        output.warn(f"Wrote {path}")
    raise typer.Exit(found.summary.exit_status)
