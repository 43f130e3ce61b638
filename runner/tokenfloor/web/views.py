"""All that the page says, already in words, so that its script only draws."""

from dataclasses import asdict

from tokenfloor.core.record import Json
from tokenfloor.core.summary import Summary
from tokenfloor.ratelimit.status import Gauge
from tokenfloor.reports.pace import head_start, limit_in_words, what_bound
from tokenfloor.reports.plan_wording import is_a_guess
from tokenfloor.reports.wording import counted, dollars, duration
from tokenfloor.runs.queue import STANDING_QUEUE
from tokenfloor.store.manifest import Manifest
from tokenfloor.web.snapshot import RECENT_RUNS, SeenRun, Snapshot, Window

MORE_ALLOWANCE = "more allowance would help, and more workers would not"


def overview(snapshot: Snapshot, window: Window, archived: list[Json]) -> Json:
    runs = [seen_run(seen, snapshot) for seen in snapshot.runs]
    running = [view for view in runs if view["state"] == "running"]
    in_redis = {view["id"] for view in runs}
    stopped = [view for view in runs if view["state"] != "running"] + [v for v in archived if v["id"] not in in_redis]
    stopped.sort(key=lambda view: view["created_at"], reverse=True)
    return {
        "headline": _headline(running),
        "depth": snapshot.depth,
        "playing": sum(seen.summary.conversations.playing for seen in snapshot.running),
        "workers": snapshot.workers,
        "capacity": sum(queue.capacity for queue in snapshot.queues.values()),
        "allowances": _allowances(snapshot.gauges),
        "history": asdict(window),
        "running": running,
        "stopped": stopped[:RECENT_RUNS],
    }


def seen_run(seen: SeenRun, snapshot: Snapshot) -> Json:
    view = run(seen.manifest, seen.summary)
    if seen.summary.state != "running":
        return view
    standing, left = seen.glance.queue == STANDING_QUEUE, seen.summary.seconds_left
    binding, sentence = _what_binds(seen.summary)
    if not standing and (own := snapshot.queues.get(seen.glance.queue)) and not own.workers:
        binding, sentence = "workers", "Its command is starting workers."
    elif binding in ("allowance", "latency", None) and (ahead := _ahead_of(seen, snapshot)):
        binding, sentence = "allowance", f"It waits behind {ahead}, which has a higher priority: {MORE_ALLOWANCE}."
    return view | {
        "binding": binding,
        "sentence": sentence,
        "seconds_left": left,
        "left": None if left is None else _roughly(left),
        "origin": ("standing workers" if standing else "its own workers")
        + (f" · priority {seen.glance.priority}" if seen.glance.priority else ""),
    }


def run(manifest: Manifest, summary: Summary) -> Json:
    plan, timed = manifest.plan, not summary.imported
    wall, floor, cost = summary.wall_seconds, summary.floor_seconds, summary.cost_usd
    planned_wall, planned_floor, planned_cost = (
        (plan.wall_seconds, plan.floor_seconds, plan.cost_usd) if plan else [None] * 3
    )
    return {
        "id": summary.run_id,
        "suite": summary.suite,
        "state": summary.state,
        "created_at": summary.created_at.timestamp(),
        "conversations": summary.conversations.model_dump(),
        "progress": summary.progress,
        "binding": summary.binding,
        "sentence": f"{what_bound(summary)} {head_start(summary)}".strip(),
        "notices": [text for text in (summary.reason, *summary.notices) if text],
        "calls": counted(summary.usage.calls, "call") if summary.usage_known else "",
        "refused": summary.attempts.refused,
        "guessed": plan is not None and is_a_guess(plan),
        "time": _against(wall if timed else None, planned_wall),
        "floor": _against(floor if timed and summary.allowances else None, planned_floor),
        "spend": {
            "value": None if cost is None else float(cost),
            "text": dollars(cost),
            "plan": None if planned_cost is None else float(planned_cost),
            "plan_text": None if planned_cost is None else dollars(planned_cost),
        },
    }


def _ahead_of(seen: SeenRun, snapshot: Snapshot) -> str | None:
    """The run of the highest priority above this one's that draws on one of its keys."""

    def keys_of(run: SeenRun) -> set[str]:
        return {key for model in run.manifest.models.values() for key in model.prices}

    above = (other for other in snapshot.running if other.glance.priority > seen.glance.priority)
    if seen.summary.binding == "latency":  # by its answered calls, which show nothing of a wait that has not ended
        above = (other for other in above if other.summary.binding == "allowance")
    return next((other.glance.run_id for other in above if keys_of(other) & keys_of(seen)), None)


def _against(seconds: float | None, planned: float | None) -> Json:
    return {
        "value": seconds,
        "text": "unknown" if seconds is None else duration(seconds),
        "plan": planned,
        "plan_text": None if planned is None else duration(planned),
    }


def _roughly(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{round(seconds / 60)} min" if seconds < 3570 else duration(seconds)


def _what_binds(summary: Summary) -> tuple[str | None, str]:
    paused = summary.reason.startswith("paused")  # a running run's other reason is that no worker can serve it
    if summary.reason and not paused:
        return "workers", "No living worker can play it: one that can would help, and more allowance would not."
    if paused or summary.binding == "provider_errors":
        return "provider_errors", (
            "Pauses after the provider's errors set the pace: neither more workers nor more allowance would help."
        )
    if summary.binding == "allowance":
        limit = f" of {limit_in_words(summary.allowances[0])}" if summary.allowances else ""
        return "allowance", f"The limit{limit} sets the pace: {MORE_ALLOWANCE}."
    if summary.binding == "workers":
        return "workers", "The workers have no room left: more workers would help, and more allowance would not."
    if summary.binding == "latency":
        return "latency", ("Response time sets the pace: neither more workers nor more allowance would help.")
    return None, "No call has been answered yet, so it is too early to say what sets the pace."


def _headline(running: list[Json]) -> Json:
    if not running:
        return {"title": "Nothing is running", "sentence": "Any run on this Redis shows here as it starts."}
    last = max(running, key=lambda view: float("inf") if view["seconds_left"] is None else view["seconds_left"])
    if last["left"]:
        ending = {1: "Ends", 2: "Both runs end"}.get(len(running), f"All {len(running)} runs end")
        title = f"{ending} in about {last['left']}"
    else:
        title = f"{counted(len(running), 'run')}, with no end in sight yet"
    return {
        "title": title,
        "seconds_left": last["seconds_left"],
        "binding": last["binding"],
        "sentence": last["sentence"],
        "about": last["id"] if len(running) > 1 else None,
    }


def _allowances(gauges: list[Gauge]) -> list[Json]:
    """A chart for each set of keys and models, and a line on it for each meter."""
    charts: dict[tuple[tuple[str, ...], tuple[str, ...]], list[Json]] = {}
    for gauge in sorted(gauges, key=lambda gauge: (gauge.keys, gauge.models, "tokens" not in gauge.dimension)):
        unit = gauge.dimension.replace("_per_day", " a day").replace("_", " ")
        unit = "calls at once" if unit == "in flight" else unit if gauge.period_seconds > 60 else f"{unit} a minute"
        line = {"id": gauge.id, "limit": f"{gauge.limit:,.0f} {unit}", "saturation": gauge.saturation}
        charts.setdefault((gauge.keys, gauge.models), []).append(line)
    return [
        {"keys": " and ".join(keys), "models": ", ".join(models), "meters": meters}
        for (keys, models), meters in charts.items()
    ]
