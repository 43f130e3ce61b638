"""Plays a small suite against the sandbox, and keeps what it stored: the archive, the cassettes and Redis's keys.

Usage: write_format_fixture.py FOLDER

Run it once for each format version, into a new folder under tests/fixtures/. Needs redis-server on PATH.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import redis
import yaml

from tokenfloor.local.private_redis import private_redis
from tokenfloor.sandbox import Answer, Raw, Settings, read_request, serve_in_thread
from tokenfloor.store import keys

STAND_IN_FOLDER = "/project"  # in place of the temporary one
SECRET = "sk-fixture-5d1c9e07b3a84f62"
LIMITS = {"tokens_per_minute": 1_000_000, "requests_per_minute": 10_000}
TOOLS = """\
def fare(flight):
    return {"flight": flight, "price": 610 if flight == "TP2" else 480}


def book(flight, price):
    return {"reference": "ØX7", "paid": price}
"""
BOOKING = {"flight": {"type": "string"}, "price": {"type": "number"}}
SUITE = {
    "name": "fixture",
    "clock": "2026-03-03T09:00:00Z",
    "agent": {
        "model": "agent",
        "system": "You book flights. " * 12,
        "max_tokens": 200,
        "tools": [
            {"name": "fare", "python": "shop:fare", "read_only": True},
            {"name": "book", "parameters": {"properties": BOOKING}, "python": "shop:book", "fee_usd": 0.002},
            {"name": "refund", "error": "Refunds are closed."},
        ],
    },
    "user": {"model": "small"},
    "judge": {"model": "grader", "rubric": "5: helpful. 1: not."},
    "evaluators": {"include": ["fluency", "goal_tracking", "tool_call_success"]},
    "cassettes": {"folder": "cassettes"},
    "repeats": 2,
    "arms": {"full": {}, "windowed": {"agent": {"context": {"window": 1}}}},
    "gate": {"pass_rate": 0.9, "max_errored": 0.1},
    "defaults": {"checks": [{"tool": "book", "argument": "price", "at_most": 600}]},
    "scenarios": [
        {"id": "cheap", "goal": "Fly to Tromsø.", "turns": 2, "script": {1: "Book TP1"}, "tags": ["booking"]},
        {"id": "dear", "script": {1: "Book TP2"}, "criteria": "It keeps under €600.", "data": {"member": True}},
        {"id": "refund", "script": {1: "Refund me"}, "checks": [{"called": "refund"}], "reference": "They are closed."},
    ],
}


def respond(body: dict) -> Answer | None:
    if body["model"] != "agent":
        return None
    messages = read_request(body).messages
    words, last = next(m.text for m in reversed(messages) if m.role == "user"), messages[-1]
    if words.startswith("Book") and last.role == "user":
        return Answer(tool_calls=[("fare", {"flight": words.split()[1]})])
    if '"price"' in last.text:
        return Answer("Booking it.", [("book", json.loads(last.text))])
    return Answer(tool_calls=[("refund", {})]) if last.text == "Refund me" else None


def play(project: Path, redis_url: str) -> None:
    """One call is refused for the moment, and one for good."""
    faults = [
        Raw(400, body={"error": {"message": "Not today."}}),
        Raw(429, {"retry-after-ms": "10"}, {"error": {"message": "Slow down."}}),
    ]

    def intercept(_: int, body: dict) -> Raw | None:
        return faults.pop() if faults and read_request(body).messages[-1].text == "Refund me" else None

    settings = Settings(**LIMITS, cache_minimum_tokens=50, respond=respond, intercept=intercept)
    with serve_in_thread(settings) as provider:
        key = {"provider": "openai", "base_url": f"{provider.url}/v1", "env": "FIXTURE_KEY", "monthly_cap_usd": 50}
        price = {"input": 2, "output": 8, "cache_read": 0.2}
        models = {name: {"key": "main", "name": name, "price": dict(price)} for name in ("agent", "small", "grader")}
        config = {"keys": {"main": key | {"limits": LIMITS}}, "models": models}
        (project / "tokenfloor.yaml").write_text(yaml.safe_dump(config))
        env = {"FIXTURE_KEY": SECRET, "TOKENFLOOR_HOME": str(project / "home"), "TOKENFLOOR_REDIS_URL": redis_url}
        command = ["run", "suite.yaml", "--id", "fixture", "--workers", "1", "--cassettes", "record", "--max-cost", "5"]
        ended = subprocess.run([sys.executable, "-m", "tokenfloor", *command], cwd=project, env=os.environ | env)
    if ended.returncode != 1:
        raise SystemExit(f"The run should have failed its gate, and exited {ended.returncode}.")


def stored_in(redis_url: str) -> dict:
    with redis.Redis.from_url(redis_url, decode_responses=True) as client:
        readers = {
            "string": client.get,
            "hash": client.hgetall,
            "list": lambda key: client.lrange(key, 0, -1),
            "set": lambda key: sorted(client.smembers(key)),
            "zset": lambda key: dict(client.zrange(key, 0, -1, withscores=True)),
        }
        kinds = {key: client.type(key) for key in sorted(client.scan_iter(f"{keys.PREFIX}*"))}
        return {key: {kind: readers[kind](key)} for key, kind in kinds.items()}


def main(target: Path) -> None:
    if target.exists():
        raise SystemExit(f"{target} exists. What a release has stored is never written again; name a new folder.")
    with TemporaryDirectory() as scratch:
        project = Path(scratch).resolve()
        kept = project / "kept"
        (project / "suite.yaml").write_text(yaml.safe_dump(SUITE, sort_keys=False, allow_unicode=True), "utf-8")
        (project / "shop.py").write_text(TOOLS, "utf-8")
        with private_redis(project / "home") as redis_url:
            play(project, redis_url)
            state = stored_in(redis_url)
        shutil.copytree(project / "home" / "runs" / "fixture", kept / "archive")
        shutil.copytree(project / "cassettes", kept / "cassettes")
        for name in ("suite.yaml", "shop.py"):
            shutil.copy(project / name, kept)
        (kept / "redis.json").write_text(json.dumps(state, indent=1, ensure_ascii=False) + "\n", "utf-8")
        for file in filter(Path.is_file, kept.rglob("*")):
            file.write_text(text := file.read_text("utf-8").replace(str(project), STAND_IN_FOLDER), "utf-8")
            for private in (SECRET, f"{socket.gethostname()}-", sys.prefix, str(project.parent) + os.sep, "127.0.0.1"):
                if private in text:
                    raise SystemExit(f"{file.name} holds {private!r}, so nothing was kept.")
        shutil.copytree(kept, target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
