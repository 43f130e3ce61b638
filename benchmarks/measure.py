"""Run commands beside the referee's provider, and read what they cost from Linux's /proc."""

import asyncio
import importlib
import json
import os
import platform
import signal
import socket
import sys
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import redis
import yaml

Json = dict[str, Any]
ROOT = Path(__file__).resolve().parents[1]
REFEREE = ROOT / "benchmarks" / "referee"
TOKENFLOOR = Path(sys.executable).with_name("tokenfloor")
TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")

sys.path += [str(REFEREE), str(ROOT)]  # the root has the tests' mock provider
race = importlib.import_module("race")


@dataclass
class Cost:
    cpu_seconds: float = 0
    peak_pss_mb: float = 0  # of all the processes together
    coordinator_rss_mb: float = 0  # this and the next two are each the peak of one process
    worker_rss_mb: float = 0
    redis_rss_mb: float = 0
    peak_in_flight: int = 0
    exit_statuses: list[int] = field(default_factory=list)  # fewer than the commands when time ran out


def megabytes(file: str, name: str) -> float:
    """0 once the process has gone."""
    with suppress(OSError, IndexError):
        return int(Path(file).read_text().split(f"\n{name}:")[1].split()[0]) * 1024 / 1e6
    return 0


def cpu_seconds_in(sessions: set[int]) -> dict[int, float]:
    """By process, for all that the sessions' leaders have started."""
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError, IndexError):
            stat = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            if int(stat[3]) in sessions:
                found[int(pid)] = (int(stat[11]) + int(stat[12])) / TICKS_A_SECOND
    return found


def is_worker(pid: int) -> bool:
    with suppress(OSError):
        return b"tokenfloor_workers" in Path(f"/proc/{pid}/cmdline").read_bytes()
    return False


def redis_url(track: Any) -> str:
    return yaml.safe_load((track.folder / "tokenfloor.yaml").read_text())["redis_url"]


def books(track: Any) -> Json:
    """Those of the one account, or nothing before its first call."""
    return next(iter(track.books().values()), {})


def tokenfloor_run(workers: int) -> list[object]:
    return [TOKENFLOOR, "run", "suite.yaml", "--id", "bench", "--workers", workers, "--json"]


def output(track: Any, stream: str) -> str:
    return (track.folder / stream).read_text(errors="replace")


async def measure(
    track: Any,
    commands: Sequence[Sequence[object]],
    env: dict[str, str],
    *,
    with_redis: bool,
    every_seconds: float,
    on_calls: Callable[[], object] = lambda: None,
) -> Cost:
    """Run the commands to their end or to the time limit, calling `on_calls` once the provider hears from them."""
    with redis.Redis.from_url(redis_url(track)) as client:
        redis_pids = {client.info("server")["process_id"]} if with_redis else set()
    cost, reaped_seconds, sampled_seconds = Cost(), 0.0, {}
    with ExitStack() as stack:
        streams = {name: stack.enter_context((track.folder / name).open("ab")) for name in ("stdout", "stderr")}
        leaders = {stack.enter_context(race.started(*c, cwd=track.folder, env=env, **streams)).pid for c in commands}
        running, deadline = set(leaders), time.monotonic() + race.TIME_LIMIT
        while running and time.monotonic() < deadline:
            await asyncio.sleep(every_seconds)
            alive = cpu_seconds_in(leaders | redis_pids)
            sampled_seconds |= alive
            cost.peak_pss_mb = max(cost.peak_pss_mb, sum(megabytes(f"/proc/{p}/smaps_rollup", "Pss") for p in alive))
            for pid in alive:
                rss = megabytes(f"/proc/{pid}/status", "VmHWM")
                if pid in leaders:
                    cost.coordinator_rss_mb = max(cost.coordinator_rss_mb, rss)
                elif pid in redis_pids:
                    cost.redis_rss_mb = max(cost.redis_rss_mb, rss)
                elif is_worker(pid):
                    cost.worker_rss_mb = max(cost.worker_rss_mb, rss)
            if account := books(track):
                cost.peak_in_flight = max(cost.peak_in_flight, account["in_flight"])
                on_calls()
            for pid in list(running):
                ended, status, usage = os.wait4(pid, os.WNOHANG)
                if ended:
                    running.remove(pid)
                    reaped_seconds += usage.ru_utime + usage.ru_stime
                    cost.exit_statuses.append(os.waitstatus_to_exitcode(status))
    # wait4 is exact but omits a child that nobody waited for; samples omit only a process's last moment.
    sampled = sum(seconds for pid, seconds in sampled_seconds.items() if pid not in redis_pids)
    cost.cpu_seconds = max(reaped_seconds, sampled) + sum(cpu_seconds_in(redis_pids).values())
    return cost


def cpu_per_call(run: Json, minimal: Json) -> Json:
    """In all, and without the start-up cost, which is that of a minimal run."""
    further = run["calls"] - minimal["calls"]
    return {
        "cpu_ms_per_call": 1000 * run["cpu_seconds"] / run["calls"] if run["calls"] else None,
        "cpu_ms_per_further_call": 1000 * (run["cpu_seconds"] - minimal["cpu_seconds"]) / further
        if minimal["calls"] and further > 0
        else None,
    }


def table(columns: dict[str, tuple[str, str]], rows: Sequence[Json]) -> str:
    """Markdown. `columns` gives each heading's field and format."""
    lines = [list(columns), ["---", *["---:"] * (len(columns) - 1)]]
    lines += [["-" if row[k] is None else format(row[k], spec) for k, spec in columns.values()] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def write_json(path: Path, results: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results, indent=2) + "\n")


def hardware() -> str:
    names = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    processor = names[0].partition(": ")[2] if names else platform.machine()
    memory_gb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {processor}, {memory_gb:.0f} GB, Linux, Python {platform.python_version()}"


def run_until_stopped(main: Coroutine[Any, Any, None]) -> None:
    """A signal cancels `main`, whose `with` blocks then stop what it started."""

    async def cancellable() -> None:
        task = asyncio.create_task(main)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        await task

    socket.setdefaulttimeout(60)
    try:
        asyncio.run(cancellable())
    except asyncio.CancelledError:
        raise SystemExit(130) from None
