"""Turns a workload into a plan: its tokens, its cost and its duration."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal

from tokenfloor.core.plan import Plan, RolePlan, TurnLine
from tokenfloor.core.summary import Calls
from tokenfloor.core.usage import ROLES, Usage
from tokenfloor.planning.timing import DAY, Timing, timing
from tokenfloor.planning.workload import ZERO, CallGroup, Workload, exact

Priced = tuple[CallGroup, Decimal | None]  # with the cost of one call

_TOKEN_COLUMNS = [name for name in TurnLine.model_fields if name.endswith("_tokens")]


def price(workload: Workload) -> Plan:
    """Return a workload's plan, without levers."""
    priced = [(group, group.cost_each()) for group in workload.groups]
    fees = sum((tool.calls * tool.fee_usd for tool in workload.tools), ZERO)
    cost = _total(((g.calls, each) for g, each in priced), fees)
    time, workers = timing(workload), min(workload.workers, workload.conversations)
    low = _total(((_or(g.fewest_calls, g.calls), each) for g, each in priced), fees)
    high = _total(((_or(g.most_calls, g.calls), each) for g, each in priced), fees)
    if cost and low is not None and high is not None and workload.probe and workload.probe.margin:
        factor = 1 + exact(workload.probe.margin)  # costs are skewed, so the range is in proportion
        low, high = min(low, round_usd(cost / factor)), max(high, round_usd(cost * factor))
    return Plan(
        name=workload.name,
        basis=workload.basis,
        calibrated_from=workload.calibrated_from,
        probe=workload.probe,
        guessed=workload.guessed,
        scenarios=workload.scenarios,
        conversations=workload.conversations,
        usage=_usage(workload.groups),
        cost_usd=cost,
        cost_low_usd=low,
        cost_high_usd=high,
        tool_fees_usd=round_usd(fees),
        roles={role: _role([pair for pair in priced if pair[0].role == role], cost) for role in ROLES},
        floor_seconds=None if time.unpaced else time.floor_seconds,
        wall_seconds=None if time.unpaced else time.wall_seconds,
        binding=None if time.unpaced else time.binding,
        least_wall_seconds=time.wall_seconds,
        longest_conversation_seconds=time.longest_seconds,
        serial_seconds=time.serial_seconds,
        workers=workers,
        naive_seconds=round(time.serial_seconds / workers, 3),
        meters=time.meters,
        notices=(*workload.notices, *_notices(workload, time)),
        assumptions=workload.assumptions,
    )


def turn_ledger(workload: Workload) -> Iterator[TurnLine]:
    """Lists the calls of one conversation of each kind, turn by turn."""
    tracks = {track: n for n, track in enumerate(dict.fromkeys((g.arm, g.track) for g in workload.groups))}
    for group in sorted(workload.groups, key=lambda g: (tracks[g.arm, g.track], g.turn)):
        if group.calls:
            calls = group.calls / group.conversations
            yield TurnLine(
                **{name: getattr(group, name) for name in ("arm", "track", "turn", "role", "step", "model")},
                **{name: round(getattr(group, name)) for name in _TOKEN_COLUMNS},
                calls=round(float(calls), 6),
                cost_usd=_total([(calls, group.cost_each())]),
            )


def round_usd(amount: Decimal) -> Decimal:
    """Rounds away the digits that a mean such as 1/3 leaves, far below the price of any token."""
    return Decimal(f"{amount:.12f}".rstrip("0").rstrip("."))


def _or(stated: Decimal | None, otherwise: Decimal) -> Decimal:
    return otherwise if stated is None else stated


def _total(counted: Iterable[tuple[Decimal, Decimal | None]], total: Decimal = ZERO) -> Decimal | None:
    for calls, each in counted:
        if calls:
            if each is None:
                return None
            total += calls * each
    return round_usd(total)


def _usage(groups: Sequence[CallGroup]) -> Calls:
    tokens = {name: round(sum(g.calls * getattr(g, name) for g in groups)) for name in Usage.model_fields}
    return Calls(calls=round(sum((group.calls for group in groups), ZERO)), **tokens)


def _role(priced: list[Priced], whole: Decimal | None) -> RolePlan:
    cost = _total((group.calls, each) for group, each in priced)
    share = round(float(cost / whole), 6) if whole and cost is not None else None
    return RolePlan(**dict(_usage([group for group, _ in priced])), cost_usd=cost, share=share)


def _caching_loss(groups: Sequence[CallGroup]) -> Decimal:
    """Return what the calls that write to a cache cost beyond the same calls with no cache."""
    writers = {(group.role, group.model) for group in groups if group.cache_write_tokens}
    loss = ZERO
    for group in (group for group in groups if (group.role, group.model) in writers):
        uncached = replace(group, cache_read_tokens=ZERO, cache_write_tokens=ZERO)
        loss += group.calls * ((group.cost_each() or ZERO) - (uncached.cost_each() or ZERO))
    return loss


def _notices(workload: Workload, time: Timing) -> Iterator[str]:
    if unpriced := dict.fromkeys(group.model for group in workload.groups if group.calls and group.price is None):
        yield f"No price is known for {', '.join(unpriced)}, so the cost is unknown. Set its `price`."
    if time.unpaced:
        advice = "Set `limits`" + (", or let a run learn them" if workload.basis == "suite" else "")
        yield f"No rate limit is known for {', '.join(time.unpaced)}, so the floor is unknown. {advice}."
    if (loss := round(_caching_loss(workload.groups), 2)) > 0:
        yield f"Writing to the cache is planned to cost ${loss:,} more than reading from it saves."
    for meter in time.meters:
        if meter.period_seconds == DAY and meter.charged > meter.limit:
            yield (
                f"The run needs {meter.charged:,.0f} {meter.meter} and {meter.allowance} allows {meter.limit:,.0f} "
                "a day, so it will stop before the end."
            )
