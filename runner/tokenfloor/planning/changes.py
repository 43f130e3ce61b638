"""Changes to a workload, each giving another workload."""

from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal

from tokenfloor.planning.workload import SCREENING, SUMMARY, ZERO, CallGroup, Pool, Workload, side_by_side


def resized(workload: Workload, scenarios: int, repeats: int | None = None) -> Workload:
    """The scenarios that come or go are taken to be like the mean of the others."""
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
    """Instructions and tool definitions are read from the cache, where nothing is cached yet."""

    def with_cache(group: CallGroup) -> CallGroup:
        if group.cache_read_tokens or group.cache_write_tokens or group.prefix_tokens < group.least_cached:
            return group
        return replace(group, cache_read_tokens=group.prefix_tokens)

    return replace(workload, groups=tuple(map(with_cache, workload.groups)))


def scores_a_turn(group: CallGroup) -> bool:
    return group.role == "judge" and group.step in ("", SCREENING)


def judged_from(workload: Workload, turn: int) -> Workload:
    return replace(workload, groups=tuple(g for g in workload.groups if not (scores_a_turn(g) and g.turn < turn)))


def screened(workload: Workload, like: CallGroup, escalated: Decimal) -> Workload:
    """The model of `like` scores every turn, and the judge looks again at a part of them."""
    groups = []
    for group in workload.groups:
        if scores_a_turn(group):
            groups += [replace(_on_model(group, like), step=SCREENING), _times(group, escalated)]
        else:
            groups.append(group)
    return replace(workload, groups=tuple(groups))


def compacted(workload: Workload, above_tokens: int, summary_tokens: int) -> Workload:
    """A summary is a call of its own, which reads the history that it replaces."""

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


def doubled_allowance(workload: Workload, name: str) -> Workload:
    pools = (Pool(name, side_by_side([p.limits] * 2)) if p.name == name else p for p in workload.allowances)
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
    """The oldest goes, and that is the part which a cache holds."""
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
