"""tokenfloor from Python. Each function blocks and prints nothing; `tokenfloor.aio` has the async forms.

Bad input raises InputError, and any other trouble a TokenfloorError.
"""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from os import PathLike, fspath
from pathlib import Path
from typing import Any
from warnings import warn

from tokenfloor.analysis import comparison
from tokenfloor.analysis.comparison import Comparison
from tokenfloor.app import lookup
from tokenfloor.app.earlier_runs import EarlierRun, NothingToPlay, find_side
from tokenfloor.app.follow import Unwatched
from tokenfloor.app.run import Interrupts, chosen_suite, resume_run, run_suite
from tokenfloor.app.submit import cancel_run, submit_again, submit_suite, watch_run
from tokenfloor.core.baseline import Tolerance
from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.core.plan import Plan
from tokenfloor.core.results import Outcome
from tokenfloor.core.summary import Summary
from tokenfloor.core.transcript import Turn
from tokenfloor.planning.ownership_cost import whole_plan
from tokenfloor.planning.planner import workload_of
from tokenfloor.runs.consent import ConsentNeeded
from tokenfloor.runs.options import Choice, RunOptions
from tokenfloor.spec.config import load_config
from tokenfloor.spec.suite import Scenario, Suite

__all__ = [
    "Choice",
    "Comparison",
    "ConsentNeeded",
    "Conversation",
    "InputError",
    "NothingToPlay",
    "Plan",
    "RunOptions",
    "Scenario",
    "Suite",
    "Summary",
    "TokenfloorError",
    "Tolerance",
    "cancel",
    "compare",
    "conversations",
    "list_runs",
    "plan",
    "resubmit",
    "resume",
    "run",
    "status",
    "submit",
    "wait",
]

File = str | PathLike[str]
AnySuite = File | Suite | Mapping[str, Any]
_WHOLE_SUITE, _DEFAULT_OPTIONS = Choice(), RunOptions()

INTERRUPTS: ContextVar[Interrupts | None] = ContextVar("interrupts", default=None)  # set by the async forms


class Conversation(Outcome):
    """A conversation's outcome, with its turns."""

    turns: tuple[Turn, ...] = ()


def run(
    suite: AnySuite,
    *,
    run_id: str | None = None,
    workers: int = 2,
    choice: Choice = _WHOLE_SUITE,
    options: RunOptions = _DEFAULT_OPTIONS,
    config: File | None = None,
    against: File | None = None,
    tolerance: Tolerance | None = None,
    reuse: File | None = None,
    failed: File | None = None,
    play_from: str | None = None,
    turn: int | None = None,
    stateless: bool = False,
) -> Summary:
    """Play a suite to its end, on workers of its own. `against`, `reuse`, `failed` or `play_from` names an earlier run.

    With `failed`, it raises NothingToPlay if nothing failed in that run.
    """
    earlier = EarlierRun(
        against=_name(against),
        tolerance=tolerance,
        reuse=_name(reuse),
        failed=_name(failed),
        play_from=play_from,
        turn=turn,
        stateless=stateless,
    )
    chosen, settings, run_id = chosen_suite(_source(suite), _path(config), run_id, choice)
    chosen, builds_on = earlier.read(chosen, _path(config), warn)
    return run_suite(chosen, settings, run_id, workers, options, Unwatched(), builds_on, interrupts=INTERRUPTS.get())


def resume(
    run_id: str, *, workers: int = 2, options: RunOptions = _DEFAULT_OPTIONS, config: File | None = None
) -> Summary:
    """Finish a run, on workers of its own."""
    return resume_run(_id(run_id, config), load_config(_path(config)), workers, options, Unwatched(), INTERRUPTS.get())


def submit(
    suite: AnySuite,
    *,
    run_id: str | None = None,
    choice: Choice = _WHOLE_SUITE,
    options: RunOptions = _DEFAULT_OPTIONS,
    config: File | None = None,
) -> Summary:
    """Hand a suite to the standing workers, and return at once."""
    return submit_suite(*chosen_suite(_source(suite), _path(config), run_id, choice), options, None)


def resubmit(run_id: str, *, options: RunOptions = _DEFAULT_OPTIONS, config: File | None = None) -> Summary:
    """Submit what is left of a run to the standing workers, and return at once."""
    return submit_again(_id(run_id, config), load_config(_path(config)), options, None)


def wait(run_id: str, *, seconds: float | None = None, config: File | None = None) -> Summary:
    """Wait until the run stops. After `seconds` it raises TimeoutError, and the run goes on."""
    interrupts = INTERRUPTS.get()
    watcher = _UntilInterrupted(interrupts) if interrupts else Unwatched()
    return watch_run(_id(run_id, config), _path(config), watcher, seconds).summary


def cancel(run_id: str, *, config: File | None = None) -> Summary:
    """Cancel a run. One that has stopped already is left as it is."""
    return cancel_run(_id(run_id, config), _path(config)).summary


def status(run: File, *, config: File | None = None) -> Summary:
    """Return a run's summary. `run` is an id, an archive's folder, or `latest`."""
    with lookup.find_run(fspath(run), _path(config), warn) as found:
        return found.reported_summary()


def list_runs(*, config: File | None = None) -> list[Summary]:
    """List all runs, newest first."""
    return lookup.list_runs(_path(config), warn)


def conversations(run: File, *, config: File | None = None) -> list[Conversation]:
    """List the conversations that have ended in a run that has stopped, with their grades and turns."""
    archive = lookup.ended_run(fspath(run), _path(config), warn)
    turns = {transcript.conversation: transcript.turns for transcript in archive.transcripts()}
    return [Conversation(**dict(outcome), turns=turns.get(outcome.conversation, ())) for outcome in archive.outcomes()]


def plan(
    suite: AnySuite, *, choice: Choice = _WHOLE_SUITE, overrides: Sequence[str] = (), config: File | None = None
) -> Plan:
    """Estimate a run's cost and time, calling no model. Each override is NAME=VALUE, as `plan --set` takes it."""
    chosen, settings, _ = chosen_suite(_source(suite), _path(config), None, choice, save_tool_lists=False)
    return whole_plan(workload_of(chosen, settings, overrides), chosen.costs)


def compare(a: File, b: File, *, tolerance: Tolerance | None = None, config: File | None = None) -> Comparison:
    """Compare `b` with the baseline `a`. Each is RUN, RUN@ARM or RUN#REPEAT. With a tolerance, it has a `gate`."""
    first, second = (find_side(fspath(name), _path(config), warn)[0] for name in (a, b))
    return comparison.compare(first, second, tolerance)


class _UntilInterrupted(Unwatched):
    """A watcher that ends the waiting once it is interrupted."""

    interval_seconds = 0.5

    def __init__(self, interrupts: Interrupts) -> None:
        self._interrupts = interrupts

    def show(self, summary: Summary) -> None:
        if self._interrupts.acquire(blocking=False):
            raise TokenfloorError("The wait was cancelled.")


def _source(suite: AnySuite) -> Path | Suite | Mapping[str, Any]:
    return Path(suite) if isinstance(suite, str | PathLike) else suite


def _id(run_id: str, config: File | None) -> str:
    return lookup.resolve_latest(run_id, _path(config), warn)


def _path(file: File | None) -> Path | None:
    return None if file is None else Path(file)


def _name(run: File | None) -> str | None:
    return None if run is None else fspath(run)
