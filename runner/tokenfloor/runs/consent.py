"""Asks before a surprising bill: a plan above `ask_above_usd`, or a run that has spent far more than its plan."""

from decimal import Decimal

from tokenfloor.core.errors import InputError
from tokenfloor.runs.options import RunOptions
from tokenfloor.spec.config import is_switched_on
from tokenfloor.store import totals
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import RunStore

OVERRUN_FACTOR = 3  # a run with no cap stops at this many times its plan, unless that is under `ask_above_usd`


class ConsentNeeded(InputError):
    """The cost needs a yes, and none was given. A command on a terminal shows `situation`, and asks."""

    def __init__(self, situation: str) -> None:
        super().__init__(
            f"{situation}\nTo go ahead, give --yes or --max-cost USD, or set TOKENFLOOR_YES=1. "
            "In the APIs, those options are `yes` and `max_cost_usd`."
        )
        self.situation = situation


def check_plan(manifest: Manifest, options: RunOptions) -> None:
    """Raise ConsentNeeded if a new run is planned to cost more than `ask_above_usd`."""
    planned = manifest.planned_usd
    if planned is not None and planned > manifest.ask_above_usd and not _has_consent(options):
        raise ConsentNeeded(
            f"This run of {manifest.conversations:,} conversation{'s' * (manifest.conversations != 1)} is planned to "
            f"cost {_usd(planned)}, which is above ask_above_usd ({_usd(manifest.ask_above_usd)})."
        )


async def renew_overrun_limit(run: RunStore, manifest: Manifest, options: RunOptions) -> None:
    """Set the spend at which a run with no cap stops. Raises ConsentNeeded if the run is past it already.

    A yes takes the run's own cost so far as its new plan. store/lua/lib/spend.lua does the stopping.
    """
    header, sums = await run.header(), await run.totals()
    if manifest.planned_usd is None or options.max_cost_usd is not None or "max_cost_pico" in header:
        return
    limit = max(manifest.ask_above_usd, OVERRUN_FACTOR * manifest.planned_usd)
    limit = max(limit, Decimal(header.get("overrun_pico", 0)) / totals.PICO)
    if (spent := Decimal(totals.spent_pico(sums)) / totals.PICO) > limit:
        projected = max(spent, spent * manifest.total_turns / max(1, sums["turns"]))
        if not _has_consent(options):
            raise ConsentNeeded(
                f"Run {run.run_id!r} has spent {_usd(spent)}, against a plan of {_usd(manifest.planned_usd)}. "
                f"At that rate it will cost about {_usd(projected)} in all."
            )
        limit = OVERRUN_FACTOR * projected
    await run.set_overrun_limit(limit)


def _has_consent(options: RunOptions) -> bool:
    return options.yes or options.max_cost_usd is not None or is_switched_on("TOKENFLOOR_YES")


def _usd(amount: Decimal) -> str:
    return f"${amount:,.{2 if amount >= 1 else 4}f}"
