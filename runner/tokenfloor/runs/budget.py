"""Works out how many conversations the money left under a spend cap can finish, so that a cap buys whole results."""

import math
from collections import Counter
from datetime import UTC, datetime

from tokenfloor.core.errors import InputError
from tokenfloor.ratelimit.route import month_counters
from tokenfloor.spec.config import Config, in_ci, is_switched_on
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import RunStore
from tokenfloor.store.totals import pico, spent_pico

UNMEASURED_FACTOR = 10  # how far above its plan a conversation is taken to cost, until a turn has been played
EARLY_FACTOR = 2  # later turns cost more than those measured so far, since they carry the history
SETTLED_FACTOR = 1.1


def require_lasting_month(manifest: Manifest, config: Config) -> None:
    """Raise InputError for a monthly cap whose count would be thrown away with a CI job."""
    if config.redis_url or not in_ci() or is_switched_on("TOKENFLOOR_HOME_LASTS"):
        return
    for key in (key for name in manifest.models if name in config.models for key in config.models[name].keys):
        if config.keys[key].monthly_cap_usd:
            raise InputError(
                f"The monthly_cap_usd of key {key!r} cannot be enforced: this is CI, and a private Redis forgets the "
                "month's spend when the job ends. Set TOKENFLOOR_REDIS_URL to a Redis that all jobs share, or use "
                "--max-cost instead. If every job has the same TOKENFLOOR_HOME, set TOKENFLOOR_HOME_LASTS=1."
            )


async def money_left(run: RunStore, manifest: Manifest, totals: Counter[str], config: Config | None) -> int | None:
    """The picodollars that the run can still use under its own cap and its keys' monthly caps. None if it has none."""
    used = spent_pico(totals) + totals["worst_case_pico"]
    left = [] if (cap := await run.cap_pico()) is None else [cap - used]
    in_flight, now = max(0, totals["committed_pico"] - used), datetime.now(UTC)
    for model in manifest.suite.all_model_names() if config else ():
        assert config
        names = config.models[model].keys if model in config.models else []
        caps = {name: usd for name in names if (usd := config.keys[name].monthly_cap_usd)}
        if names and len(caps) == len(names):
            each = [pico(usd) - await run.month_spent(month_counters(config, name, now)) for name, usd in caps.items()]
            left.append(sum(each) + in_flight)
    # A call is sent only if its worst case fits, so that much is never usable.
    return min(left) - totals["largest_stake_pico"] if left else None


def affordable(manifest: Manifest, totals: Counter[str], left_pico: int) -> int | None:
    """How many conversations may be under way, if each is to be finished. None if the money covers the whole run.

    It is at least one, so that the last of the money is used, and the cap itself stops the run.
    """
    turns_each = manifest.total_turns / manifest.conversations
    planned = pico(manifest.planned_usd) / manifest.conversations if manifest.planned_usd else 0
    if not totals["turns"] or not spent_pico(totals):
        cost_each = UNMEASURED_FACTOR * planned
    else:
        measured = spent_pico(totals) / totals["turns"] * turns_each
        finished = min(1, (totals["passed"] + totals["failed"]) * turns_each / totals["turns"])
        cost_each = (1 - finished) * EARLY_FACTOR * max(measured, planned) + finished * SETTLED_FACTOR * measured
    unfinished = manifest.conversations - totals["passed"] - totals["failed"] - totals["errored"]
    if not cost_each or left_pico >= cost_each * unfinished:
        return None
    return max(1, math.floor(left_pico / (cost_each * _longest_over_mean(manifest))))


def _longest_over_mean(manifest: Manifest) -> float:
    """The longest conversations are played first, so the mean cost would start too many of them."""
    plan = manifest.plan
    if not plan or not plan.serial_seconds:
        return 1
    return max(1, plan.longest_conversation_seconds * plan.conversations / plan.serial_seconds)
