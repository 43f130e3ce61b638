"""`plan --probe`: plays a few of a suite's scenarios under a cap, so that its plan rests on a run."""

from decimal import Decimal

from tokenfloor.app.follow import Watcher
from tokenfloor.app.run import run_suite
from tokenfloor.archive import Archive, folder_of
from tokenfloor.core.errors import InputError
from tokenfloor.core.plan import Plan
from tokenfloor.planning.probe import DEFAULT_CAP_USD, probe_suite
from tokenfloor.reports.wording import counted, dollars
from tokenfloor.runs.options import RunOptions
from tokenfloor.runs.start import new_run_id
from tokenfloor.spec.config import Config
from tokenfloor.spec.suite import Suite
from tokenfloor.store.manifest import FrozenModel

WORKERS = 1  # one plays hundreds of conversations


def run_probe(suite: Suite, config: Config, before: Plan, max_cost_usd: float | None, watcher: Watcher) -> Archive:
    """State the probe's cap, play it, and return its archive. `before` is the suite's plan without it."""
    for name in suite.all_model_names():
        if None in FrozenModel.of(config, name).prices.values():
            raise InputError(
                f"--probe has a spend cap, which needs a price for model {name!r}. Give it one in {config.path}."
            )
    cap = min(DEFAULT_CAP_USD, config.ask_above_usd) if max_cost_usd is None else Decimal(str(max_cost_usd))
    if not cap:
        raise InputError(f"ask_above_usd is 0 in {config.path}, so --probe needs --max-cost USD.")
    few = probe_suite(suite, before.cost_usd or Decimal(0), cap)
    arms = f", in {counted(len(few.arms), 'arm')}" if few.arms else ""
    watcher.say(
        f"The probe plays {len(few.scenarios):,} of {counted(len(suite.scenarios), 'scenario')} once{arms}, and "
        f"spends at most {dollars(cap)}. --max-cost changes that cap."
    )
    options = RunOptions(max_cost_usd=float(cap))
    summary = run_suite(few, config, f"probe-{new_run_id(suite)}", WORKERS, options, watcher, probe=True)
    return Archive(folder_of(summary.run_id))
