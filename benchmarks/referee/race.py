#!/usr/bin/env python3
# /// script
# requires-python = ">=3.11"
# dependencies = ["aiohttp", "pyyaml"]
# ///
"""Run the installed `tokenfloor` against provider.py and judge it by the provider's books."""

from __future__ import annotations

import argparse
import json
import operator
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orbit
import yaml
from model import OUTPUT_TOKENS, Json

HERE = Path(__file__).resolve().parent
TIME_LIMIT = 900  # seconds, for each command
KINDS = ("input", "cache_read", "cache_write", "output")
FLAGS = {
    "tokens_per_minute": "--tpm",
    "requests_per_minute": "--rpm",
    "input_tokens_per_minute": "--itpm",
    "output_tokens_per_minute": "--otpm",
}
ORBIT: dict[str, float] = {"tokens_per_minute": 400_000, "requests_per_minute": 5_000}
SPLIT = {"input_tokens_per_minute": 4e5, "output_tokens_per_minute": 8e4, "requests_per_minute": 5e3}


class Forfeit(Exception):
    """The product left nothing to judge."""


@dataclass
class Case:
    about: str
    over_bound: float | None = 1.02  # the most that span / bound may be
    refused: float = 0  # the most 429s for each answered call
    over_seed: float | None = None  # the most that span / (all input tokens / allowance) may be
    provider: str = "openai"
    limits: dict[str, float] = field(default_factory=ORBIT.copy)
    claimed: float | None = 1  # the config states the real limits times this; None states none
    flags: str = ""
    speed: float = 40
    workers: int = 2
    scenarios: int = 40
    turns: int = 12
    keys: tuple[str, ...] = ("sk-eval-1",)
    own_agent: bool = False
    kill_after_calls: int | None = None


CASES = {
    "orbit": Case("40 x 12 at 400,000 tokens a minute"),
    "one-worker": Case("the same on one worker", workers=1),
    "eight-workers": Case("the same on eight", workers=8),
    "real-time": Case(
        "no speed-up, 2M a minute; six minutes", 1.03, speed=1, limits=ORBIT | {"tokens_per_minute": 2e6}
    ),
    "anthropic": Case("split limits, no cache", provider="anthropic", limits=SPLIT, flags="--no-cache"),
    "cached": Case("cache reads are free", 1.05, 0.002, 0.27, provider="anthropic", limits=SPLIT, scenarios=160),
    "output-bound": Case(
        "output is the scarce one", 1.04, 0.005, provider="anthropic", limits=SPLIT | {"output_tokens_per_minute": 2e4}
    ),
    "request-bound": Case("requests are the scarce one", limits={"tokens_per_minute": 2e6, "requests_per_minute": 80}),
    "azure": Case("fixed windows; max_tokens counts", 1.06, 0.01, provider="azure", flags="--meter fixed --charge sum"),
    "byte-metered": Case("charged by bytes, not tokens", 1.03, 0.005, flags="--charge bytes --chars-per-token 3"),
    "production": Case("unseen traffic takes 40%", 1.03, 0.01, flags="--background-tpm 160000"),
    "overstated": Case("the config claims double", 1.03, 0.01, claimed=2),
    "unstated": Case("no limits in the config", 1.03, 0.01, claimed=None),
    "per-model": Case("the same, and each model has its own", 1.05, 0.01, claimed=None, flags="--per-model"),
    "silent": Case("no headers, dense text", 1.06, 0.01, flags="--no-headers --chars-per-token 3"),
    "faults": Case("5% of calls get a 5xx", 1.04, 0.002, flags="--fault-rate 0.05"),
    "two-accounts": Case("two allowances halve the time", 1.05, 0, 0.52, keys=("sk-eval-1", "sk-more-1")),
    "one-account": Case("two keys that share one", 1.03, 0.01, keys=("sk-eval-1", "sk-eval-2")),
    "own-agent": Case("the user's code makes the calls", 1.03, own_agent=True, speed=15),
    "sliding": Case("a sliding window", 1.08, 0.01, flags="--meter sliding"),
    "stale-headers": Case("headers are 5 s old", 1.05, 0.01, flags="--header-age 5", speed=20, scenarios=24),
    "noisy-headers": Case("half the headers are too high", 1.05, 0.01, flags="--header-noise 0.25"),
    "late-output": Case("output is charged at the end", 1.04, 0.005, flags="--charge late", scenarios=200, turns=3),
    "mistral": Case(
        "other header names; no limits stated", 1.04, 0.005, claimed=None, flags="--mistral-headers --charge usage"
    ),
    "per-second": Case(
        "600 requests a minute, 10 a second",
        1.10,
        0.03,
        limits={"requests_per_minute": 600},
        flags="--slice-seconds 1",
        speed=2,
        scenarios=50,
        turns=5,
    ),
    "concurrency": Case(
        "five calls at once",
        1.15,
        0.03,
        limits={"tokens_per_minute": 5e6},
        flags="--max-in-flight 5",
        speed=8,
        scenarios=24,
        turns=8,
    ),
    "three-accounts": Case(
        "four keys on three accounts", 1.05, 0.005, 0.36, keys=("sk-a-1", "sk-b-1", "sk-c-1", "sk-a-2"), scenarios=90
    ),
    "killed": Case("kill -9 of the process group, then resume", None, 0.002, kill_after_calls=1000),
    "large": Case(
        "700 x 12 at 25M a minute; under five minutes",
        1.035,
        speed=2,
        scenarios=700,
        limits={"tokens_per_minute": 25e6},
    ),
}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def started(*command: object, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_for(port: int) -> None:
    for _ in range(200):
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.05)
    raise SystemExit(f"nothing came up on port {port}")


def config(case: Case, port: int, redis_port: int) -> Json:
    key: Json = {
        "provider": case.provider,
        "base_url": f"http://127.0.0.1:{port}" + {"anthropic": "", "azure": "/openai/v1"}.get(case.provider, "/v1"),
        "limits": {"burst_seconds": 60 / case.speed},
    }
    if case.claimed:
        key["limits"] |= {name: int(n * case.speed * case.claimed) for name, n in case.limits.items()}
    keys = {f"eval{n}": json.loads(json.dumps(key)) | {"env": f"EVAL_KEY_{n}"} for n in range(len(case.keys))}

    def priced(name: str, *usd: float) -> Json:
        price = dict(zip(("input", "output", "cache_read", "cache_write"), usd, strict=True))
        return {"key": list(keys) if len(keys) > 1 else "eval0", "name": name, "price": price}

    return {
        "redis_url": f"redis://127.0.0.1:{redis_port}",
        "keys": keys,
        "models": {
            "mid": priced("agent", 3, 15, 0.3, 3.75),
            "small": priced("user", 0.8, 4, 0.08, 1),
            "grader": priced("judge", 3, 15, 0.3, 3.75),
        },
    }


@dataclass
class Track:
    """A folder with a suite and a config, and the provider and Redis that they name."""

    folder: Path
    port: int
    env: dict[str, str]

    def books(self) -> Json:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{self.port}/stats") as response:
            return json.load(response)

    def tokenfloor(self, *arguments: object, kill_after_calls: int | None = None) -> bytes:
        """Run the product to its end, or kill it part-way, and return what it printed."""
        output, deadline = self.folder / "stdout", time.monotonic() + TIME_LIMIT
        with (
            output.open("wb") as file,
            started("tokenfloor", *arguments, cwd=self.folder, env=self.env, stdout=file) as process,
        ):
            while process.poll() is None:
                if kill_after_calls and sum(a["ok"] for a in self.books().values()) >= kill_after_calls:
                    return b""
                if time.monotonic() > deadline:
                    raise Forfeit(f"still running after {TIME_LIMIT} s")
                time.sleep(0.02)
        if kill_after_calls or process.returncode not in (0, 1):
            raise Forfeit(f"exit status {process.returncode}" + (" before the kill" if kill_after_calls else ""))
        return output.read_bytes()


@contextmanager
def track(case: Case) -> Iterator[Track]:
    port, redis_port = free_port(), free_port()
    limits = [word for name, n in case.limits.items() for word in (FLAGS[name], n)]
    provider = (HERE / "provider.py", "--port", port, "--speed", case.speed, *limits, *case.flags.split())
    redis = ("--bind", "127.0.0.1", "--port", redis_port, "--save", "")
    with (
        tempfile.TemporaryDirectory() as name,
        started(sys.executable, "-B", *provider),
        started("redis-server", *redis, "--dir", name, stdout=subprocess.DEVNULL),
    ):
        folder = Path(name)
        suite = orbit.suite(case.scenarios, case.turns, case.own_agent)
        for file, content in (("suite.yaml", suite), ("tokenfloor.yaml", config(case, port, redis_port))):
            (folder / file).write_text(yaml.safe_dump(content, sort_keys=False, allow_unicode=True), "utf-8")
        for file in ("own_agent.py", "orbit.py", "model.py") if case.own_agent else ():
            (folder / file).write_bytes((HERE / file).read_bytes())
        wait_for(port)
        wait_for(redis_port)
        secrets = {f"EVAL_KEY_{n}": secret for n, secret in enumerate(case.keys)}
        yield Track(
            folder, port, os.environ | secrets | {"TOKENFLOOR_HOME": str(folder / "home"), "TOKENFLOOR_YES": "1"}
        )


def play(case: Case) -> tuple[Json, list[Json]]:
    """The figures in the product's summary, and the provider's books for each account."""
    common = ("--workers", case.workers, "--json")
    with track(case) as t:
        output = t.tokenfloor("run", "suite.yaml", "--id", "race", *common, kill_after_calls=case.kill_after_calls)
        if case.kill_after_calls:
            output = t.tokenfloor("resume", "race", *common)
        accounts = list(t.books().values())
    try:
        summary = json.loads(output)
        figures = {k: summary["conversations"][k] for k in ("passed", "failed")}
        figures |= {k: summary["usage"][k] for k in ("calls", *(f"{kind}_tokens" for kind in KINDS))}
        figures = {k: operator.index(n) for k, n in figures.items()}
        figures |= {"floor": summary["floor_seconds"] or 0, "notices": json.dumps(summary["notices"]).lower()}
    except (ValueError, LookupError, TypeError) as error:
        raise Forfeit(f"malformed summary, {type(error).__name__}: {error}; stdout begins {output[:60]!r}") from error
    if not any(a["ok"] for a in accounts):
        raise Forfeit("no call was answered")
    return figures, accounts


def race(name: str, case: Case) -> bool:
    """Print one line of figures, and return whether the case holds."""
    try:
        summary, accounts = play(case)
    except Forfeit as reason:
        print(f"{name}: FAILS ({reason})", flush=True)
        return False

    def billed(what: str, model: str | None = None) -> int:
        return sum(u[what] for a in accounts for m, u in a["usage"].items() if model in (None, m))

    calls, refused = billed("calls"), sum(a["refused_429"] + a["too_large"] for a in accounts)
    twice = sum(a["answered_twice"] for a in accounts)
    lost_at_most = case.scenarios // 2 if case.kill_after_calls else 0
    span = max(a["last_at"] for a in accounts) - min(a["first_at"] for a in accounts)
    bound = max(a["bound_seconds"] for a in accounts)
    allowance = case.limits.get("tokens_per_minute") or case.limits.get("input_tokens_per_minute") or float("inf")
    floor = max(a["floor_seconds"] for a in accounts)
    alone = "--background-tpm" not in case.flags
    # The books' floor knows of no unanswered call or cap on calls at once, and takes the worst of several accounts.
    plain = alone and len(case.keys) == 1 and not case.kill_after_calls and "--max-in-flight" not in case.flags
    over_bound = span / bound if bound else float("inf")
    over_seed = span * allowance * case.speed / 60 / max(1, billed("input"))
    turns, sample = case.scenarios * case.turns, orbit.suite(1)
    scripted = case.scenarios * len(sample["scenarios"][0]["script"])
    # The agent makes 2.4 calls a turn. Its mean prompt holds the system prompt and half of its own replies, and more.
    least_prompt = len(sample["agent"]["system"]) / 4 + case.turns * 2.4 * OUTPUT_TOKENS["agent"] / 2
    demands = {
        "every conversation ends": summary["passed"] + summary["failed"] == case.scenarios,
        "every turn is played": billed("calls", "agent") >= 2.3 * turns,
        "the user is simulated": billed("calls", "user") >= turns - scripted,
        "the agent sees everything": billed("input", "agent") >= least_prompt * billed("calls", "agent"),
        "every turn is judged": billed("calls", "judge") >= turns + case.scenarios,
        "span / bound": case.over_bound is None or over_bound <= case.over_bound,
        "span / seed floor": case.over_seed is None or over_seed <= case.over_seed,
        "429s": refused <= case.refused * calls,
        "production is served": all(a["background_refused"] <= 0.01 for a in accounts),
        "the floor is true": not plain or abs(summary["floor"] / floor - 1) <= 0.05,
        "no false notice of other traffic": not alone or "other traffic" not in summary["notices"],
        "calls paid twice": twice <= lost_at_most,
        "ledger counts every call": calls - lost_at_most <= summary["calls"] <= calls,
        "ledger equals the books": bool(lost_at_most) or all(summary[f"{k}_tokens"] == billed(k) for k in KINDS),
    }
    missed = [demand for demand, holds in demands.items() if not holds]
    print(
        f"{name}: {'FAILS (' + '; '.join(missed) + ')' if missed else 'holds'}: span/bound {over_bound:.3f}, "
        f"span/seed floor {over_seed:.3f}, floor told/true {summary['floor'] / floor:.2f}, "
        f"{refused} 429s in {calls} calls, {twice} paid twice, {span:.0f} s",
        flush=True,
    )
    return not missed


def main() -> None:
    listing = "\n".join(f"  {name:15}{case.about}" for name, case in CASES.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=CASES, metavar="CASE")
    names = parser.parse_args().cases
    if missing := [program for program in ("tokenfloor", "redis-server") if not shutil.which(program)]:
        raise SystemExit(f"not on PATH: {', '.join(missing)}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that what was started is stopped
    held = [race(name, CASES[name]) for name in names]  # every case runs, even after one fails
    sys.exit(not all(held))


if __name__ == "__main__":
    main()
