"""Run other tools through `tokenfloor proxy`, changed in nothing but their base URL and key. Judge by the books."""

import argparse
import asyncio
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import measure
import run
from measure import ROOT, Json, race

TOKEN = "benchmark-token-0123456789"
PROMPTFOO_VERSION = "0.126.0"  # it needs Node 22.22 or later
PROMPTFOO = ROOT / ".tools" / "promptfoo"
TESTS_A_SCENARIO = 10
COLUMNS = {
    "Through the proxy": ("entrant", ""),
    "Finished": ("finished", ""),
    "Calls": ("calls", ","),
    "Span, s": ("span_seconds", ".0f"),
    "Span / bound": ("span_over_bound", ".3f"),
    "429s": ("refused", ","),
    "Ledger equals the books": ("ledger_agrees", ""),
}

Clients = tuple[list[list[object]], Callable[[], str]]  # the commands, and a function that says what they finished


def install_promptfoo() -> None:
    package = PROMPTFOO / "node_modules" / "promptfoo" / "package.json"
    if not package.exists() or json.loads(package.read_text())["version"] != PROMPTFOO_VERSION:
        print(f"Installing promptfoo into {PROMPTFOO}", file=sys.stderr)
        npm = ["npm", "install", "--silent", "--ignore-scripts", "--no-audit", "--prefix", PROMPTFOO]
        subprocess.run([*npm, f"promptfoo@{PROMPTFOO_VERSION}"], check=True, timeout=1800)


def peer(script: str, processes: int, case: Any, track: Any, url: str) -> Clients:
    entrant = run.Entrant("", script, processes)
    commands, job = run.peer_commands(entrant, case, track), track.folder / "job.json"
    job.write_text(json.dumps(json.loads(job.read_text()) | {"base_url": url, "api_key": TOKEN}))
    return commands, lambda: f"{run.count_finished(entrant, measure.output(track, 'stdout'))} of {case.scenarios}"


def inspect_ai(case: Any, track: Any, url: str) -> Clients:
    return peer("with_inspect.py", 4, case, track, url)


def promptfoo_and_sdk(case: Any, track: Any, url: str) -> Clients:
    """The script plays the suite. Meanwhile promptfoo puts single questions to the same agent, 20 at once."""
    commands, script_finished = peer("with_sdk.py", 1, case, track, url)
    system, count = race.orbit.suite(1)["agent"]["system"], TESTS_A_SCENARIO * case.scenarios
    prompt = [{"role": "system", "content": system}, {"role": "user", "content": "Where is order {{order}}?"}]
    config = {
        "prompts": ["file://prompt.json"],
        "providers": [{"id": "openai:chat:agent", "config": {"apiBaseUrl": url, "apiKey": TOKEN}}],
        "tests": [{"vars": {"order": f"A-{number}"}} for number in range(count)],
    }
    for name, document in (("prompt.json", prompt), ("promptfooconfig.json", config)):
        (track.folder / name).write_text(json.dumps(document))
    promptfoo = [PROMPTFOO / "node_modules" / ".bin" / "promptfoo", "eval", "-c", "promptfooconfig.json", "-j", 20]
    promptfoo += ["--no-cache", "--no-table", "--no-progress-bar", "--no-share", "-o", "results.json"]

    def finished() -> str:
        results = track.folder / "results.json"
        passed = json.loads(results.read_text())["results"]["stats"]["successes"] if results.exists() else 0
        return f"{passed} of {count}, and {script_finished()}"

    return [promptfoo, *commands], finished


ENTRANTS = {
    "inspect-4": ("Inspect AI, 4 processes", inspect_ai),
    "promptfoo-and-sdk": ("promptfoo and an SDK script at once", promptfoo_and_sdk),
}


async def play(name: str, case: Any) -> Json:
    (label, clients), port = ENTRANTS[name], race.free_port()
    with race.track(case) as track:
        command = (measure.TOKENFLOOR, "proxy", "--port", port, "--id", "bench", "--json")
        env = track.env | {"TOKENFLOOR_TOKEN": TOKEN}
        with race.started(*command, cwd=track.folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as proxy:
            print(f"{label}: {proxy.stderr.readline().decode().partition('. ')[0]}", file=sys.stderr)
            commands, finished = clients(case, track, f"http://127.0.0.1:{port}/v1")
            offline = {f"PROMPTFOO_DISABLE_{what}": "1" for what in ("TELEMETRY", "UPDATE", "REMOTE_GENERATION")}
            env = run.peer_environment(track) | offline | {"NO_PROXY": "127.0.0.1"}
            cost = await measure.measure(track, commands, env, with_redis=False, every_seconds=0.5)
            os.kill(proxy.pid, signal.SIGTERM)
            summary = json.loads((await asyncio.to_thread(proxy.communicate))[0])
        if any(cost.exit_statuses) or len(cost.exit_statuses) < len(commands):
            ends = (measure.output(track, stream)[-2000:] for stream in ("stdout", "stderr"))
            print(f"{label} did not end well:", *ends, sep="\n", file=sys.stderr)
        books, done = measure.books(track), finished()
    fields = {"calls": "calls"} | {f"{kind}_tokens": kind for kind in race.KINDS}
    billed = {ours: sum(usage[theirs] for usage in books.get("usage", {}).values()) for ours, theirs in fields.items()}
    return {
        "entrant": label,
        "finished": done,
        "calls": books.get("ok", 0),
        "span_seconds": books.get("span_seconds"),
        "span_over_bound": books.get("span_over_bound"),
        "refused": books.get("refused_429", 0) + books.get("too_large", 0),
        "ledger_agrees": "yes" if billed == {name: summary["usage"][name] for name in billed} else "no",
        "books": books,
        "summary": summary,
    }


async def play_all(options: argparse.Namespace) -> None:
    limits = {"tokens_per_minute": options.tokens_per_minute, "requests_per_minute": 5000}
    case = race.Case("bench", limits=limits, speed=options.speed, scenarios=options.scenarios)
    rows = [await play(name, case) for name in options.only]
    print(measure.table(COLUMNS, rows))
    print(
        f"\n{case.scenarios} conversations of {case.turns} turns at {options.tokens_per_minute:,} tokens a minute, at "
        f"{case.speed:g} times real time. {measure.hardware()}."
    )
    measure.write_json(options.json, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=ENTRANTS, default=list(ENTRANTS), metavar="NAME", help=", ".join(ENTRANTS))
    add("--speed", type=float, default=1, help="for trials: the provider speeds up, and the clients do not")
    add("--scenarios", type=int, default=40)
    add("--tokens-per-minute", type=int, default=2_000_000, help="lower it with --scenarios, so that it still binds")
    add("--json", type=Path, default=ROOT / ".tools" / "bench-proxy.json", metavar="FILE", help="default: %(default)s")
    options = parser.parse_args()
    run.install_peers()
    if "promptfoo-and-sdk" in options.only:
        install_promptfoo()
    measure.run_until_stopped(play_all(options))


if __name__ == "__main__":
    main()
