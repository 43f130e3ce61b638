"""How a command that has a run's summary ends."""

import shlex
from pathlib import Path

from tokenfloor.cli import output
from tokenfloor.core.summary import Summary
from tokenfloor.reports.summary import summary_view


def print_summary(summary: Summary, folder: Path | None, as_json: bool, next_command: str) -> None:
    if as_json:
        output.document(summary.model_dump(mode="json") | {"archive": folder and str(folder)})
    else:
        output.show(summary_view(summary, folder, next_command))


def resume_command(run_id: str, config: Path | None) -> str:
    return shlex.join(["tokenfloor", "resume", run_id, *(["--config", str(config)] if config else [])])
