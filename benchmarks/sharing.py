"""Runs that share one key, judged by the referee's books: with `run`, and on standing workers.

together: two runs from two processes stay within 1.02 of the bound, with no 429.
overtake: a high-priority run behind a large one ends within 1.15 of its time alone from an empty bucket.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import redis
import yaml
from measure import TOKENFLOOR, Json, race

from tokenfloor.store import keys
from tokenfloor.store.queue import STANDING_QUEUE

MAX_OVER_BOUND, MAX_OVER_ALONE = 1.02, 1.15
WAYS = ("run", "standing")
SUITES = {"first": 9, "second": 9, "large": 60, "drain": 60, "urgent": 6}  # scenarios, of 12 turns each


class Key:
    """One provider and one Redis, and commands that share them."""

    def __init__(self, track: Any, stack: ExitStack, way: str) -> None:
        self._track, self._stack, self._way = track, stack, way
        config = yaml.safe_load((track.folder / "tokenfloor.yaml").read_text())
        self._redis: Any = stack.enter_context(redis.Redis.from_url(config["redis_url"], decode_responses=True))
        suite = yaml.safe_load((track.folder / "suite.yaml").read_text())
        scenarios = iter(suite["scenarios"])
        for name, count in SUITES.items():
            own = suite | {"scenarios": [next(scenarios) for _ in range(count)]}
            (track.folder / f"{name}.yaml").write_text(yaml.safe_dump(own))
        if way == "standing":
            for _ in range(2):
                self._command("worker")
            self._until(lambda: self._redis.zcard(keys.workers(STANDING_QUEUE)) == 2)

    def start(self, name: str, priority: int = 0) -> subprocess.Popen[bytes]:
        verb = ("run", "--workers", 1) if self._way == "run" else ("submit", "--wait")
        return self._command(*verb, f"{name}.yaml", "--id", name, "--priority", priority, "--json")

    def seconds_of(self, command: subprocess.Popen[bytes]) -> float:
        """From the opening of its run to the end, by Redis's clock."""
        summary = json.loads(command.communicate()[0])
        if command.returncode not in (0, 1):
            raise RuntimeError(f"a run did not finish: {summary}")
        return float(summary["wall_seconds"])

    def wait_until_empty(self, speed: float) -> None:
        self._until(lambda: self._track.books().get("eval", {}).get("bound_seconds", 0) > 30 / speed)

    def stop_as_it_opens(self, name: str, opening: str) -> None:
        """Leaves the bucket empty for the run that opens, and nobody else at it."""
        self._until(lambda: self._redis.hget(keys.RunKeys(opening).run, "state"), 0.002)
        self._redis.hset(keys.RunKeys(name).run, "state", "cancelled")  # `cancel` would take a second to start
        self._redis.publish(keys.WAKE_CHANNEL, "*")

    def books(self) -> Json:
        return dict(self._track.books()["eval"])

    def _command(self, *arguments: object) -> subprocess.Popen[bytes]:
        options = {"cwd": self._track.folder, "env": self._track.env, "stdout": subprocess.PIPE}
        started = race.started(TOKENFLOOR, *arguments, stderr=subprocess.DEVNULL, **options)
        process: subprocess.Popen[bytes] = self._stack.enter_context(started)
        return process

    def _until(self, condition: Any, every: float = 0.1) -> None:
        deadline = time.monotonic() + 120
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError("a command did not get going")
            time.sleep(every)


@contextmanager
def shared_key(way: str, speed: float) -> Iterator[Key]:
    with race.track(race.Case("sharing", speed=speed, scenarios=sum(SUITES.values()))) as track, ExitStack() as stack:
        yield Key(track, stack, way)


def together(way: str, speed: float) -> tuple[bool, str]:
    with shared_key(way, speed) as key:
        first, second = map(key.seconds_of, [key.start("first"), key.start("second")])
        books = key.books()
    over, refused = books["span_over_bound"], books["refused_429"]
    words = (
        f"span/bound {over:.3f}, {refused} 429s in {books['ok']} calls; the runs took {first:.1f} and {second:.1f} s"
    )
    return over <= MAX_OVER_BOUND and not refused, words


def overtake(way: str, speed: float) -> tuple[bool, str]:
    seconds, refused = {}, 0
    for ahead in ("drain", "large"):
        with shared_key(way, speed) as key:
            key.start(ahead)
            key.wait_until_empty(speed)
            urgent = key.start("urgent", priority=10)
            if ahead == "drain":
                key.stop_as_it_opens(ahead, "urgent")
            seconds[ahead] = key.seconds_of(urgent)
            refused += key.books()["refused_429"]
    over = seconds["large"] / seconds["drain"]
    words = f"behind/alone {over:.3f}: {seconds['large']:.2f} s against {seconds['drain']:.2f} s, {refused} 429s"
    return over <= MAX_OVER_ALONE, words


def main() -> None:
    cases = {"together": together, "overtake": overtake}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--case", choices=cases, help="by default, both")
    parser.add_argument("--way", choices=WAYS, help="by default, both")
    parser.add_argument("--speed", type=float, default=30, help="of the provider; lower it on a busy machine")
    chosen, held = parser.parse_args(), []
    for case in [chosen.case] if chosen.case else cases:
        for way in [chosen.way] if chosen.way else WAYS:
            holds, words = cases[case](way, chosen.speed)
            print(f"{case}, {way}: {'holds' if holds else 'FAILS'}: {words}", flush=True)
            held.append(holds)
    sys.exit(not all(held))


if __name__ == "__main__":
    main()
