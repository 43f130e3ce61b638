"""Terminal output of `keys list`, `keys probe` and `keys what-if`."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from tokenfloor.core.limits import KeyFacts, ModelLimits
from tokenfloor.core.plan import Need, WhatIf
from tokenfloor.reports.plan_wording import caveats, is_a_guess, time_or_unknown
from tokenfloor.reports.terminal import label_grid, text_table
from tokenfloor.reports.wording import dollars, duration, one_line

MIN_SAVING = 0.02  # a smaller share of the time or the cost is not worth mentioning


def keys_view(keys: Sequence[KeyFacts]) -> RenderableType:
    parts: list[RenderableType] = []
    for facts in keys:
        rows = label_grid()
        for label, text in _rows(facts):
            rows.add_row(label, one_line(text))
        parts += [Text.assemble((one_line(facts.key), "bold"), f" ({facts.provider}, {facts.base_url})"), rows, ""]
    if not any(facts.probe or facts.organisation for facts in keys):
        parts.append("`tokenfloor keys probe` asks the provider for the real limits, with one tiny call on each key.")
    return Group(*parts)


def _rows(facts: KeyFacts) -> Iterator[tuple[str, str]]:
    yield "Secret", facts.secret
    if facts.probe:
        yield "Probe", facts.probe.error or f"answered on {facts.probe.model}, for {dollars(facts.probe.cost_usd)}"
    if facts.organisation:
        yield "Account", facts.organisation
    elif facts.probe and not facts.probe.error:
        yield "Account", "The provider does not say. If this key shares a rate limit with another key, set `shares`."
    if facts.shares_with:
        yield "Shared", f"with {', '.join(facts.shares_with)}: together they are no faster than one"
    if facts.held_to:
        yield "Held to", ", ".join(limit_text(name, limit) for name, limit in facts.held_to.items())
    for index, model in enumerate(facts.models):
        yield "" if index else "Limits", f"{model.model}: {_limits(model)}"
    answered = facts.probe.model if facts.probe and not facts.probe.error else None
    if any(model.model == answered and not (model.stated or model.found) for model in facts.models):
        yield "", "The reply showed no limits. Set them under `limits`, or a run will learn them from 429s."


def _limits(model: ModelLimits) -> str:
    parts = []
    for name, limit in (model.stated | model.found).items():
        stated = model.stated.get(name, limit)
        source = "config" if name not in model.found else "provider"
        parts.append(f"{limit_text(name, limit)} ({source}{f', but the config says {stated:,}' * (stated != limit)})")
    return ", ".join(parts) or "not known yet"


def limit_text(name: str, limit: int) -> str:
    return f"{limit:,} {name.replace('max_in_flight', 'calls at once').replace('_per_', ' a ').replace('_', ' ')}"


def what_if_view(answer: WhatIf) -> RenderableType:
    """Render what another key, a higher limit or caching would change."""
    basis = f"calibrated by run {answer.calibrated_from}" if answer.calibrated_from else "not calibrated by any run"
    took = "" if answer.took_seconds is None else f", which took {duration(answer.took_seconds)}"
    if answer.calibrated_from and is_a_guess(answer):
        basis, took = "not calibrated for this agent", ""
    cells = (
        [each.change, time_or_unknown(each.wall_seconds), time_or_unknown(each.floor_seconds), dollars(each.cost_usd)]
        for each in answer.alternatives
    )
    rows = label_grid()
    rows.add_row("Keys", _advice_on_keys(answer))
    rows.add_row("Caching", _advice_on_caching(answer))
    if wanted := answer.wanted:
        rows.add_row("Needed", Group(*_limits_needed(wanted, answer.enough)))
    ceiling = (
        f"These rate limits give the shortest time, {duration(answer.enough.wall_seconds)}. Higher limits would not "
        "help:"
    )
    rows.add_row("Enough", Group(ceiling, *_limit_words(answer.enough)))
    for notice in caveats(answer):
        rows.add_row("Notice", Text(one_line(notice), "yellow"))
    title = Text.assemble((one_line(answer.name, 80), "bold"), f": {basis}{took}\n")
    return Group(title, text_table(["with", "time", "floor", "cost"], "<>>>", cells), "", rows)


def _advice_on_keys(answer: WhatIf) -> str:
    if answer.binding is None:
        return "A rate limit is unknown. Set it under `limits`, or run a few scenarios to learn it."
    if answer.binding != "allowance":
        what = "The longest conversation" if answer.binding == "latency" else "The cap on conversations at once"
        return f"{what} sets the time, so another key would not help."
    if answer.shared:
        sharing = "The run gets only part of this rate limit, so moving it to a separate key would help."
    else:
        sharing = "Nothing else is known to use this rate limit, so a separate key helps only if you use both keys."
    return f"{sharing} A second key in the same organisation does not help, because it shares the rate limit."


def _advice_on_caching(answer: WhatIf) -> str:
    now, cached = answer.alternatives[0], answer.alternatives[-1]
    if cached.name != "caching":
        return f"It is {'assumed to be ' if is_a_guess(answer) else ''}on, and counted in every row."
    if now.wall_seconds and cached.wall_seconds and cached.wall_seconds < (1 - MIN_SAVING) * now.wall_seconds:
        return "It would save time, since this provider does not count cache reads against the limit."
    if now.cost_usd and cached.cost_usd and float(cached.cost_usd / now.cost_usd) < 1 - MIN_SAVING:
        return "It would save money, but no time."
    return "It would save almost nothing."


def _limits_needed(wanted: Need, enough: Need) -> Iterator[str]:
    if wanted.limits is None:
        yield (
            f"No rate limit is high enough to finish in {duration(wanted.wall_seconds)}. The shortest possible time "
            f"is {duration(enough.wall_seconds)}."
        )
    else:
        yield f"To finish in {duration(wanted.wall_seconds)}, with no other traffic:"
        yield from _limit_words(wanted)


def _limit_words(need: Need) -> Iterator[str]:
    for allowance, limits in (need.limits or {}).items():
        yield f"  {one_line(allowance)}: {', '.join(limit_text(name, limit) for name, limit in limits.items())}"
