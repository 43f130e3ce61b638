"""Builds a run's summary from Redis: its figures, and notices for the user."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import cast

from tokenfloor.core.results import STATUSES
from tokenfloor.core.summary import (
    Allowance,
    Attempts,
    Caching,
    Calls,
    Conversations,
    Problem,
    Remedy,
    Replier,
    RoleSpend,
    RunState,
    Scores,
    Summary,
    ToolSpend,
)
from tokenfloor.core.usage import ROLES, Role
from tokenfloor.grading.evaluators import EvaluatedRun, evaluate_run
from tokenfloor.grading.gate import judge_run, missing_scores, thresholds_in_words
from tokenfloor.grading.headline import scores_by_arm, with_headline
from tokenfloor.ratelimit.status import allowances_of
from tokenfloor.runs import routing, tool_evidence
from tokenfloor.runs.pace import with_pace
from tokenfloor.runs.repeated_errors import remedy_for_errors
from tokenfloor.runs.rounds import drop_unneeded
from tokenfloor.spec.suite import Suite
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.queue import STANDING_QUEUE, lane_key
from tokenfloor.store.refusals import WritesRefused
from tokenfloor.store.rounds import rounds_of
from tokenfloor.store.run import RunStore
from tokenfloor.store.totals import PICO, incomplete_replies, of_arm
from tokenfloor.vendors import CHARGING_RULES

# Who replied, and the part of the suite that states its cap.
_REPLIERS: dict[Replier, tuple[str, str]] = {
    "agent": ("the agent", "agent"),
    "summary": ("the model that summarises", "agent"),
    "user": ("the simulated user", "user"),
    "judge": ("the judge", "judge"),
    "screen": ("the screening model", "judge.screen"),
    "evaluators": ("the evaluators' model", "evaluators"),
}

_CASSETTE_TOPIC = "cassette:"  # a conversation that missed its cassette leaves its scenario's id as a notice


async def finalise(run: RunStore, manifest: Manifest, with_problems: bool = True) -> Summary:
    """Make a stopped run's grades final, and summarise it. A run that is still running is only summarised.

    Use this for any summary that is archived or taken as a result. No process is sure to be alive when a run stops,
    so whoever first finds it stopped does this step. Repeating it changes nothing.
    """
    summary = await summarise(run, manifest, with_problems)
    if summary.rounds and summary.rounds.stopped_for:
        await drop_unneeded(run, manifest, summary.rounds.played)
        summary = await summarise(run, manifest, with_problems)
    if summary.state != "running" and (arms := tool_evidence.doubtful_arms(await run.totals())):
        await tool_evidence.error_unsupported_grades(run, manifest, arms)
        return await summarise(run, manifest, with_problems)
    return summary


async def summarise(run: RunStore, manifest: Manifest, with_problems: bool = True) -> Summary:
    """Read a run's summary, changing nothing. Without problems and the gate, the work does not grow with the run."""
    fields = await run.header()
    totals = await run.totals()
    state, reason = await _state(run, fields)
    remedy = cast(Remedy, fields.get("remedy", "resume"))
    writes_refused = state == "running" and bool(reason)
    if state == "finished" and (unmetered := routing.unmetered(manifest.suite, totals)):
        state, reason, remedy = "stopped", unmetered, "change_suite"
    live = state == "running"
    now = await run.db.seconds()
    allowances = await allowances_of(run, with_saturation=live)
    ended = now if live else float(fields.get("advanced_at", 0))
    wall = float(fields.get("earlier_seconds", 0)) + ended - float(fields.get("opened_at", ended))
    if live and (paused := float(fields.get("paused_until", 0)) - now) > 0:
        reason = f"paused for {paused:.0f} s more: {fields['pause']}"
    elif live and not reason and float(fields.get("slow_call_until", 0)) > now:
        reason = fields["slow_call"]

    roles = {role: _spend(totals, role) for role in ROLES if totals[f"{role}:calls"]}
    costs = [spend.cost_usd for spend in roles.values()]
    fees = Decimal(totals["tool:pico"]) / PICO
    unpriced = any(None in model.prices.values() for model in manifest.models.values())
    progress = 1 if state == "finished" else 0 if manifest.proxy else _progress(manifest, totals)
    rounds, asked = rounds_of(manifest, fields), manifest.suite.gate
    total = manifest.scenario_count * rounds.played if rounds and rounds.stopped_for else manifest.conversations
    summary = Summary(
        run_id=manifest.run_id,
        suite=manifest.suite.name,
        state=state,
        proxy=manifest.proxy,
        rounds=rounds,
        judged_from=manifest.source and manifest.source.run_id,
        original=manifest.source and manifest.source.original,
        gated_on_scores=bool(asked and (asked.score is not None or asked.evaluators)),
        gate_thresholds=thresholds_in_words(asked),
        played_from=manifest.played_from,
        reason=reason,
        remedy=remedy,
        created_at=manifest.created_at,
        label=fields.get("label") or None,
        origin=manifest.origin,
        conversations=Conversations(
            total=max(total, sum(totals[status] for status in STATUSES)),  # until an unneeded round is dropped
            playing=await _count_playing(run, fields) if live else 0,
            **{status: totals[status] for status in STATUSES},
        ),
        arms={arm: _of_arm(manifest, totals, arm, total) for arm in manifest.suite.arms},
        progress=progress,
        usage=Calls(**{name: sum(getattr(spend, name) for spend in roles.values()) for name in Calls.model_fields}),
        cost_usd=None if None in costs or (unpriced and not costs) else sum(filter(None, costs), fees),
        wall_seconds=round(wall, 3),
        floor_seconds=allowances[0].floor_seconds if allowances else 0,
        roles=roles,
        tools=ToolSpend(calls=totals["tool:calls"], replayed=totals["tool:replayed"], cost_usd=fees),
        caching=_caching(totals, allowances, priced=None not in costs and not totals["cache_saving_unknown"]),
        attempts=Attempts(
            refused=totals["status:refused"],
            errors=totals["status:error"],
            unconfirmed=totals["status:unconfirmed"] + (0 if live else await run.count_unanswered()),
        ),
        scores=Scores(scored=totals["scored"], unscored=totals["unscored"]),
        incomplete_replies=incomplete_replies(totals),
        unanswered=totals["unanswered"],
        checks_not_exercised=totals["not_exercised"],
        allowances=tuple(allowances),
        notices=_notices(await run.notices(), manifest.suite, totals, allowances),
    )
    summary = with_pace(summary, manifest, fields, totals, now)
    if writes_refused:
        summary = summary.model_copy(update={"seconds_left": None})
    if not with_problems or manifest.proxy:
        return summary
    every, selection = run.outcomes(manifest.conversations), manifest.evaluators
    outcomes = [outcome async for _, outcome in every]
    if selection:
        summary = summary.model_copy(update={"evaluations": evaluate_run(selection, EvaluatedRun.of(outcomes))})
    summary = with_headline(summary, outcomes, selection)
    not_passed = [outcome for outcome in outcomes if outcome.status != "passed"]
    problems = tuple(
        Problem(conversation=o.conversation, status=o.status, reasons=o.problems)
        for o in not_passed
        if o.status in ("failed", "errored")
    )
    if state == "finished" and (missing := missing_scores(manifest.suite.gate, summary)):
        reason = f"the gate cannot decide: {'; '.join(missing)}"
    elif state == "finished" and summary.conversations.ungraded == manifest.conversations and not selection:
        reason = "no conversation has a grade"
    gate = judge_run(manifest.suite.gate, summary, not_passed, scores_by_arm(summary, outcomes, selection))
    none_graded = not totals["passed"] + totals["failed"]
    if state == "finished":
        remedy = remedy_for_errors(not_passed, none_graded, regraded=bool(manifest.source))
    unexercised = tuple(dict.fromkeys(check.check for o in outcomes for check in o.checks if not check.exercised))
    found = {"problems": problems, "unexercised_checks": unexercised, "gate": gate}
    return summary.model_copy(update=found | {"reason": reason, "remedy": remedy})


async def _state(run: RunStore, fields: dict[str, str]) -> tuple[RunState, str]:
    state = cast(RunState, fields.get("state", "running"))
    if state == "running":
        try:
            await run.db.check_writable()
        except WritesRefused as refusal:  # then no lock can be renewed, and a missing one says nothing
            return state, str(refusal)
    if state == "running" and fields.get("queue") != STANDING_QUEUE and not await run.is_locked():
        return "interrupted", "the command that ran it is no longer running"
    return state, fields.get("reason", "")


async def _count_playing(run: RunStore, fields: dict[str, str]) -> int:
    """How many conversations workers have taken, which leaves out those still on the queue."""
    queued = await run.queued_jobs(lane_key(fields.get("queue", ""), run.run_id))
    return max(0, await run.count_released() - queued)


def _progress(manifest: Manifest, totals: Counter[str]) -> float:
    """The part of the run that is done. Evaluators come after the last turn, so their calls count beside turns."""
    graders = manifest.plan.roles.get("judge") if manifest.plan and manifest.evaluators else None
    planned = graders.calls if graders else 0
    return min(1, (totals["turns"] + min(totals["judge:calls"], planned)) / (manifest.total_turns + planned))


def _of_arm(manifest: Manifest, totals: Counter[str], arm: str, of_all: int) -> Conversations:
    counts = {status: totals[of_arm(arm, status)] for status in STATUSES}
    if manifest.source:
        return Conversations(total=sum(seat.arm == arm for seat in manifest.source.seats), **counts)
    return Conversations(
        total=of_all if manifest.against else manifest.scenario_count * manifest.suite.repeats, **counts
    )


def _spend(totals: Counter[str], role: Role) -> RoleSpend:
    cost = None if totals[f"{role}:unpriced"] else Decimal(totals[f"{role}:pico"]) / PICO
    return RoleSpend(cost_usd=cost, **{name: totals[f"{role}:{name}"] for name in Calls.model_fields})


def _caching(totals: Counter[str], allowances: Sequence[Allowance], priced: bool) -> Caching | None:
    everything, read = (sum(totals[f"{role}:{kind}_tokens"] for role in ROLES) for kind in ("input", "cache_read"))
    if not everything:
        return None
    uncached_floor = max((each.floor_seconds + each.spared_seconds for each in allowances), default=0)
    return Caching(
        hit_rate=read / everything,
        saved_usd=Decimal(totals["cache_saved_pico"]) / PICO if priced else None,
        saved_seconds=round(uncached_floor - allowances[0].floor_seconds, 3) if allowances else 0,
    )


def topic_of(conversation: int) -> str:
    """The topic of the notice that this conversation missed its cassette."""
    return f"{_CASSETTE_TOPIC}{conversation}"


def _stored_notices(notices: Mapping[str, str], suite: Suite) -> list[str]:
    """A run's notices, with those about cassettes made into one."""
    texts = sorted(text for topic, text in notices.items() if not topic.startswith(_CASSETTE_TOPIC))
    stale = sorted({scenario for topic, scenario in notices.items() if topic.startswith(_CASSETTE_TOPIC)})
    if stale and suite.cassettes:
        command = [*suite.cassettes.started_by, "--cassettes", "record", *(f"--only={name}" for name in stale)]
        count = "1 scenario" if len(stale) == 1 else f"{len(stale):,} scenarios"
        texts.append(f"Record {count} again, which calls the live tools: {shlex.join(command)}")
    return texts


def _notices(
    stored: Mapping[str, str], suite: Suite, totals: Counter[str], allowances: Sequence[Allowance]
) -> tuple[str, ...]:
    about_allowances = dict.fromkeys(notice for allowance in allowances for notice in _about_allowance(allowance))
    about_agents = (*routing.unused_models(suite, totals), *_about_replies(totals, suite))
    return (*_stored_notices(stored, suite), *about_agents, *_about_usage(totals), *about_allowances)


def _about_replies(totals: Counter[str], suite: Suite) -> Iterator[str]:
    if count := totals["unanswered"]:
        whose = "1 conversation" if count == 1 else f"{count:,} conversations"
        yield f"The provider gave no reply for some scores of {whose}. `tokenfloor resume` asks for only those."
    for replier, counts in incomplete_replies(totals).items():
        who, section = _REPLIERS[replier]
        if counts.cut_off:
            own = replier == "agent" and suite.agent.is_own
            setting = "the output cap in its own requests" if own else f"`{section}.max_tokens`"
            yield (
                f"The output cap cut off {_replies(counts.cut_off)} of {who}. To allow longer replies, raise {setting}."
            )
        if counts.filtered:
            yield f"The provider refused or filtered {_replies(counts.filtered)} of {who}."
        if counts.empty:
            yield f"{who.capitalize()} gave {_replies(counts.empty, 'empty ')}."


def _replies(count: int, kind: str = "") -> str:
    return f"{count:,} {kind}{'reply' if count == 1 else 'replies'}"


def _about_usage(totals: Counter[str]) -> Iterator[str]:
    if totals["estimated"]:
        yield f"The provider reported no usage for {totals['estimated']:,} calls, so their usage is estimated."
    if totals["price_incomplete"]:
        yield (
            f"The cost of {totals['price_incomplete']:,} calls leaves out a service tier or a fee that has no known "
            "price. `tokenfloor ledger` says which."
        )
    if totals["reported"]:
        yield (
            f"The agent's usage and cost in {totals['reported']:,} turns are what it reported; tokenfloor did not "
            "measure them. Each such turn counts as one call."
        )
    if totals["budgeted"]:
        yield f"The agent reported no usage for {totals['budgeted']:,} turns, so its `budget` is counted instead."


def _about_allowance(allowance: Allowance) -> Iterator[str]:
    keys = " and ".join(map(repr, allowance.keys))
    unit = f"{allowance.meter.replace('_', ' ')} a {'day' if allowance.period_seconds > 60 else 'minute'}"
    if allowance.meter == "in_flight":
        unit = "calls at once"
    if len(allowance.keys) > 1:
        yield f"Keys {keys} share one rate limit, so together they are no faster than one."
    if allowance.source == "provider" and allowance.stated and allowance.stated != allowance.limit:
        advice = " To stay under a figure of your own, set `hold_to`." if allowance.stated < allowance.limit else ""
        yield (
            f"The config gives key {keys} {allowance.stated:,.0f} {unit}, but the provider says "
            f"{allowance.limit:,.0f}, so the run used the provider's figure.{advice}"
        )
    if allowance.charging_rule in CHARGING_RULES:
        charge, _ = CHARGING_RULES[allowance.charging_rule]
        yield (
            f"The provider's replies show that key {keys} is charged for {charge}. The run's pace and floor are based "
            "on that."
        )
    if allowance.source == "feel":
        yield (
            f"Key {keys} got 429s with no rate-limit headers. From those 429s, its rate limit is about "
            f"{allowance.limit:,.0f} {unit}."
        )
    if allowance.other_traffic:
        yield f"Other traffic also uses the rate limit of key {keys}. The run left headroom for it."
