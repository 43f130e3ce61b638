"""The routes that the live page polls, and their JSON. The text is formatted here, so the script only draws."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from dataclasses import asdict

from aiohttp import web
from redis.exceptions import RedisError

from tokenfloor.app.lookup import archive_of, archived_summary
from tokenfloor.archive import check_run_id
from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.core.record import Json
from tokenfloor.core.summary import Summary
from tokenfloor.ratelimit.status import Gauge
from tokenfloor.reports.headline import arm_headlines, original_run_in_words
from tokenfloor.reports.plan_wording import is_a_guess
from tokenfloor.reports.wording import (
    bottleneck_in_words,
    counted,
    dollars,
    duration,
    head_start_note,
    roughly,
    time_left,
)
from tokenfloor.store.connection import Database
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import run_overviews
from tokenfloor.web.archives import ArchiveCache
from tokenfloor.web.background import repeating
from tokenfloor.web.snapshot import (
    RECENT_RUNS,
    REDIS_TIMEOUT_SECONDS,
    SAMPLE_SECONDS,
    SPAN_SECONDS,
    History,
    Observer,
    RunSnapshot,
    Snapshot,
    Window,
)

log = logging.getLogger(__name__)

ARCHIVES_FRESH_SECONDS = 2
SPANS = (30, 60, 600)  # unless one is asked for, the shortest that shows the runs whole

NO_REDIS = "Redis does not answer. Workers send nothing until it is back, and only archived runs can be shown."


def add_live_page(app: web.Application, db: Database, observer: Observer) -> None:
    live = _LivePage(db, observer)
    app.cleanup_ctx.append(lambda _: repeating(live.sample, SAMPLE_SECONDS))
    app.router.add_get("/live/overview", live.overview)
    app.router.add_get("/live/runs", live.runs)
    app.router.add_get("/live/runs/{id}/progress", live.progress)


class _ArchivedRuns(ArchiveCache[Json]):
    """The JSON of every archived run."""

    def __init__(self) -> None:
        super().__init__(lambda archive: run_view(archive.manifest, archived_summary(archive)), ARCHIVES_FRESH_SECONDS)

    async def views(self) -> dict[str, Json]:
        return {view["id"]: view for view in (await self.read()).values()}


class _LivePage:
    """The live page's handlers. Redis is sampled once for all the pages that are open.

    While Redis does not answer, each reply has `trouble`, and whatever the archives can tell.
    """

    def __init__(self, db: Database, observer: Observer) -> None:
        self._db, self._observer = db, observer
        self._history, self._sampled = History(), asyncio.Event()
        self._latest: Snapshot | None = None
        self._archives = _ArchivedRuns()

    async def sample(self) -> None:
        before, self._latest = self._latest, await self._observer.snapshot()
        if self._sampled.is_set() and (before is None) != (self._latest is None):
            log.warning("Redis is %s", "back" if self._latest else "unreachable")
        if self._latest:
            self._history.add(time.time(), self._latest)
        self._sampled.set()

    async def _snapshot(self) -> Snapshot | None:
        await self._sampled.wait()
        return self._latest

    async def overview(self, request: web.Request) -> web.Response:
        snapshot = await self._snapshot()
        listed = await self._stopped_runs(snapshot, 1)
        if snapshot is None:
            return web.json_response(listed | {"headline": {"title": "Redis does not answer"}, "trouble": NO_REDIS})
        longest = max((run.summary.wall_seconds for run in snapshot.running or snapshot.runs[:1]), default=0)
        fitting = next((span for span in SPANS if span > longest), SPAN_SECONDS)
        seconds = _integer(request.query.get("seconds", str(fitting)), "seconds", 10, SPAN_SECONDS)
        return web.json_response(listed | overview_view(snapshot, self._history.last(seconds, time.time())))

    async def runs(self, request: web.Request) -> web.Response:
        page = _integer(request.query.get("page", "1"), "page", 1, 10**6)
        return web.json_response(await self._stopped_runs(await self._snapshot(), page))

    async def _stopped_runs(self, snapshot: Snapshot | None, page: int) -> Json:
        """Return a page of the runs that have stopped, newest first. A page past the end is the last one."""
        archived = await self._archives.views()
        in_redis = {overview.run_id: overview for overview in (snapshot.stopped if snapshot else ())}
        started = {run_id: view["created_at"] for run_id, view in archived.items()}
        started |= {run_id: float(overview.created_at) for run_id, overview in in_redis.items()}
        for observed in snapshot.running if snapshot else ():
            started.pop(observed.summary.run_id, None)
        pages = max(1, math.ceil(len(started) / RECENT_RUNS))
        page = min(page, pages)
        ids = sorted(started, key=lambda run_id: (-started[run_id], run_id))[(page - 1) * RECENT_RUNS :][:RECENT_RUNS]

        views, trouble = dict(archived), None if snapshot else NO_REDIS
        try:
            async with asyncio.timeout(REDIS_TIMEOUT_SECONDS):
                for overview in (in_redis[run_id] for run_id in ids if run_id in in_redis):
                    if found := await self._observer.run_snapshot(overview):
                        view = run_view(found.manifest, found.summary)
                        views[overview.run_id] = _with_gate(view, archived.get(overview.run_id))
        except (RedisError, TimeoutError):
            trouble = NO_REDIS
        stopped = [views[run_id] for run_id in ids if run_id in views]
        return {"stopped": stopped, "total": len(started), "page": page, "pages": pages, "trouble": trouble}

    async def progress(self, request: web.Request) -> web.Response:
        check_run_id(run_id := request.match_info["id"])
        snapshot = await self._snapshot()
        for observed in snapshot.running if snapshot else ():
            if observed.summary.run_id == run_id:
                return web.json_response({"run": live_run_view(observed)})
        view, trouble = None, NO_REDIS
        with suppress(RedisError, TimeoutError):
            async with asyncio.timeout(REDIS_TIMEOUT_SECONDS):
                if snapshot:
                    view, trouble = await self._view_from_redis(run_id), ""
        archived = (await self._archives.views()).get(run_id)
        if not view and not archived and (archive := await asyncio.to_thread(archive_of, run_id)):  # says if damaged
            archived = run_view(archive.manifest, archived_summary(archive))
        if not view and not archived:
            raise TokenfloorError(trouble) if trouble else InputError(f"There is no run {run_id!r} here.")
        return web.json_response({"run": _with_gate(view, archived) if view else archived, "trouble": trouble})

    async def _view_from_redis(self, run_id: str) -> Json | None:
        overview = next((each for each in await run_overviews(self._db) if each.run_id == run_id), None)
        observed = overview and await self._observer.run_snapshot(overview)
        return live_run_view(observed) if observed else None


def _integer(text: str, name: str, least: int, most: int) -> int:
    with suppress(ValueError):
        if least <= int(text) <= most:
            return int(text)
    raise InputError(f"{name} must be a whole number from {least:,} to {most:,}")


def _with_gate(view: Json, archived: Json | None) -> Json:
    """Add the gate and the headline, if the archive is of the run as it is now. From Redis, they take every outcome."""
    if archived and all(archived[name] == view[name] for name in ("created_at", "state", "conversations", "calls")):
        return view | {name: archived[name] for name in ("gate", "arms")}
    return view


def overview_view(snapshot: Snapshot, window: Window) -> Json:
    """Return the JSON of the front page, apart from the runs that have stopped."""
    running = [live_run_view(observed) for observed in snapshot.running]
    return {
        "headline": _headline(running),
        "depth": snapshot.depth,
        "playing": sum(observed.summary.conversations.playing for observed in snapshot.running),
        "workers": snapshot.workers,
        "capacity": sum(queue.capacity for queue in snapshot.queues.values()),
        "allowances": _allowances(snapshot.gauges),
        "history": asdict(window),
        "running": running,
    }


def live_run_view(observed: RunSnapshot) -> Json:
    """Return the JSON of a run in Redis. While it runs, that says who plays it."""
    summary, priority = observed.summary, observed.overview.priority
    view = run_view(observed.manifest, summary)
    if summary.state != "running":
        return view
    origin = "any client" if summary.proxy else "standing workers" if summary.pace.submitted else "its own workers"
    return view | {"origin": f"{origin} · priority {priority}" if priority else origin}


def run_view(manifest: Manifest, summary: Summary) -> Json:
    """Return the JSON of a run, whether it is in Redis or archived."""
    plan, timed = manifest.plan, not summary.imported
    wall, floor, cost = summary.wall_seconds, summary.floor_seconds, summary.cost_usd
    planned_wall, planned_floor, planned_cost = (
        (plan.wall_seconds, plan.floor_seconds, plan.cost_usd) if plan else [None] * 3
    )
    cause = summary.pace.cause or summary.binding
    head_start = "" if summary.state == "running" else head_start_note(summary)
    return {
        "id": summary.run_id,
        "suite": summary.suite,
        "state": summary.state,
        "gate": summary.gate_result,
        "proxy": summary.proxy,
        "created_at": summary.created_at.timestamp(),
        "conversations": summary.conversations.model_dump(),
        "arms": _arms(summary),
        "graded_again": bool(summary.judged_from),
        "original": original_run_in_words(summary),
        "progress": summary.progress,
        "seconds_left": summary.seconds_left,
        "left": time_left(summary),
        "cause": None if summary.proxy and cause == "latency" else cause,
        "sentence": f"{bottleneck_in_words(summary)} {head_start}".strip(),
        "notices": [text for text in (summary.reason, *summary.notices) if text],
        "calls": counted(summary.usage.calls, "call") if summary.usage_known else "",
        "refused": summary.attempts.refused,
        "unconfirmed": summary.attempts.unconfirmed,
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


def _arms(summary: Summary) -> list[Json]:
    return [
        {"name": headline.arm, "conversations": counts.model_dump(), "figures": headline.figures}
        for headline, counts in zip(arm_headlines(summary), summary.counts_by_arm.values(), strict=True)
    ]


def _time_and_plan(seconds: float | None, planned: float | None) -> Json:
    return {
        "value": seconds,
        "text": "unknown" if seconds is None else duration(seconds),
        "plan": planned,
        "plan_text": None if planned is None else duration(planned),
    }


def _headline(running: list[Json]) -> Json:
    if not running:
        return {"title": "Nothing is running", "sentence": "Any run on this Redis shows here as it starts."}
    several = len(running) > 1
    running = [view for view in running if not view["proxy"]] or running  # a proxy has no end
    last = max(running, key=lambda view: float("inf") if view["seconds_left"] is None else view["seconds_left"])
    if last["seconds_left"] is not None:
        ending = {1: "Ends", 2: "Both runs end"}.get(len(running), f"All {len(running)} runs end")
        title = f"{ending} in about {roughly(last['seconds_left'])}"
    elif last["proxy"]:
        title = "A proxy is serving calls" if len(running) == 1 else f"{len(running)} proxies are serving calls"
    else:
        title = f"{counted(len(running), 'run')}, time left unknown"
    return {
        "title": title,
        "seconds_left": last["seconds_left"],
        "cause": last["cause"],
        "sentence": last["sentence"],
        "about": last["id"] if several else None,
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
