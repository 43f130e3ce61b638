"""What could be changed, and what each change would save."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tokenfloor.core.plan import Lever, Plan
from tokenfloor.planning import changes
from tokenfloor.planning.pricing import price
from tokenfloor.planning.workload import ESCALATED, SCREENING, SUMMARY, SUMMARY_TOKENS, ZERO, CallGroup, Workload


class _Option(NamedTuple):
    name: str
    change: str
    catch: str
    workload: Workload


def levers(workload: Workload, plan: Plan) -> tuple[Lever, ...]:
    """Ranked by the part of the bill that each saves, plus the part of the time."""

    def worth(lever: Lever) -> float:
        of_bill = float((lever.saves_usd or 0) / plan.cost_usd) if plan.cost_usd else 0
        return of_bill + ((lever.saves_seconds or 0) / plan.wall_seconds if plan.wall_seconds else 0)

    priced = (_priced(option, plan) for option in _options(workload, plan) if option.workload != workload)
    useful = (lever for lever in priced if worth(lever) > 0 or (lever.name == "more_scenarios" and worth(lever)))
    return tuple(sorted(useful, key=worth, reverse=True))


def _priced(option: _Option, before: Plan) -> Lever:
    after = price(option.workload)
    return Lever(
        name=option.name,
        change=option.change,
        catch=option.catch,
        saves_usd=None if before.cost_usd is None or after.cost_usd is None else before.cost_usd - after.cost_usd,
        saves_seconds=(
            None
            if before.wall_seconds is None or after.wall_seconds is None
            else round(before.wall_seconds - after.wall_seconds, 3)
        ),
        cost_usd=after.cost_usd,
        floor_seconds=after.floor_seconds,
        wall_seconds=after.wall_seconds,
    )


def _options(workload: Workload, plan: Plan) -> Iterator[_Option]:
    yield _Option(
        "caching",
        "Cache instructions and tool definitions",
        "They must come first, and be the same bytes in every call.",
        changes.cached(workload),
    )
    if scoring := [group for group in workload.groups if changes.scores_a_turn(group)]:
        yield from _judging(workload, scoring)
    agent = [group for group in workload.groups if group.role == "agent"]
    above = int(round(max((group.history_tokens for group in agent), default=ZERO) / 3 / 100) * 100)
    if above >= 2 * SUMMARY_TOKENS and not workload.context_held and all(group.step != SUMMARY for group in agent):
        yield _Option(
            "compaction",
            f"Summarise history above {above:,} tokens",
            f"It changes the agent under test: a summary of {SUMMARY_TOKENS} tokens loses detail.",
            changes.compacted(workload, above, SUMMARY_TOKENS),
        )
    if fewer := workload.scenarios // 2:
        catch = "Less is covered, and intervals are about 40% wider."
        yield _Option("fewer_scenarios", f"Cut scenarios to {fewer:,}", catch, changes.resized(workload, fewer))
    more, catch = 2 * workload.scenarios, "More is covered, and intervals are about 30% narrower."
    yield _Option("more_scenarios", f"Raise scenarios to {more:,}", catch, changes.resized(workload, more))
    if plan.binding == "allowance":
        yield _Option(
            "another_allowance",
            "Add a second allowance of the same size",
            "A second key of the same organisation adds nothing.",
            changes.doubled_allowance(workload, plan.meters[0].allowance),
        )


def _judging(workload: Workload, scoring: list[CallGroup]) -> Iterator[_Option]:
    turn = max(group.turn for group in scoring) // 3 + 1
    yield _Option(
        "judge_from_turn", f"Judge from turn {turn}", "Earlier turns get no score.", changes.judged_from(workload, turn)
    )
    models = {group.model: group for group in workload.groups if group.price}
    if models and all(group.step != SCREENING for group in scoring):
        cheapest = min(models.values(), key=lambda group: replace(scoring[0], price=group.price).cost_each() or ZERO)
        yield _Option(
            "screening_judge",
            f"Screen turns with the cheapest model ({cheapest.model})",
            f"A hypothesis: that it finds the bad turns, and sends {ESCALATED:.0%} to the judge.",
            changes.screened(workload, cheapest, ESCALATED),
        )
