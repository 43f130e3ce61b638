"""tokenfloor from Python. Each function blocks, prints nothing and returns the summary that `--json` shows.

Bad input raises InputError, and any other trouble a TokenfloorError. From async code, use `asyncio.to_thread`.
"""

from os import PathLike
from pathlib import Path
from warnings import warn

from tokenfloor.app import lookup
from tokenfloor.app.follow import Unwatched
from tokenfloor.app.run import chosen_suite, resume_run, run_suite
from tokenfloor.app.submit import cancel_run, submit_again, submit_suite, watch_run
from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.core.summary import Summary
from tokenfloor.runs.options import Choice, RunOptions
from tokenfloor.spec.config import load_config

__all__ = [
    "Choice",
    "InputError",
    "RunOptions",
    "Summary",
    "TokenfloorError",
    "cancel",
    "list_runs",
    "resubmit",
    "resume",
    "run",
    "status",
    "submit",
    "wait",
]

File = str | PathLike[str]
_WHOLE_SUITE, _DEFAULT_OPTIONS = Choice(), RunOptions()


def run(
    suite: File,
    *,
    run_id: str | None = None,
    workers: int = 2,
    choice: Choice = _WHOLE_SUITE,
    options: RunOptions = _DEFAULT_OPTIONS,
    config: File | None = None,
) -> Summary:
    """Play a suite to its end, on workers of its own."""
    return run_suite(*chosen_suite(Path(suite), _path(config), run_id, choice), workers, options, Unwatched())


def resume(
    run_id: str, *, workers: int = 2, options: RunOptions = _DEFAULT_OPTIONS, config: File | None = None
) -> Summary:
    """Finish a run, on workers of its own."""
    return resume_run(_id(run_id, config), load_config(_path(config)), workers, options, Unwatched())


def submit(
    suite: File,
    *,
    run_id: str | None = None,
    choice: Choice = _WHOLE_SUITE,
    options: RunOptions = _DEFAULT_OPTIONS,
    config: File | None = None,
) -> Summary:
    """Hand a suite to the standing workers, and return at once."""
    return submit_suite(*chosen_suite(Path(suite), _path(config), run_id, choice), options, None)


def resubmit(run_id: str, *, options: RunOptions = _DEFAULT_OPTIONS, config: File | None = None) -> Summary:
    """Hand what is left of a run to the standing workers, and return at once."""
    return submit_again(_id(run_id, config), load_config(_path(config)), options, None)


def wait(run_id: str, *, seconds: float | None = None, config: File | None = None) -> Summary:
    """Wait until the run stops. After `seconds` it raises TimeoutError, and the run goes on."""
    return watch_run(_id(run_id, config), _path(config), Unwatched(), seconds).summary


def cancel(run_id: str, *, config: File | None = None) -> Summary:
    """Cancel a run. One that has stopped already is left as it is."""
    return cancel_run(_id(run_id, config), _path(config)).summary


def status(run: File, *, config: File | None = None) -> Summary:
    """Return a run's summary. `run` is an id, an archive's folder, or `latest`."""
    with lookup.find_run(str(run), _path(config), warn) as found:
        return found.summary


def list_runs(*, config: File | None = None) -> list[Summary]:
    """List all runs, newest first."""
    return lookup.list_runs(_path(config), warn)


def _id(run_id: str, config: File | None) -> str:
    return lookup.resolve_latest(run_id, _path(config), warn)


def _path(file: File | None) -> Path | None:
    return None if file is None else Path(file)
