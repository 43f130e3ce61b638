"""What the allowances of a run show that its owner should know."""

from collections.abc import Iterator, Sequence

from tokenfloor.core.summary import Allowance


def about_allowances(allowances: Sequence[Allowance]) -> list[str]:
    return list(dict.fromkeys(notice for allowance in allowances for notice in _about(allowance)))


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
