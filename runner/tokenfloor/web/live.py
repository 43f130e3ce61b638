"""The routes that the live page polls, and their JSON. The text is formatted here, so the script only draws."""

import asyncio
import heapq
import logging
import time
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path

from aiohttp import web

from tokenfloor.archive import HEAD_FILE, Archive, runs_folder
from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.core.record import Json
from tokenfloor.core.summary import Summary
from tokenfloor.ratelimit.status import Gauge
from tokenfloor.reports.plan_wording import is_a_guess
from tokenfloor.reports.wording import bottleneck_in_words, counted, dollars, duration, head_start_note, limit_in_words
from tokenfloor.store.connection import Database
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.queue import STANDING_QUEUE
from tokenfloor.web.background import repeating
from tokenfloor.web.conversations import FILTERS, PAGE_ROWS, open_run
from tokenfloor.web.snapshot import (
    RECENT_RUNS,
    SAMPLE_SECONDS,
    SPAN_SECONDS,
    History,
    Observer,
    RunSnapshot,
    Snapshot,
    Window,
)

log = logging.getLogger(__name__)

ARCHIVES_EVERY_SECONDS = 10
SPANS = (30, 60, 600)  # unless one is asked for, the shortest that shows the runs whole

MORE_ALLOWANCE = "more allowance would help, and more workers would not"


def add_live_page(app: web.Application, db: Database, observer: Observer) -> None:
    live = _LivePage(db, observer)
    app.cleanup_ctx.append(lambda _: repeating(live.sample, SAMPLE_SECONDS))
    app.cleanup_ctx.append(lambda _: repeating(live.list_archives, ARCHIVES_EVERY_SECONDS))
    app.router.add_get("/live/overview", live.overview)
    app.router.add_get("/live/runs/{id}", live.run)
    app.router.add_get("/live/runs/{id}/conversations/{number}", live.conversation)


class _LivePage:
    """The live page's handlers. Redis is sampled once for all the pages that are open."""

    def __init__(self, db: Database, observer: Observer) -> None:
        self._db, self._observer = db, observer
        self._history, self._sampled = History(), asyncio.Event()
        self._latest: Snapshot | None = None
        self._archived: list[Json] = []

    async def sample(self) -> None:
        before, self._latest = self._latest, await self._observer.snapshot()
        if self._sampled.is_set() and (before is None) != (self._latest is None):
            log.warning("Redis is %s", "back" if self._latest else "unreachable")
        if self._latest:
            self._history.add(time.time(), self._latest)
        self._sampled.set()

    async def list_archives(self) -> None:
        self._archived = await asyncio.to_thread(_latest_archives)

    async def overview(self, request: web.Request) -> web.Response:
        await self._sampled.wait()
        if self._latest is None:
            raise TokenfloorError("Redis is unreachable. Workers send nothing until it is back.")
        longest = max((run.summary.wall_seconds for run in self._latest.running or self._latest.runs[:1]), default=0)
        fitting = next((span for span in SPANS if span > longest), SPAN_SECONDS)
        seconds = _integer(request.query.get("seconds", str(fitting)), "seconds", 10, SPAN_SECONDS)
        return web.json_response(overview_view(self._latest, self._history.last(seconds, time.time()), self._archived))

    async def run(self, request: web.Request) -> web.Response:
        if (shown := request.query.get("show", "all")) not in FILTERS:
            raise InputError(f"show must be one of {', '.join(FILTERS)}")
        page = _integer(request.query.get("page", "1"), "page", 1, 10**6)
        run = await open_run(self._db, request.match_info["id"])
        rows = await run.rows(shown, (page - 1) * PAGE_ROWS)
        view = run_view(run.manifest, run.summary)
        if self._latest and run.summary.state == "running":
            same = (observed for observed in self._latest.running if observed.manifest.token == run.manifest.token)
            view = next((live_run_view(observed, self._latest) for observed in same), view)
        return web.json_response({"run": view, "rows": rows[:PAGE_ROWS], "more": len(rows) > PAGE_ROWS})

    async def conversation(self, request: web.Request) -> web.Response:
        run = await open_run(self._db, request.match_info["id"])
        number = _integer(
            request.match_info["number"], "the conversation's number", 0, run.summary.conversations.total - 1
        )
        return web.json_response(await run.conversation(number))


def _integer(text: str, name: str, least: int, most: int) -> int:
    with suppress(ValueError):
        if least <= int(text) <= most:
            return int(text)
    raise InputError(f"{name} must be a whole number from {least:,} to {most:,}")


def _latest_archives() -> list[Json]:
    heads = []
    for head in runs_folder().glob(f"*/{HEAD_FILE}"):
        with suppress(OSError):
            heads.append((head.stat().st_mtime_ns, head.parent))
    return [view for written, folder in heapq.nlargest(RECENT_RUNS, heads) if (view := _archived(folder, written))]


@lru_cache(maxsize=2 * RECENT_RUNS)
def _archived(folder: Path, _written: int) -> Json | None:
    try:
        archive = Archive(folder)
    except InputError as error:
        log.warning("%s", error)
        return None
    return run_view(archive.manifest, archive.summary)


def overview_view(snapshot: Snapshot, window: Window, archived: list[Json]) -> Json:
    """Return the JSON of the front page."""
    runs = [live_run_view(observed, snapshot) for observed in snapshot.runs]
    running = [view for view in runs if view["state"] == "running"]
    in_redis = {view["id"] for view in runs}
    stopped = [view for view in runs if view["state"] != "running"] + [v for v in archived if v["id"] not in in_redis]
    stopped.sort(key=lambda view: view["created_at"], reverse=True)
    return {
        "headline": _headline(running),
        "depth": snapshot.depth,
        "playing": sum(observed.summary.conversations.playing for observed in snapshot.running),
        "workers": snapshot.workers,
        "capacity": sum(queue.capacity for queue in snapshot.queues.values()),
        "allowances": _allowances(snapshot.gauges),
        "history": asdict(window),
        "running": running,
        "stopped": stopped[:RECENT_RUNS],
    }


def live_run_view(observed: RunSnapshot, snapshot: Snapshot) -> Json:
    """Return a run's JSON, with its bottleneck and the time left if it is running."""
    view = run_view(observed.manifest, observed.summary)
    if observed.summary.state != "running":
        return view
    standing, left = observed.overview.queue == STANDING_QUEUE, observed.summary.seconds_left
    binding, sentence = _bottleneck(observed.summary)
    proxy = observed.manifest.proxy
    if proxy and binding in ("allowance", "latency"):
        sentence = bottleneck_in_words(observed.summary)
    if not standing and not proxy and (own := snapshot.queues.get(observed.overview.queue)) and not own.workers:
        binding, sentence = "workers", "Its command is starting workers."
    elif binding in ("allowance", "latency", None) and (ahead := _ahead_of(observed, snapshot)):
        binding, sentence = "allowance", f"It waits behind {ahead}, which has a higher priority: {MORE_ALLOWANCE}."
    return view | {
        "binding": binding,
        "sentence": sentence,
        "seconds_left": left,
        "left": None if left is None else _roughly(left),
        "origin": ("any client" if proxy else "standing workers" if standing else "its own workers")
        + (f" · priority {observed.overview.priority}" if observed.overview.priority else ""),
    }


def run_view(manifest: Manifest, summary: Summary) -> Json:
    """Return the JSON of a run, whether it is in Redis or archived."""
    plan, timed = manifest.plan, not summary.imported
    wall, floor, cost = summary.wall_seconds, summary.floor_seconds, summary.cost_usd
    planned_wall, planned_floor, planned_cost = (
        (plan.wall_seconds, plan.floor_seconds, plan.cost_usd) if plan else [None] * 3
    )
    return {
        "id": summary.run_id,
        "suite": summary.suite,
        "state": summary.state,
        "proxy": summary.proxy,
        "created_at": summary.created_at.timestamp(),
        "conversations": summary.conversations.model_dump(),
        "progress": summary.progress,
        "binding": summary.binding,
        "sentence": f"{bottleneck_in_words(summary)} {head_start_note(summary)}".strip(),
        "notices": [text for text in (summary.reason, *summary.notices) if text],
        "calls": counted(summary.usage.calls, "call") if summary.usage_known else "",
        "refused": summary.attempts.refused,
        "guessed": plan is not None and is_a_guess(plan),
        "time": _time_and_plan(wall if timed else None, planned_wall),
        "floor": _time_and_plan(floor if timed and summary.allowances else None, planned_floor),
        "spend": {
            "value": None if cost is None else float(cost),
            "text": dollars(cost),
            "plan": None if planned_cost is None else float(planned_cost),
            "plan_text": None if planned_cost is None else dollars(planned_cost),
        },
    }


def _ahead_of(observed: RunSnapshot, snapshot: Snapshot) -> str | None:
    """Return the id of the highest-priority run that outranks this one on one of its keys."""

    def keys_of(run: RunSnapshot) -> set[str]:
        return {key for model in run.manifest.models.values() for key in model.prices}

    above = (other for other in snapshot.running if other.overview.priority > observed.overview.priority)
    if observed.summary.binding == "latency":  # by its answered calls, which show nothing of a wait that has not ended
        above = (other for other in above if other.summary.binding == "allowance")
    return next((other.overview.run_id for other in above if keys_of(other) & keys_of(observed)), None)


def _time_and_plan(seconds: float | None, planned: float | None) -> Json:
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


def _bottleneck(summary: Summary) -> tuple[str | None, str]:
    paused = summary.reason.startswith("paused")
    if (
        summary.reason
        and summary.binding == "workers"
        and not summary.reason.startswith(("paused", "waiting for", "Redis"))
    ):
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
    running = [view for view in running if not view["proxy"]] or running  # a proxy has no end
    last = max(running, key=lambda view: float("inf") if view["seconds_left"] is None else view["seconds_left"])
    if last["left"]:
        ending = {1: "Ends", 2: "Both runs end"}.get(len(running), f"All {len(running)} runs end")
        title = f"{ending} in about {last['left']}"
    elif last["proxy"]:
        title = "A proxy is serving calls" if len(running) == 1 else f"{len(running)} proxies are serving calls"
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
    """Return a chart for each set of keys and models, with a line for each rate limit."""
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
