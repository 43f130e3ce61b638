"""What the owner of a run should know beside its figures."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tokenfloor.core.summary import Allowance
from tokenfloor.runs.stale_cassettes import gathered
from tokenfloor.spec.suite import Suite


def notices_of(
    stored: Mapping[str, str], suite: Suite, totals: Counter[str], allowances: Sequence[Allowance]
) -> tuple[str, ...]:
    about_allowances = dict.fromkeys(notice for allowance in allowances for notice in _about(allowance))
    return (*gathered(stored, suite), *_about_usage(totals), *about_allowances)


def _about_usage(totals: Counter[str]) -> Iterator[str]:
    if totals["estimated"]:
        yield f"The provider reported no usage for {totals['estimated']:,} calls, so theirs is estimated."
    if totals["reported"]:
        yield (
            f"The agent's usage and cost in {totals['reported']:,} turns are as it reported them, not as measured. "
            "Each such turn counts as one call."
        )
    if totals["budgeted"]:
        yield f"The agent reported no usage for {totals['budgeted']:,} turns, so its budget stands in."


def _about(allowance: Allowance) -> Iterator[str]:
    keys = " and ".join(map(repr, allowance.keys))
    unit = f"{allowance.meter.replace('_', ' ')} a {'day' if allowance.period_seconds > 60 else 'minute'}"
    if len(allowance.keys) > 1:
        yield f"Keys {keys} share one allowance, so together they are no faster than one."
    if allowance.source == "provider" and allowance.stated and allowance.stated != allowance.limit:
        advice = " To stay under a figure of your own, set `hold_to`." if allowance.stated < allowance.limit else ""
        yield (
            f"The config gives key {keys} {allowance.stated:,.0f} {unit}, but the provider says "
            f"{allowance.limit:,.0f}, and the run went by that.{advice}"
        )
    if allowance.source == "feel":
        yield f"Key {keys} was refused with no header to say why. By feel, it takes {allowance.limit:,.0f} {unit}."
    if allowance.other_traffic:
        yield f"Other traffic draws on the allowance of key {keys}. The run left it headroom."
