"""Ten times the usual size, one axis at a time: whether CPU time, memory or stored state grows faster than the work."""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import redis
import yaml
from measure import ROOT, TICKS_A_SECOND, TOKENFLOOR, Json, hardware, megabytes, race, table, write_json

from tests.support.mock_provider import Settings, serve_in_thread

LIMITS = {"tokens_per_minute": 10**9, "requests_per_minute": 10**7}
SAMPLE_SECONDS = 0.02
SLACK = 1.2  # on the work's growth, for the machine's noise
# Under these, a figure's distance from start-up is itself noise, and is no base to measure growth from.
LEAST = {"cpu": 0.5, "peak": 3.0, "stored": 0.0}
COLUMNS = {
    "Size": ("size", ""),
    "Work": ("work", ","),
    "Coordinator, s": ("coordinator cpu", ".1f"),
    "Worker, s": ("worker cpu", ".1f"),
    "Redis, s": ("redis cpu", ".1f"),
    "Report, s": ("report cpu", ".1f"),
    "Coordinator, MB": ("coordinator peak", ".0f"),
    "Worker, MB": ("worker peak", ".0f"),
    "Redis, MB": ("redis peak", ".0f"),
    "Report, MB": ("report peak", ".0f"),
    "Left in Redis, MB": ("redis stored", ".2f"),
    "Archive, MB": ("archive stored", ".2f"),
}


def suite_of(scenarios: int, turns: int) -> Json:
    """A one-turn case takes one call. A longer one takes three a turn: the user's, the agent's and the judge's."""
    cases = [
        {"id": f"case-{number}", "goal": "Move a booking.", "turns": turns, "script": {1: f"It is number {number}."}}
        | {"checks": [{"lacks": "sorry"}, *([{"contains": "never said"}] if number % 10 == 9 else [])]}
        for number in range(scenarios)
    ]
    others = {"user": {"model": "mock"}, "judge": {"model": "mock", "rubric": "5: helpful."}} if turns > 1 else {}
    return {"name": "tenfold", "agent": {"model": "mock", "system": "You move bookings."}, "scenarios": cases} | others


def spent_by(folder: Path, *arguments: object) -> tuple[Json, Json]:
    """CPU seconds and peak MB of a command, and of its children."""
    env = os.environ | {"TOKENFLOOR_HOME": str(folder / "home"), "MOCK_KEY": "mock", "TOKENFLOOR_YES": "1"}
    env.pop("TOKENFLOOR_REDIS_URL", None)
    own = children = 0.0
    with (
        (folder / "log").open("wb") as log,
        race.started(TOKENFLOOR, *arguments, cwd=folder, env=env, stdout=log, stderr=log) as command,
    ):
        proc = Path(f"/proc/{command.pid}")
        while not (ended := os.waitid(os.P_PID, command.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            own = max(own, megabytes(f"{proc}/status", "VmHWM"))
            for child in (proc / "task" / proc.name / "children").read_text().split():
                with suppress(OSError):
                    if b"tokenfloor_workers" in Path(f"/proc/{child}/cmdline").read_bytes():  # not while it is a fork
                        children = max(children, megabytes(f"/proc/{child}/status", "VmHWM"))
            time.sleep(SAMPLE_SECONDS)
        ticks = [int(field) for field in (proc / "stat").read_text().rpartition(")")[2].split()[11:15]]
    if ended.si_code != os.CLD_EXITED or ended.si_status not in (0, 1):
        raise RuntimeError(f"{arguments[0]} did not finish:\n{(folder / 'log').read_text()[-2000:]}")
    own_seconds, children_seconds = sum(ticks[:2]) / TICKS_A_SECOND, sum(ticks[2:]) / TICKS_A_SECOND
    return {"cpu": own_seconds, "peak": own}, {"cpu": children_seconds, "peak": children}


@contextmanager
def new_redis(folder: Path) -> Iterator[tuple[str, redis.Redis]]:
    """With an append-only file, as the private Redis has."""
    port = race.free_port()
    options = ("--bind", "127.0.0.1", "--port", port, "--save", "", "--appendonly", "yes", "--dir", folder)
    with race.started("redis-server", *options, stdout=subprocess.DEVNULL):
        race.wait_for(port)
        with redis.Redis.from_url(url := f"redis://127.0.0.1:{port}") as client:
            yield url, client


def play(folder: Path, scenarios: int, turns: int) -> Json:
    with serve_in_thread(Settings(**LIMITS, caching=False)) as provider, new_redis(folder) as (url, client):
        key = {"provider": "openai", "base_url": f"{provider.url}/v1", "env": "MOCK_KEY", "limits": LIMITS}
        model = {"key": "mock", "name": "mock", "price": {"input": 1, "output": 4}}
        config = {"redis_url": url, "keys": {"mock": key}, "models": {"mock": model}}
        (folder / "tokenfloor.yaml").write_text(yaml.safe_dump(config))
        (folder / "suite.yaml").write_text(yaml.safe_dump(suite_of(scenarios, turns)))
        coordinator, worker = spent_by(folder, "run", "suite.yaml", "--id", "tenfold", "--workers", 1)
        info = client.info()
        server = {
            "cpu": info["used_cpu_sys"] + info["used_cpu_user"],
            "peak": megabytes(f"/proc/{info['process_id']}/status", "VmHWM"),
            "stored": sum(client.memory_usage(name, samples=0) or 0 for name in client.scan_iter(count=1000)) / 1e6,
        }
        tokens = provider.books.usage.input_tokens
    return {"work": tokens} | reported(folder, coordinator=coordinator, worker=worker, redis=server)


def take_in(folder: Path, size_mb: float) -> Json:
    chance, path = random.Random(0), folder / "chats.jsonl"
    words = ["please", "move", "my", "booking", "to", "Friday", "the", "fare", "is", "higher", "then", "thanks"]
    with path.open("w") as file:
        while file.tell() < size_mb * 1e6:
            said = [
                {"role": role, "content": " ".join(chance.choices(words, k=30))} for role in ("user", "assistant") * 12
            ]
            print(json.dumps({"messages": said, "passed": chance.random() < 0.9}), file=file)
    coordinator, _ = spent_by(folder, "import", path, "--id", "tenfold")
    return {"work": path.stat().st_size} | reported(folder, coordinator=coordinator)


def reported(folder: Path, **parts: Json) -> Json:
    """Adds the report and the archive, and names each figure as "part measure"."""
    archive = folder / "home" / "runs" / "tenfold"
    parts["report"], _ = spent_by(folder, "report", archive, "--html", "report.html")
    parts["archive"] = {"stored": sum(file.stat().st_size for file in archive.iterdir()) / 1e6}
    return {f"{part} {name}": figure for part, figures in parts.items() for name, figure in figures.items()}


class Axis(NamedTuple):
    label: str
    measure: Callable[[Path, int], Json]
    least: float  # a size at which all is start-up
    usual: int


AXES = {
    "scenarios": Axis("{:,} scenarios of 12 turns", lambda folder, size: play(folder, size, 12), 1, 40),
    "turns": Axis("8 scenarios of {:,} turns", lambda folder, size: play(folder, 8, size), 2, 12),
    "cases": Axis("{:,} one-turn cases", lambda folder, size: play(folder, size, 1), 2, 2_000),
    "import": Axis("an import of {:,} MB", take_in, 0.01, 5),
}


def measured(axis: Axis, size: float) -> Json:
    print(label := axis.label.format(size).replace("1 scenarios", "1 scenario"), file=sys.stderr)
    with TemporaryDirectory() as folder:
        return {name: None for name, _ in COLUMNS.values()} | {"size": label} | axis.measure(Path(folder), size)


def too_fast(axis: Axis, least: Json, usual: Json, tenfold: Json) -> Iterator[str]:
    """Above start-up. What is stored must follow the size, even where the tokens sent grow with its square."""
    work = (tenfold["work"] - least["work"]) / (usual["work"] - least["work"])
    size = (10 * axis.usual - axis.least) / (axis.usual - axis.least)
    for name, figure in tenfold.items():
        if figure is not None and (kind := name.partition(" ")[2]):
            growth = (figure - least[name]) / max(usual[name] - least[name], LEAST[kind])
            if growth > SLACK * (allowed := size if kind == "stored" else work):
                yield f"{tenfold['size']}: {name} grew {growth:.1f} times, and the work {allowed:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--axes", nargs="+", choices=AXES, default=list(AXES), help="default: all")
    add("--json", type=Path, default=ROOT / ".tools" / "tenfold.json", metavar="FILE", help="default: %(default)s")
    options, rows, faults = parser.parse_args(), [], []
    for axis in map(AXES.__getitem__, options.axes):
        rows += (sizes := [measured(axis, size) for size in (axis.least, axis.usual, 10 * axis.usual)])
        faults += too_fast(axis, *sizes)
    print(table(COLUMNS, rows))
    print(f"\n{sum(os.times()[:4]):.0f} s of CPU in all, the provider's included. {hardware()}.", *faults, sep="\n")
    write_json(options.json, {"hardware": hardware(), "runs": rows, "too_fast": faults})
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
