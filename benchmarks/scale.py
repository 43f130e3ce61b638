"""How tokenfloor's CPU and memory grow with a run, under a limit too high to bind, and how fast it starts."""

import argparse
import statistics
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path

import measure
from measure import ROOT, Json, race

LIMITS = {"tokens_per_minute": 1e9, "requests_per_minute": 1e6}
COLUMNS = {
    "Run": ("run", ""),
    "Calls": ("calls", ","),
    "Most calls in flight": ("peak_in_flight", ","),
    "CPU a call, ms": ("cpu_ms_per_call", ".2f"),
    "CPU a further call, ms": ("cpu_ms_per_further_call", ".2f"),
    "Coordinator RSS, MB": ("coordinator_rss_mb", ".0f"),
    "Worker RSS, MB": ("worker_rss_mb", ".0f"),
    "Redis RSS, MB": ("redis_rss_mb", ".0f"),
}


async def play(conversations: int, turns: int, speed: float) -> Json:
    label = f"{conversations:,} conversations of {turns} turns"
    print(f"Playing {label}", file=sys.stderr)
    with race.track(race.Case(label, limits=LIMITS, speed=speed, scenarios=conversations, turns=turns)) as track:
        cost = await measure.measure(track, [measure.tokenfloor_run(1)], track.env, with_redis=True, every_seconds=0.1)
        if cost.exit_statuses not in ([0], [1]):
            ending = measure.output(track, "stderr")[-2000:]
            raise RuntimeError(f"{label} did not finish (exit status {cost.exit_statuses or 'none'}):\n{ending}")
        books = measure.books(track)
    return {"run": label, "calls": books["ok"], "span_seconds": books["span_seconds"], **asdict(cost)}


def help_seconds() -> float:
    started = time.perf_counter()
    # With a pipe to read, the end is seen at once; a timeout alone would poll for it.
    subprocess.run([measure.TOKENFLOOR, "--help"], capture_output=True, check=True, timeout=60)
    return time.perf_counter() - started


async def scale(options: argparse.Namespace) -> None:
    start_up = statistics.median(help_seconds() for _ in range(9))
    minimal = await play(4, turns=2, speed=40)
    runs = [await play(conversations, turns=3, speed=5) for conversations in options.conversations]
    if options.in_flight:
        # In real time, so that conversations wait on the provider and not on the worker's CPU.
        runs += [await play(options.in_flight, turns, speed=1) for turns in (3, 12)]
    rows = [run | measure.cpu_per_call(run, minimal) for run in runs]
    print(measure.table(COLUMNS, rows))
    print(f"\nOne worker. `tokenfloor --help` takes {start_up:.2f} s (median of 9). {measure.hardware()}.")
    report = {"hardware": measure.hardware(), "help_seconds": start_up, "minimal_run": minimal, "runs": rows}
    measure.write_json(options.json, report)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--conversations", type=int, nargs="*", default=[160, 1600], metavar="N", help="sizes of the three-turn runs")
    add("--in-flight", type=int, default=500, metavar="N", help="size of the real-time runs; 0 leaves them out")
    add("--json", type=Path, default=ROOT / ".tools" / "scale.json", metavar="FILE", help="default: %(default)s")
    measure.run_until_stopped(scale(parser.parse_args()))


if __name__ == "__main__":
    main()
