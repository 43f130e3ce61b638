"""Formats a plan's figures as text, for both the terminal and the profile editor."""

from collections.abc import Iterator
from decimal import Decimal

from tokenfloor.core.plan import Assumption, FourCosts, Lever, MeterPlan, Plan, ProbeResult, TurnLine, WhatIf
from tokenfloor.reports.wording import counted, dollars, duration
from tokenfloor.spec.profile import Draft
from tokenfloor.spec.profile_file import how_to_answer, question_lines

Cells = list[str]

ROLE_HEADINGS = ["role", "calls", "input", "cached", "output", "cost", "share"]
LEVER_HEADINGS = ["change", "cost", "time"]
CADENCE_HEADINGS = ["cadence", "runs", "each", "a month", "time"]
LEDGER_HEADINGS = ["turn", "call", "calls", "query", "instr.", "tools", "history", "output", "cost"]


def time_or_unknown(seconds: float | None) -> str:
    return "unknown" if seconds is None else duration(seconds)


def size(plan: Plan) -> str:
    parts = [counted(plan.scenarios, "scenario"), counted(plan.conversations, "conversation")]
    calibrated = [f"calibrated by run {plan.calibrated_from}"] if plan.calibrated_from and not is_a_guess(plan) else []
    return ", ".join([*parts, counted(plan.usage.calls, "call"), *calibrated])


def is_a_guess(plan: Plan | WhatIf) -> bool:
    """Return whether no run has measured the agent yet."""
    return "agent" in plan.guessed


def cost_in_words(plan: Plan) -> str:
    """Format the planned cost. A guess gets no range, because the range covers only the number of calls."""
    if plan.cost_usd and is_a_guess(plan):
        return f"a guess of {_roughly(plan.cost_usd)}"
    if plan.cost_usd and plan.probe and plan.probe.measured and not plan.probe.is_whole:
        return f"{dollars(plan.cost_usd)} or more"
    if plan.cost_low_usd == plan.cost_high_usd:
        return dollars(plan.cost_usd)
    return f"{dollars(plan.cost_usd)}, between {dollars(plan.cost_low_usd)} and {dollars(plan.cost_high_usd)}"


def _roughly(cost: Decimal) -> str:
    return f"${Decimal(f'{cost:.2g}'):,f}" if cost >= 10 else dollars(Decimal(f"{cost:.2g}"))


def caveats(plan: Plan | WhatIf) -> Iterator[str]:
    """Yield why the plan is a guess, if it is one, and then its notices."""
    if isinstance(plan, Plan) and plan.basis == "draft":
        yield "Nobody has reviewed this draft. Its sizes and prices are defaults, unless the task gave them."
    elif is_a_guess(plan):
        yield (
            "This plan is a guess. No run has measured this agent, so the cost and the time may be several times too "
            "high or too low. For a better plan, `tokenfloor plan SUITE --probe` measures a few scenarios under a "
            "small spend cap."
        )
    elif plan.guessed:
        yield f"No run has measured the {' or the '.join(plan.guessed)} on its current model, so that part is a guess."
    yield from plan.notices


def probe_sentences(probe: ProbeResult) -> Iterator[str]:
    """Yield what a probe spent, and how sure the plan from it is."""
    yield f"Run {probe.run_id} spent {dollars(probe.spent_usd)} on {counted(probe.scenarios, 'scenario')}."
    if probe.margin is not None:
        yield f"Based on how much they differed, the cost is likely to be within {probe.margin:.0%} of this plan."
    elif probe.is_whole:
        yield "The margin of error is unknown: the probe had other scenarios or assumptions, or only one scenario."
    else:
        why = {"capped": "It stopped at its spend cap", "finished": "It had errors"}.get(
            probe.state, "It stopped early"
        )
        yield f"{why}, and finished {probe.measured or 'none'} of {counted(probe.conversations, 'conversation')}."


def plan_in_brief(plan: Plan, max_cost_usd: float | None = None) -> Iterator[str]:
    """Yield the short form of a plan, which a run prints before it spends anything."""
    time = f"at least {duration(plan.least_wall_seconds)}"
    if plan.wall_seconds is not None:
        time = f"about {duration(plan.wall_seconds)} (floor {time_or_unknown(plan.floor_seconds)})"
    cost = (
        "cost unknown"
        if plan.cost_usd is None
        else cost_in_words(plan)
        if is_a_guess(plan)
        else f"about {cost_in_words(plan)}"
    )
    source = "" if plan.basis == "suite" else f", from the profile {plan.name!r}"
    yield f"Plan{source}: {size(plan)}; {cost}; {time}."
    if max_cost_usd and plan.cost_usd and plan.cost_usd > max_cost_usd:
        yield "That is more than --max-cost, so the run is likely to stop before its end."
    yield from caveats(plan)


def role_rows(plan: Plan) -> Iterator[Cells]:
    for name, role in plan.roles.items():
        if role.calls:
            counts = (role.calls, role.input_tokens, role.cache_read_tokens, role.output_tokens)
            yield [name, *(f"{count:,}" for count in counts), dollars(role.cost_usd), _share(role.share)]
    if plan.tool_fees_usd:
        share = float(plan.tool_fees_usd / plan.cost_usd) if plan.cost_usd else None
        yield ["tool fees", "", "", "", "", dollars(plan.tool_fees_usd), _share(share)]


def time_sentences(plan: Plan) -> Iterator[str]:
    """Yield the sentences that explain what limits the planned time."""
    match plan.binding:
        case None:
            yield f"At least {duration(plan.least_wall_seconds)}, however high the rate limit is."
        case "allowance":
            yield f"The rate limit of {_limit(plan.meters[0])} sets the time. More workers would not help."
        case "workers":
            yield "The cap on conversations at once sets the time. A higher rate limit would not help."
        case _:
            longest = duration(plan.longest_conversation_seconds)
            yield f"The longest conversation sets the time, at {longest}. A higher rate limit would not help."
    if plan.wall_seconds is not None and plan.wall_seconds < (plan.floor_seconds or 0):
        yield "The time is below the floor because the rate limit allows a burst at the start."
    yield (
        f"One call at a time, the run would take {duration(plan.serial_seconds)}. An estimate that splits this among "
        f"{counted(plan.workers, 'worker')}, and ignores the rate limit, would say {duration(plan.naive_seconds)}."
    )


def lever_cells(lever: Lever) -> Cells:
    money, seconds = lever.saves_usd, lever.saves_seconds
    return [
        lever.change,
        "unknown" if money is None else _signed(money, dollars(abs(money))),
        "unknown" if seconds is None else _signed(round(seconds, 1), duration(abs(seconds))),
    ]


def cadence_rows(costs: FourCosts) -> Iterator[Cells]:
    for line in costs.cadence:
        time = time_or_unknown(line.wall_seconds) + _against(line.max_minutes, line.in_time)
        yield [line.name, f"{line.runs_per_month:,g}", dollars(line.run_usd), dollars(line.month_usd), time]


def cost_sentences(plan: Plan, costs: FourCosts) -> dict[str, list[str]]:
    """Describe the four costs of owning a suite, by label. A cost that the user left out says "Not stated"."""
    month = f"{dollars(costs.month_usd)} a month, {dollars(costs.year_usd)} a year."
    minutes = f"One run takes {time_or_unknown(plan.wall_seconds)}{_against(costs.max_minutes, costs.in_time)}."
    upkeep = ["Not stated: costs.maintenance."]
    if work := costs.maintenance:
        priced = "With no day_rate" if work.year_cost is None else f"{work.year_cost:,.0f} {work.currency} a year"
        upkeep = [
            f"{work.growing_hours + work.fixed_hours:,.1f} hours a quarter: "
            f"{work.growing_hours:,.1f} grow with scenarios, {work.fixed_hours:,.1f} do not.",
            f"{priced}: {work.route}.",
        ]
    return {
        "Month": [month if costs.cadence else "Not stated: costs.cadence."],
        "Minutes": [minutes if costs.max_minutes else "Not stated: costs.max_minutes."],
        "Upkeep": upkeep,
        "Uncovered": list(costs.not_covered) or ["Not stated: costs.not_covered."],
    }


def assumed_value(assumption: Assumption) -> str:
    value = assumption.value
    return "none" if value is None else value if isinstance(value, str) else f"{value:,.12g}"


def origin(assumption: Assumption) -> str:
    """Say where an assumption's value came from."""
    source, detail = assumption.source, assumption.detail
    words = f'"{detail}"' if source == "phrase" else f"run {detail}" if source == "run" else source
    if detail and source not in ("phrase", "run"):
        words += f": {detail}"
    return words + (", a hypothesis" if assumption.hypothesis else "")


def ledger_cells(line: TurnLine) -> Cells:
    tokens = (line.query_tokens, line.instruction_tokens, line.tool_tokens, line.history_tokens, line.output_tokens)
    call = f"{line.role} {line.step}".strip()
    return [str(line.turn), call, f"{line.calls:.3g}", *(f"{count:,}" for count in tokens), dollars(line.cost_usd)]


def _share(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def _signed(saved: Decimal | float, words: str) -> str:
    return "same" if not saved else f"{'-' if saved > 0 else '+'}{words}"


def _against(max_minutes: float | None, in_time: bool | None) -> str:
    if max_minutes is None:
        return ""
    return f", {'against' if in_time is None else 'within' if in_time else 'OVER'} {max_minutes:,g} min"


def _limit(meter: MeterPlan) -> str:
    unit = "calls at once" if meter.meter == "in_flight" else f"{meter.meter.replace('_', ' ')} a minute"
    return f"{meter.limit:,.0f} {unit} on {meter.allowance}"


def draft_lines(draft: Draft, in_file: bool) -> Iterator[str]:
    """Say how each number of a draft's sentence was taken, and what is still to be answered."""
    if draft.numbers:
        width = min(36, max(len(number.words) for number in draft.numbers.values())) + 2
        yield "How the sentence was read:"
        for number in draft.numbers.values():
            quoted = f'"{number.words}"'
            yield f"  {quoted:{width}}  {number.taken_as}"
        yield ""
    if draft.questions:
        yield "There is no cost estimate yet, because part of the sentence is unclear."
        yield ""
        yield from question_lines(draft.questions)
        yield ""
        yield how_to_answer(draft.questions, in_file)
