"""A run's summary, from Redis."""
# MERGED runs.notices: What the owner of a run should know beside its figures.

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import cast

from tokenfloor.core.plan import Plan
from tokenfloor.core.results import STATUSES
from tokenfloor.core.summary import (
    Allowance,
    Attempts,
    Binding,
    Caching,
    Calls,
    Conversations,
    Problem,
    Replier,
    RoleSpend,
    RunState,
    Scores,
    Summary,
    ToolSpend,
)
from tokenfloor.core.usage import ROLES, Role
from tokenfloor.grading.evaluators import EvaluatedRun, evaluate_run
from tokenfloor.grading.gate import judge_run, missing_scores
from tokenfloor.ratelimit.status import allowances_of
from tokenfloor.runs import routing, tool_evidence
from tokenfloor.runs.queue import STANDING_QUEUE
from tokenfloor.runs.routing import unused_models
from tokenfloor.spec.suite import Suite
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import RunStore
from tokenfloor.store.totals import PICO, incomplete_replies, of_arm

LEAST_PROGRESS = 0.05  # before which the pace says nothing


def seconds_left(summary: Summary, plan: Plan | None) -> float | None:
    """The pace alone says too little, since later turns take more of the allowance. The plan knows that."""
    by_pace = _at_the_pace_so_far(summary)
    if not (plan and plan.wall_seconds):
        return by_pace
    if by_pace is None:
        return plan.wall_seconds - summary.wall_seconds if plan.wall_seconds > summary.wall_seconds else None
    shared = any(allowance.other_traffic for allowance in summary.allowances)  # then the two floors are not alike
    if shared or not plan.calibrated_from or plan.binding != "allowance":
        return by_pace
    unspent = (plan.floor_seconds or 0) - summary.floor_seconds
    return round(max(by_pace, min(unspent, plan.wall_seconds)), 1)


def _at_the_pace_so_far(summary: Summary) -> float | None:
    """Leaving out the head start that the full bucket gave."""
    if summary.progress < LEAST_PROGRESS:
        return None
    drawn_down = bool(summary.allowances) and summary.floor_seconds > summary.allowances[0].burst_seconds
    so_far = max(summary.wall_seconds, summary.floor_seconds) if drawn_down else summary.wall_seconds
    return round(so_far * (1 - summary.progress) / summary.progress, 1)


async def finalise(run: RunStore, manifest: Manifest, with_problems: bool = True) -> Summary:
    """Make a stopped run's grades final, and summarise it. A run that is still running is only summarised.

    Use this for any summary that is archived or taken as a result. No process is sure to be alive when a run stops,
    so whoever first finds it stopped does this step. Repeating it changes nothing.
    """
    summary = await summarise(run, manifest, with_problems)
    if summary.state != "running" and (arms := tool_evidence.doubtful_arms(await run.totals())):
        await tool_evidence.error_unsupported_grades(run, manifest, arms)
        return await summarise(run, manifest, with_problems)
    return summary


async def summarise(run: RunStore, manifest: Manifest, with_problems: bool = True) -> Summary:
    """Without the problems and the gate, the work does not grow with the run."""
    fields = await run.fields(run.keys.run)
    totals = await run.totals()
    state, reason = await _state(run, fields)
    if state == "finished" and (unmetered := routing.unmetered(manifest.suite, totals)):
        state, reason = "stopped", unmetered
    live = state == "running"
    now = await run.db.seconds()
    allowances = await allowances_of(run, with_saturation=live)
    ended = now if live else float(fields.get("advanced_at", 0))
    wall = float(fields.get("earlier_seconds", 0)) + ended - float(fields.get("opened_at", ended))
    if live and (paused := float(fields.get("paused_until", 0)) - now) > 0:
        reason = f"paused for {paused:.0f} s more: {fields['pause']}"

    roles = {role: _spend(totals, role) for role in ROLES if totals[f"{role}:calls"]}
    costs = [spend.cost_usd for spend in roles.values()]
    fees = Decimal(totals["tool:pico"]) / PICO
    unpriced = any(None in model.prices.values() for model in manifest.models.values())
    progress = 1 if state == "finished" else _progress(manifest, totals)
    summary = Summary(
        run_id=manifest.run_id,
        suite=manifest.suite.name,
        state=state,
        judged_from=manifest.source and manifest.source.run_id,
        reason=reason,
        created_at=manifest.created_at,
        conversations=Conversations(
            total=manifest.conversations,
            playing=await run.db.zcard(run.keys.released) if live else 0,
            **{status: totals[status] for status in STATUSES},
        ),
        arms={arm: _of_arm(manifest, totals, arm) for arm in manifest.suite.arms},
        progress=progress,
        usage=Calls(**{name: sum(getattr(spend, name) for spend in roles.values()) for name in Calls.model_fields}),
        cost_usd=None if None in costs or (unpriced and not costs) else sum(filter(None, costs), fees),
        wall_seconds=round(wall, 3),
        floor_seconds=allowances[0].floor_seconds if allowances else 0,
        binding=_binding(wall, totals, allowances),
        roles=roles,
        tools=ToolSpend(calls=totals["tool:calls"], replayed=totals["tool:replayed"], cost_usd=fees),
        caching=_caching(totals, allowances, priced=None not in costs and not totals["cache_saving_unknown"]),
        attempts=Attempts(
            refused=totals["status:refused"],
            errors=totals["status:error"],
            unconfirmed=totals["status:unconfirmed"] + (0 if live else await run.db.hlen(run.keys.unanswered)),
        ),
        scores=Scores(
            scored=totals["scored"],
            unscored=totals["unscored"],
            mean=totals["score_sum"] / totals["scored"] if totals["scored"] else None,
        ),
        incomplete_replies=incomplete_replies(totals),
        checks_not_exercised=totals["not_exercised"],
        allowances=tuple(allowances),
        notices=notices_of(await run.fields(run.keys.notices), manifest.suite, totals, allowances),
    )
    if live:
        plan = None if reason else manifest.plan  # it knows nothing of pauses
        summary = summary.model_copy(update={"seconds_left": seconds_left(summary, plan)})
    if not with_problems:
        return summary
    every, selection = run.outcomes(manifest.conversations), manifest.evaluators
    outcomes = [outcome async for _, outcome in every if selection or outcome.status != "passed"]
    if selection:
        summary = summary.model_copy(update={"evaluations": evaluate_run(selection, EvaluatedRun.of(outcomes))})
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
    gate = judge_run(manifest.suite.gate, summary, not_passed)
    return summary.model_copy(update={"problems": problems, "gate": gate, "reason": reason})


async def _state(run: RunStore, fields: dict[str, str]) -> tuple[RunState, str]:
    state = cast(RunState, fields.get("state", "running"))
    if state == "running" and fields.get("queue") != STANDING_QUEUE and not await run.db.exists(run.keys.driver):
        return "interrupted", "the command that ran it is gone"
    return state, fields.get("reason", "")


def _progress(manifest: Manifest, totals: Counter[str]) -> float:
    """Evaluators come after a conversation's last turn, so with them the graders' calls count beside the turns."""
    graders = manifest.plan.roles.get("judge") if manifest.plan and manifest.evaluators else None
    planned = graders.calls if graders else 0
    return min(1, (totals["turns"] + min(totals["judge:calls"], planned)) / (manifest.total_turns + planned))


def _of_arm(manifest: Manifest, totals: Counter[str], arm: str) -> Conversations:
    counts = {status: totals[of_arm(arm, status)] for status in STATUSES}
    return Conversations(total=manifest.scenario_count * manifest.suite.repeats, **counts)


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


def _binding(wall: float, totals: Counter[str], allowances: Sequence[Allowance]) -> Binding | None:
    if not wall or not totals["status:ok"]:
        return None
    floor = allowances[0].floor_seconds if allowances else 0
    queued = totals["waited_ms"] > 0.25 * totals["busy_ms"]
    drawn_down = bool(allowances) and floor > 0.8 * allowances[0].burst_seconds
    if queued and drawn_down and floor > 0.85 * wall:
        return "allowance"
    if totals["paused_ms"] / 1000 > 0.25 * wall:
        return "provider_errors"
    if totals["waited_ms"] > totals["busy_ms"] and (drawn_down or (allowances and totals["status:ok"] > 100)):
        return "allowance"  # shared with other runs, or with other traffic
    return "workers" if totals["short_of_workers_ms"] / 1000 > 0.5 * wall else "latency"


_TOPIC = "cassette:"


def topic_of(conversation: int) -> str:
    return f"{_TOPIC}{conversation}"


def gathered(notices: Mapping[str, str], suite: Suite) -> list[str]:
    """A run's notices, with those about cassettes made into one."""
    texts = sorted(text for topic, text in notices.items() if not topic.startswith(_TOPIC))
    stale = sorted({scenario for topic, scenario in notices.items() if topic.startswith(_TOPIC)})
    if stale and suite.cassettes:
        command = [*suite.cassettes.started_by, "--cassettes", "record", *(f"--only={name}" for name in stale)]
        count = "1 scenario" if len(stale) == 1 else f"{len(stale):,} scenarios"
        texts.append(f"Record {count} again, which calls the live tools: {shlex.join(command)}")
    return texts


# Who replied, and the part of the suite that states its cap.
_REPLIERS: dict[Replier, tuple[str, str]] = {
    "agent": ("the agent", "agent"),
    "summary": ("the model that summarises", "agent"),
    "user": ("the simulated user", "user"),
    "judge": ("the judge", "judge"),
    "screen": ("the screening model", "judge.screen"),
    "evaluators": ("the evaluators' model", "evaluators"),
}


def notices_of(
    stored: Mapping[str, str], suite: Suite, totals: Counter[str], allowances: Sequence[Allowance]
) -> tuple[str, ...]:
    about_allowances = dict.fromkeys(notice for allowance in allowances for notice in _about(allowance))
    about_agents = (*unused_models(suite, totals), *_about_replies(totals, suite))
    return (*gathered(stored, suite), *about_agents, *_about_usage(totals), *about_allowances)


def _about_replies(totals: Counter[str], suite: Suite) -> Iterator[str]:
    for replier, counts in incomplete_replies(totals).items():
        who, section = _REPLIERS[replier]
        if counts.cut_off:
            own = replier == "agent" and suite.agent.is_own
            setting = "the cap in its own requests" if own else f"`{section}.max_tokens`"
            yield f"The output cap cut off {_replies(counts.cut_off)} of {who}. To give it room, raise {setting}."
        if counts.filtered:
            yield f"The provider refused or filtered {_replies(counts.filtered)} of {who}."
        if counts.empty:
            yield f"{who.capitalize()} gave {_replies(counts.empty, 'empty ')}."


def _replies(count: int, kind: str = "") -> str:
    return f"{count:,} {kind}{'reply' if count == 1 else 'replies'}"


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
