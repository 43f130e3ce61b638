"""Play the Orbit suite with tokenfloor and with its peers, each against a referee provider of its own."""

import argparse
import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import measure
from measure import ROOT, Json, race

HERE = Path(__file__).resolve().parent
PEERS = ROOT / ".tools" / "peers"
PEER_PYTHON = PEERS / "bin" / "python"
STAGGER_SECONDS = 3  # from one entrant's first call to the start of the next


@dataclass(frozen=True)
class Entrant:
    label: str
    script: str | None  # None is tokenfloor
    processes: int = 1
    with_redis: bool = False
    allowance_share: float = 1
    own_back_off: bool = False
    one_pass: bool = False


ENTRANTS = {
    "inspect-4": Entrant("Inspect AI, 4 processes", "with_inspect.py", 4),
    "litellm-4": Entrant("LiteLLM Router, 4 processes and Redis", "with_litellm.py", 4, with_redis=True),
    "inspect-1": Entrant("Inspect AI, 1 process", "with_inspect.py"),
    "inspect-1-back-off": Entrant("Inspect AI, 1 process, its own back-off", "with_inspect.py", own_back_off=True),
    "litellm-1": Entrant("LiteLLM Router, 1 process", "with_litellm.py"),
    "aiolimiter-4": Entrant("openai + aiolimiter, 4 processes, each with the whole limit", "with_aiolimiter.py", 4),
    "aiolimiter-4-split": Entrant(
        "openai + aiolimiter, 4 processes, each with a quarter", "with_aiolimiter.py", 4, allowance_share=0.25
    ),
    "aiolimiter-1": Entrant("openai + aiolimiter, 1 process", "with_aiolimiter.py"),
    "tokenfloor-4": Entrant("tokenfloor, 4 workers", None, 4, with_redis=True),
    "tokenfloor-1": Entrant("tokenfloor, 1 worker", None, with_redis=True),
    "tokenfloor-one-pass": Entrant(
        "tokenfloor, 1 worker, `one_pass` (less work: one judge call a conversation)",
        None,
        with_redis=True,
        one_pass=True,
    ),
}
COLUMNS = {
    "Entrant": ("entrant", ""),
    "Finished": ("finished", ""),
    "Calls": ("calls", ","),
    "Tokens charged": ("tokens_charged", ","),
    "Span, s": ("span_seconds", ".0f"),
    "Span / bound": ("span_over_bound", ".3f"),
    "429s": ("refused", ","),
    "Paid twice": ("paid_twice", ","),
    "CPU a call, ms": ("cpu_ms_per_call", ".1f"),
    "CPU a further call, ms": ("cpu_ms_per_further_call", ".1f"),
    "Peak memory, MB": ("peak_pss_mb", ".0f"),
}


def install_peers() -> None:
    wanted, installed = HERE / "requirements.txt", PEERS / "requirements.txt"
    if installed.exists() and installed.read_text() == wanted.read_text():
        return
    print(f"Installing the peers into {PEERS}", file=sys.stderr)
    subprocess.run([sys.executable, "-m", "venv", PEERS], check=True, timeout=300)
    pip = ["nice", PEER_PYTHON, "-m", "pip", "install", "--quiet", "--requirement", wanted]
    subprocess.run(pip, check=True, timeout=1800, stdout=sys.stderr)
    installed.write_text(wanted.read_text())


def versions() -> dict[str, str]:
    server = subprocess.check_output(["redis-server", "--version"], text=True, timeout=10)
    found = {"tokenfloor": metadata.version("tokenfloor"), "redis-server": server.split("v=")[1].split()[0]}
    packages = metadata.distributions(path=[str(path) for path in PEERS.glob("lib/*/site-packages")])
    peers = ("inspect_ai", "litellm", "openai", "aiolimiter")
    return found | dict(sorted((package.name, package.version) for package in packages if package.name in peers))


def peer_commands(entrant: Entrant, case: Any, track: Any) -> list[list[object]]:
    job = {
        "suite": race.orbit.suite(case.scenarios, case.turns),
        "base_url": f"http://127.0.0.1:{track.port}/v1",
        "api_key": case.keys[0],
        "redis_url": measure.redis_url(track) if entrant.with_redis else None,
        "processes": entrant.processes,
        "allowance_share": entrant.allowance_share,
        "own_back_off": entrant.own_back_off,
        "burst_seconds": 60 / case.speed,
        **{name: int(limit * case.speed) for name, limit in case.limits.items()},
    }
    (track.folder / "job.json").write_text(json.dumps(job))
    return [[PEER_PYTHON, HERE / "peers" / str(entrant.script), shard] for shard in range(entrant.processes)]


def peer_environment(track: Any) -> dict[str, str]:
    """None of the user's keys or settings, and bundled data in place of downloads."""
    bundled = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(track.folder),
        "HTTPS_PROXY": f"http://127.0.0.1:{track.port}",  # the provider is no proxy, so a download fails there
        "HF_HUB_OFFLINE": "1",
        "LITELLM_MODE": "PRODUCTION",  # or it reads the repository's .env
        **{f"LITELLM_LOCAL_{name}": "True" for name in bundled},
    }


def count_finished(entrant: Entrant, printed: str) -> int:
    if entrant.script:
        return sum(line.startswith("finished ") for line in printed.splitlines())
    with suppress(ValueError, LookupError):
        conversations = json.loads(printed)["conversations"]
        return conversations["passed"] + conversations["failed"]
    return 0


async def play(entrant: Entrant, case: Any, on_calls: Callable[[], object] = lambda: None) -> Json:
    with race.track(case) as track:
        if entrant.script:
            commands, env = peer_commands(entrant, case, track), peer_environment(track)
        else:
            commands, env = [measure.tokenfloor_run(entrant.processes)], track.env
        if entrant.one_pass:
            suite = race.orbit.suite(case.scenarios, case.turns)
            suite["judge"]["one_pass"] = True
            (track.folder / "suite.yaml").write_text(json.dumps(suite))
        cost = await measure.measure(
            track, commands, env, with_redis=entrant.with_redis, every_seconds=0.5, on_calls=on_calls
        )
        books, finished = measure.books(track), count_finished(entrant, measure.output(track, "stdout"))
        if finished < case.scenarios:
            ending = measure.output(track, "stderr")[-2000:]
            print(f"{entrant.label} finished {finished} of {case.scenarios}:\n{ending}", file=sys.stderr)
    return {
        "entrant": entrant.label,
        "finished": finished,
        "calls": books.get("ok", 0),
        "tokens_charged": books.get("charged", {}).get("tokens"),
        "span_seconds": books.get("span_seconds"),
        "span_over_bound": books.get("span_over_bound"),
        "refused": books.get("refused_429", 0) + books.get("too_large", 0),
        "paid_twice": books.get("answered_twice", 0),
        "cpu_seconds": cost.cpu_seconds,
        "peak_pss_mb": cost.peak_pss_mb,
        "timed_out": len(cost.exit_statuses) < len(commands),
        "books": books,
    }


async def play_staggered(entrants: list[Entrant], case: Any, at_once: int) -> list[Json]:
    """Each starts once the one before is past its imports, which would slow both."""
    places, plays = asyncio.Semaphore(at_once), []
    async with asyncio.TaskGroup() as group:
        for entrant in entrants:
            await places.acquire()
            print(f"Starting {entrant.label}", file=sys.stderr)
            under_way = asyncio.Event()
            plays.append(group.create_task(play(entrant, case, under_way.set)))
            plays[-1].add_done_callback(lambda _, event=under_way: (event.set(), places.release()))
            await under_way.wait()
            await asyncio.sleep(STAGGER_SECONDS)
    return [task.result() for task in plays]


async def compare(entrants: list[Entrant], options: argparse.Namespace) -> None:
    limits = {"tokens_per_minute": options.tokens_per_minute, "requests_per_minute": 5000}
    case = race.Case("bench", limits=limits, speed=options.speed, scenarios=options.scenarios)
    print("Measuring each entrant's start-up", file=sys.stderr)
    minimal = [await play(entrant, replace(case, scenarios=4, turns=2, speed=40)) for entrant in entrants]
    runs = await play_staggered(entrants, case, options.at_once)
    rows = [
        run | measure.cpu_per_call(run, least) | {"minimal_run": {k: least[k] for k in ("calls", "cpu_seconds")}}
        for run, least in zip(runs, minimal, strict=True)
    ]
    rows.sort(key=lambda row: (not row["entrant"].startswith("tokenfloor"), row["entrant"].lower()))
    setting = {k: asdict(case)[k] for k in ("scenarios", "turns", "speed", "limits")} | {"at_once": options.at_once}
    report = {"setting": setting, "hardware": measure.hardware(), "versions": versions(), "entrants": rows}
    print(measure.table(COLUMNS, rows))
    print(
        f"\n{case.scenarios} conversations of {case.turns} turns at {options.tokens_per_minute:,} tokens and "
        f"{limits['requests_per_minute']:,} requests a minute, at {case.speed:g} times real time. "
        f"{report['hardware']}. {', '.join(f'{name} {version}' for name, version in report['versions'].items())}."
    )
    measure.write_json(options.json, report)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=ENTRANTS, default=list(ENTRANTS), metavar="NAME", help=", ".join(ENTRANTS))
    add("--at-once", type=int, default=5, metavar="N", help="how many entrants may run together")
    add("--speed", type=float, default=1, help="for trials: the provider speeds up, the peers' back-offs do not")
    add("--scenarios", type=int, default=40)
    add("--tokens-per-minute", type=int, default=2_000_000, help="lower it with --scenarios, so that it still binds")
    add("--json", type=Path, default=ROOT / ".tools" / "bench.json", metavar="FILE", help="default: %(default)s")
    options = parser.parse_args()
    if min(options.at_once, options.speed, options.tokens_per_minute) <= 0 or options.scenarios < 4:
        parser.error("--scenarios must be at least 4, and the other numbers above 0")
    entrants = [ENTRANTS[name] for name in dict.fromkeys(options.only)]
    if any(entrant.script for entrant in entrants):
        install_peers()
    measure.run_until_stopped(compare(entrants, options))


if __name__ == "__main__":
    main()
