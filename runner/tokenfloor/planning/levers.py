"""Levers: the changes that could be made to a workload, and the money and time that each would save."""

from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

from tokenfloor.core.plan import Lever, Plan
from tokenfloor.planning.pricing import price
from tokenfloor.planning.workload import (
    ESCALATED,
    SCREENING,
    SUMMARY,
    SUMMARY_TOKENS,
    VERDICT,
    ZERO,
    AllowanceLimits,
    CallGroup,
    Workload,
    sum_limits,
)
from tokenfloor.providers.prices import scaled

SCORE_TOKENS = 45  # a turn's score with a sentence of reason, in one pass


def resized(workload: Workload, scenarios: int, repeats: int | None = None) -> Workload:
    """Scales a workload to another number of scenarios, all taken to be like the mean one."""
    repeats = repeats or workload.repeats
    factor = Decimal(scenarios * repeats) / (workload.scenarios * workload.repeats)
    return replace(
        workload,
        scenarios=scenarios,
        repeats=repeats,
        conversations=round(workload.conversations * factor),
        groups=tuple(replace(_times(g, factor), conversations=g.conversations * factor) for g in workload.groups),
        tools=tuple(replace(t, calls=t.calls * factor, conversations=t.conversations * factor) for t in workload.tools),
    )


def cached(workload: Workload) -> Workload:
    """Reads instructions and tool definitions from the cache, in calls that cache nothing yet."""

    def with_cache(group: CallGroup) -> CallGroup:
        if group.cache_read_tokens or group.cache_write_tokens or group.prefix_tokens < group.least_cached:
            return group
        return replace(group, cache_read_tokens=group.prefix_tokens)

    return replace(workload, groups=tuple(map(with_cache, workload.groups)))


def scores_a_turn(group: CallGroup) -> bool:
    return group.role == "judge" and group.step in ("", SCREENING)


def judged_from(workload: Workload, turn: int) -> Workload:
    return replace(workload, groups=tuple(g for g in workload.groups if not (scores_a_turn(g) and g.turn < turn)))


def in_one_pass(workload: Workload) -> Workload:
    """Drops the calls that score turns. The verdict gives their scores, and reads no history from the cache."""
    scoring = [group for group in workload.groups if scores_a_turn(group)]

    def with_scores(verdict: CallGroup) -> CallGroup:
        turns = {g.turn for g in scoring if (g.arm, g.track) == (verdict.arm, verdict.track) and g.turn <= verdict.turn}
        if verdict.role != "judge" or verdict.step != VERDICT or not turns:
            return verdict
        output = verdict.output_tokens + len(turns) * SCORE_TOKENS
        seconds = verdict.seconds * float(output / (verdict.output_tokens or output))
        return replace(verdict, output_tokens=output, seconds=seconds, cache_read_tokens=ZERO, cache_write_tokens=ZERO)

    return replace(workload, groups=tuple(with_scores(g) for g in workload.groups if not scores_a_turn(g)))


def screened(workload: Workload, like: CallGroup, escalated: Decimal) -> Workload:
    """Has the model of `like` score every turn, and the judge rescore the `escalated` share."""
    groups = []
    for group in workload.groups:
        if scores_a_turn(group):
            groups += [replace(_on_model(group, like), step=SCREENING), _times(group, escalated)]
        else:
            groups.append(group)
    return replace(workload, groups=tuple(groups))


def compacted(workload: Workload, above_tokens: int, summary_tokens: int) -> Workload:
    """Summarises the agent's history above a size. Each summary is a call that reads the history it replaces."""

    def groups() -> Iterator[CallGroup]:
        answering = {(g.arm, g.track): g for g in workload.groups if g.role == "agent"}  # the last, so no cheaper step
        dropped: dict[tuple[str | None, str], Decimal] = {}
        for group in sorted(workload.groups, key=lambda group: group.turn):
            if group.role != "agent":
                yield group
                continue
            track = group.arm, group.track
            shown = _without_history(group, dropped.get(track, ZERO))
            if shown.history_tokens > above_tokens:
                calls = min(group.calls, group.conversations)
                summary = replace(shown, step=SUMMARY, calls=calls, fewest_calls=None, most_calls=None)
                yield replace(_on_model(summary, answering[track]), output_tokens=Decimal(summary_tokens))
                dropped[track] = group.history_tokens - summary_tokens
                shown = _without_history(group, dropped[track])
            yield shown

    return replace(workload, groups=tuple(groups()), context_held=True)


def on_flex(workload: Workload) -> Workload:
    factors = {(role, model): factor for role, model, factor in workload.flex_factors}

    def discounted(group: CallGroup) -> CallGroup:
        factor = factors.get((group.role, group.model))
        return replace(group, price=scaled(group.price, factor)) if factor and group.price else group

    return replace(workload, groups=tuple(map(discounted, workload.groups)))


def doubled_allowance(workload: Workload, name: str) -> Workload:
    pools = (AllowanceLimits(name, sum_limits([p.limits] * 2)) if p.name == name else p for p in workload.allowances)
    return replace(workload, allowances=tuple(pools))


def _on_model(group: CallGroup, like: CallGroup) -> CallGroup:
    return replace(group, model=like.model, price=like.price, allowances=like.allowances, rules=like.rules)


def _times(group: CallGroup, factor: Decimal) -> CallGroup:
    return replace(
        group,
        calls=group.calls * factor,
        fewest_calls=group.fewest_calls and group.fewest_calls * factor,
        most_calls=group.most_calls and group.most_calls * factor,
    )


def _without_history(group: CallGroup, tokens: Decimal) -> CallGroup:
    """Drops the oldest `tokens` of history, which are the part that a cache holds."""
    if not (gone := min(tokens, group.history_tokens)):
        return group
    left = group.input_tokens - gone
    read = max(min(group.cache_read_tokens, group.prefix_tokens), group.cache_read_tokens - gone)
    return replace(
        group,
        history_tokens=group.history_tokens - gone,
        cache_read_tokens=read,
        cache_write_tokens=min(group.cache_write_tokens, left - read),
        text_bytes=group.text_bytes * left / group.input_tokens,
    )


class _Option(NamedTuple):
    name: str
    change: str
    catch: str
    workload: Workload


def levers(workload: Workload, plan: Plan) -> tuple[Lever, ...]:
    """Prices each lever, and ranks them by the share of the cost saved plus the share of the time."""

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
        "They must come first, and be exactly the same in every call.",
        cached(workload),
    )
    catch = (
        "Not every model has it. Replies are slower and may wait for capacity. The time shown does not include that."
    )
    yield _Option("flex", "Use the flex tier", catch, on_flex(workload))
    if scoring := [group for group in workload.groups if scores_a_turn(group)]:
        yield from _judging(workload, scoring)
    agent = [group for group in workload.groups if group.role == "agent"]
    above = int(round(max((group.history_tokens for group in agent), default=ZERO) / 3 / 100) * 100)
    if above >= 2 * SUMMARY_TOKENS and not workload.context_held and all(group.step != SUMMARY for group in agent):
        yield _Option(
            "compaction",
            f"Summarise history above {above:,} tokens",
            f"It changes the agent under test: a summary of {SUMMARY_TOKENS} tokens loses detail.",
            compacted(workload, above, SUMMARY_TOKENS),
        )
    if fewer := workload.scenarios // 2:
        catch = "You test fewer cases, and confidence intervals are about 40% wider."
        yield _Option("fewer_scenarios", f"Cut scenarios to {fewer:,}", catch, resized(workload, fewer))
    more, catch = 2 * workload.scenarios, "You test more cases, and confidence intervals are about 30% narrower."
    yield _Option("more_scenarios", f"Raise scenarios to {more:,}", catch, resized(workload, more))
    if plan.binding == "allowance":
        yield _Option(
            "another_allowance",
            "Add a second rate limit of the same size",
            "A second key in the same organisation does not help, because it shares the rate limit.",
            doubled_allowance(workload, plan.meters[0].allowance),
        )


def _judging(workload: Workload, scoring: list[CallGroup]) -> Iterator[_Option]:
    turn = max(group.turn for group in scoring) // 3 + 1
    yield _Option(
        "judge_from_turn", f"Judge from turn {turn}", "Earlier turns get no score.", judged_from(workload, turn)
    )
    if any(group.step == VERDICT for group in workload.groups):
        catch = "The judge scores each turn knowing what came later."
        yield _Option("one_pass", "Judge all turns in one call", catch, in_one_pass(workload))
    models = {group.model: group for group in workload.groups if group.price}
    if models and all(group.step != SCREENING for group in scoring):
        cheapest = min(models.values(), key=lambda group: replace(scoring[0], price=group.price).cost_each() or ZERO)
        yield _Option(
            "screening_judge",
            f"Screen turns with the cheapest model ({cheapest.model})",
            f"This assumes that the screening model finds the bad turns, and sends {ESCALATED:.0%} of all turns to "
            "the judge.",
            screened(workload, cheapest, ESCALATED),
        )
