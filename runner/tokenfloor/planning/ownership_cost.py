"""The cost of owning a suite: a month's bill, minutes against a budget, maintenance, and what is not covered."""

from decimal import ROUND_HALF_UP, Decimal

from tokenfloor.core.plan import CadenceLine, FourCosts, Plan, Upkeep
from tokenfloor.planning.levers import levers, resized
from tokenfloor.planning.pricing import price, round_usd
from tokenfloor.planning.workload import ONE, ZERO, Workload
from tokenfloor.spec.profile import Cadence, Costs, Maintenance


def whole_plan(workload: Workload, costs: Costs | None) -> Plan:
    """Prices a workload, and adds its levers and its four costs of ownership."""
    plan = price(workload)
    return plan.model_copy(
        update={"levers": levers(workload, plan), "costs": four_costs(workload, plan, costs) if costs else None}
    )


def four_costs(workload: Workload, plan: Plan, costs: Costs) -> FourCosts:
    lines = tuple(_line(workload, name, cadence) for name, cadence in costs.cadence.items())
    known = [line.month_usd for line in lines if line.month_usd is not None]
    month = sum(known, ZERO) if lines and len(known) == len(lines) else None
    return FourCosts(
        cadence=lines,
        month_usd=month,
        year_usd=month and month * 12,
        max_minutes=costs.max_minutes,
        in_time=_in_time(plan, costs.max_minutes),
        maintenance=_upkeep(costs.maintenance, workload.scenarios) if costs.maintenance else None,
        not_covered=tuple(costs.not_covered),
    )


def _in_time(plan: Plan, max_minutes: float | None) -> bool | None:
    if max_minutes is None:
        return None
    if plan.least_wall_seconds > max_minutes * 60:
        return False
    return None if plan.wall_seconds is None else True


def _line(workload: Workload, name: str, cadence: Cadence) -> CadenceLine:
    scenarios = min(cadence.scenarios or workload.scenarios, workload.scenarios)
    sized = resized(workload, scenarios, cadence.repeats)
    plan = price(sized)
    run = plan.cost_usd if cadence.run_usd is None else cadence.run_usd
    return CadenceLine(
        name=name,
        runs_per_month=float(cadence.runs_per_month),
        scenarios=sized.scenarios,
        repeats=sized.repeats,
        run_usd=run,
        month_usd=run and run * cadence.runs_per_month,
        wall_seconds=plan.wall_seconds,
        max_minutes=cadence.max_minutes,
        in_time=_in_time(plan, cadence.max_minutes),
    )


def _upkeep(stated: Maintenance, scenarios: int) -> Upkeep:
    def hours(grows: bool) -> Decimal:
        return sum((c.hours_per_quarter for c in stated.chores.values() if c.grows_with_scenarios == grows), ZERO)

    growing, fixed = hours(True) * scenarios / (stated.at_scenarios or scenarios), hours(False)
    quarter, day = growing + fixed, stated.hours_per_day
    if stated.route == "hours":
        days = quarter * 4 / day
        route = f"{quarter * 4:,.1f} hours a year, at {day} to the day"
    else:
        each_month = quarter and max(ONE, (quarter / 3 / day).to_integral_value(ROUND_HALF_UP))
        days = each_month * 12
        route = f"{quarter / 3:,.1f} hours a month, rounded to whole days ({each_month:,}), times 12"
    return Upkeep(
        growing_hours=round(float(growing), 3),
        fixed_hours=round(float(fixed), 3),
        route=route,
        currency=stated.currency,
        year_cost=None if stated.day_rate is None else round_usd(days * stated.day_rate),
    )
