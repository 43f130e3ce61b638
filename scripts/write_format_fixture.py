"""Runs tokenfloor against the sandbox, and keeps what it stored.

Usage: python -m scripts.write_format_fixture FOLDER

  archive/, cassettes/, redis.json   a run of suite.yaml
  rejudged/                          that run, judged again under another rubric
  imported/                          chats.jsonl, imported
  from-turn/                         one of its conversations, played again from turn 2
  probe/                             the run that `plan --probe` made
  rated/, calibrations/              a run whose turns and verdicts were rated, with made-up ratings
  unfinished-redis.json              a run that errored in the middle of a turn, with its journal of replies

Run it once for each format version, into a new folder under tests/fixtures/. Needs redis-server on PATH.
"""

import csv
import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import redis
import yaml

from tests.support.mock_provider import Answer, RawResponse, Settings, read_request, serve_in_thread
from tokenfloor.app.redis_server import private_redis
from tokenfloor.store import keys

REPOSITORY = Path(__file__).resolve().parents[1]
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
UNFINISHED = {
    "name": "unfinished",
    "agent": {
        "model": "agent",
        "system": "You book flights.",
        "tools": [
            {"name": "fare", "result": {"flight": "TP1", "price": 480}},
            {"name": "book", "parameters": {"properties": BOOKING}, "result": {"reference": "ØX7"}},
        ],
    },
    "arms": {"chat": {}, "messages": {"agent": {"model": "claude"}}},
    "scenarios": [{"id": "cheap", "script": {1: "Hello", 2: "Book TP1"}, "checks": [{"called": "book"}]}],
}


def chat(name: str, tool_result: str, **fields: object) -> dict:
    call = {"id": "call_1", "type": "function", "function": {"name": "fare", "arguments": '{"flight": "TP1"}'}}
    messages = [
        {"role": "system", "content": "You book flights."},
        {"role": "user", "content": "What does TP1 to Tromsø cost?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": tool_result},
        {"role": "assistant", "content": "I have looked it up."},
    ]
    return {"id": name, "messages": messages, **fields}


CHATS = [
    chat("found", "480", passed=True, usage={"prompt_tokens": 120, "completion_tokens": 30}, tags=["fares"]),
    chat("broken", "Error: no such flight", passed=False),
    chat("ungraded", "610"),
]


def respond(body: dict) -> Answer | None:
    if body["model"] not in ("agent", "claude"):
        return None
    messages = read_request(body).messages
    words, last = next(m.text for m in reversed(messages) if m.role == "user"), messages[-1]
    if words.startswith("Book") and last.role == "user":
        return Answer(tool_calls=[("fare", {"flight": words.split()[1]})])
    if '"price"' in last.text:
        return Answer("Booking it.", [("book", json.loads(last.text))])
    return Answer(tool_calls=[("refund", {})]) if last.text == "Refund me" else None


@contextmanager
def configured(project: Path, intercept: Callable[[int, dict], RawResponse | None]) -> Iterator[None]:
    """Starts a sandbox, and writes the config that points to it."""
    settings = Settings(**LIMITS, cache_minimum_tokens=50, respond=respond, intercept=intercept)
    with serve_in_thread(settings) as provider:
        common = {"env": "FIXTURE_KEY", "monthly_cap_usd": 50, "limits": LIMITS}
        providers = {
            "main": common | {"provider": "openai", "base_url": f"{provider.url}/v1"},
            "second": common | {"provider": "anthropic", "base_url": provider.url},
        }
        price = {"input": 2, "output": 8, "cache_read": 0.2}
        key_of = {"agent": "main", "small": "main", "grader": "main", "claude": "second"}
        models = {name: {"key": key, "name": name, "price": price} for name, key in key_of.items()}
        (project / "tokenfloor.yaml").write_text(json.dumps({"keys": providers, "models": models}))
        yield


def tokenfloor(project: Path, redis_url: str, command: str, status: int) -> None:
    env = {"FIXTURE_KEY": SECRET, "TOKENFLOOR_HOME": str(project / "home"), "TOKENFLOOR_REDIS_URL": redis_url}
    ended = subprocess.run([sys.executable, "-m", "tokenfloor", *command.split()], cwd=project, env=os.environ | env)
    if ended.returncode != status:
        raise SystemExit(f"`tokenfloor {command}` should have exited {status}, and exited {ended.returncode}.")


def rate(project: Path, redis_url: str, export: str, column: str, ratings: tuple[str, ...]) -> None:
    """Exports a sheet, fills it in with these ratings in turn, and reads it back."""
    tokenfloor(project, redis_url, f"calibrate rated --export {export}", status=0)
    with (project / export.split()[0]).open(encoding="utf-8-sig", newline="") as sheet:
        rows = [f"{row['id']},{rating}" for row, rating in zip(csv.DictReader(sheet), cycle(ratings))]
    (project / "made-up.csv").write_text("\n".join([f"id,{column}", *rows]))
    tokenfloor(project, redis_url, "calibrate rated made-up.csv", status=0)


def commit_all(project: Path) -> None:
    """Makes the project a git repository, so that its runs have a commit."""
    git = ["git", "-c", "user.name=fixture", "-c", "user.email=fixture@example.com"]
    for command in ("init --quiet", "add .", "commit --quiet --message Start"):
        subprocess.run([*git, *command.split()], cwd=project, check=True)


def run_judge_and_import(project: Path) -> dict:
    """Returns Redis's keys after the run. One of its calls is refused for the moment, and one for good."""
    faults = [
        RawResponse(400, body={"error": {"message": "Not today."}}),
        RawResponse(429, {"retry-after-ms": "10"}, {"error": {"message": "Slow down."}}),
    ]

    def intercept(_: int, body: dict) -> RawResponse | None:
        return faults.pop() if faults and read_request(body).messages[-1].text == "Refund me" else None

    (project / "rubric.txt").write_text("5: brief and right. 1: neither.")
    with configured(project, intercept), private_redis(project / "home") as url:
        options = "--workers 1 --cassettes record --max-cost 5 --label first"
        tokenfloor(project, url, f"run suite.yaml --id fixture {options}", status=1)
        state = stored_in(url)
        tokenfloor(project, url, "judge fixture --id rejudged --workers 1 --rubric rubric.txt", status=1)
        tokenfloor(project, url, "import chats.jsonl --id imported", status=0)
        tokenfloor(project, url, "run suite.yaml --id from-turn --workers 1 --from fixture:cheap@full#1 --turn 2", 0)
        tokenfloor(project, url, "run suite.yaml --id rated --workers 1 --only cheap --repeats 5", status=0)
        rate(project, url, "turns.csv", "score", ("5", "4"))
        rate(project, url, "verdicts.csv --verdicts", "verdict", ("pass", "pass", "fail"))
        tokenfloor(project, url, "plan suite.yaml --probe --only cheap --only dear", status=0)
    return state


def leave_unfinished(project: Path) -> dict:
    """Returns the keys of another Redis. In each arm, the third call of the second turn is refused."""

    def intercept(_: int, body: dict) -> RawResponse | None:
        booked = "reference" in read_request(body).messages[-1].text
        return RawResponse(400, body={"error": {"message": "Not today."}}) if booked else None

    (project / "unfinished.yaml").write_text(yaml.safe_dump(UNFINISHED, sort_keys=False))
    with configured(project, intercept), private_redis(project / "other-home") as url:
        tokenfloor(project, url, "run unfinished.yaml --id unfinished --workers 1", status=3)
        return stored_in(url)


def stored_in(redis_url: str) -> dict:
    # The rate limiter's state is MessagePack, which is not UTF-8.
    with redis.Redis.from_url(redis_url, decode_responses=True, encoding_errors="surrogateescape") as client:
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
        (project / "chats.jsonl").write_text("".join(json.dumps(each) + "\n" for each in CHATS))
        commit_all(project)
        states = {"redis.json": run_judge_and_import(project), "unfinished-redis.json": leave_unfinished(project)}
        for folder in (project / "home" / "runs").iterdir():
            if folder.name != "unfinished":
                name = "probe" if "probe" in folder.name else {"fixture": "archive"}.get(folder.name, folder.name)
                shutil.copytree(folder, kept / name)
        shutil.copytree(project / "home" / "calibrations", kept / "calibrations")
        shutil.copytree(project / "cassettes", kept / "cassettes")
        for name in ("suite.yaml", "shop.py", "chats.jsonl"):
            shutil.copy(project / name, kept)
        for name, state in states.items():
            (kept / name).write_text(json.dumps(state, indent=1) + "\n", "utf-8")
        for file in filter(Path.is_file, kept.rglob("*")):
            file.write_text(text := file.read_text("utf-8").replace(str(project), STAND_IN_FOLDER), "utf-8")
            folders = (sys.prefix, "site-packages", str(REPOSITORY), str(project.parent) + os.sep)
            for private in (SECRET, f"{socket.gethostname()}-", "127.0.0.1", *folders):
                if private in text:
                    raise SystemExit(f"{file.name} holds {private!r}, so nothing was kept.")
        shutil.copytree(kept, target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
