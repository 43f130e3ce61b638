"""One submitted run through every fault at once, judged by the referee's books.

The submitting terminal is closed. Redis fails over to a replica, runs out of memory, and is killed and restarted.
Workers are killed again and again, one is frozen until its jobs have moved, and the provider is down. It prints what
was lost or counted twice, and how long jobs took to move.
"""

import argparse
import json
import os
import pty
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from typing import Any

import redis
import yaml
from measure import race
from redis.backoff import NoBackoff
from redis.retry import Retry

from tokenfloor.archive import Archive
from tokenfloor.store import keys
from tokenfloor.store.queue import STANDING_QUEUE

RUN = keys.RunKeys("faults")
TOKENFLOOR = [sys.executable, "-m", "tokenfloor"]
# Makes the terminal on standard input the command's own, so that closing it hangs up as a real one does.
IN_TERMINAL = "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY); os.execv(sys.argv[1], sys.argv[1:])"
MOVE_LIMIT_SECONDS = 30
PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Scale:
    lease_seconds: float | None = None  # None leaves the default
    outage_seconds: float = 60
    kills: int = 3
    reply_seconds: float = 3  # on average, until the last fault is over, so that the run outlasts them all
    scenarios: int = 12
    turns: int = 16


@dataclass
class Findings:
    moved_after_kill: list[float] = field(default_factory=list)
    moved_after_freeze: float = 0
    calls: int = 0
    paid_twice: int = 0
    paid_twice_for_refused_writes: int = 0
    unconfirmed: int = 0
    refused: int = 0
    seconds: float = 0
    broken: list[str] = field(default_factory=list)


def wait_until(what: str, condition: Callable[[], object]) -> float:
    started = time.monotonic()
    while not condition():
        if time.monotonic() - started > PATIENCE_SECONDS:
            raise TimeoutError(f"still waiting for {what}")
        time.sleep(0.02)
    return round(time.monotonic() - started, 2)


class Wire:
    """A TCP proxy. Before the provider, it can be slow or go down. Before Redis, it is the primary's address."""

    def __init__(self, target_port: int, reply_seconds: float = 0) -> None:
        self.reply_seconds, self._chance = reply_seconds, random.Random(0)
        self.target_port, self.is_up, self.dropped = target_port, True, 0
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._join, args=(self._listener.accept()[0],), daemon=True).start()

    def _join(self, worker: socket.socket) -> None:
        with suppress(OSError), worker, socket.create_connection(("127.0.0.1", self.target_port)) as server:
            for end in (worker, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self._carry, args=(server, worker), daemon=True)
            back.start()
            self._carry(worker, server)
            back.join()

    def _carry(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while (data := source.recv(65_536)) and self.is_up:
                if data.startswith(b"HTTP/"):
                    time.sleep(self._chance.uniform(0, 2 * self.reply_seconds))
                sink.sendall(data)
            self.dropped += bool(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Service:
    """A Redis with an append-only file, and standing workers."""

    def __init__(self, track: Any, stack: ExitStack, scale: Scale) -> None:
        self.track, self._stack = track, stack
        self.wire = Wire(track.port, scale.reply_seconds)
        stack.callback(self.wire.close)
        self._redis_address = Wire(race.free_port())
        stack.callback(self._redis_address.close)
        path = track.folder / "tokenfloor.yaml"
        config = yaml.safe_load(path.read_text())
        config["redis_url"] = f"redis://127.0.0.1:{self._redis_address.port}"
        config["keys"]["eval0"]["base_url"] = f"http://127.0.0.1:{self.wire.port}/v1"
        config["keys"]["eval0"]["limits"]["max_in_flight"] = scale.scenarios  # so faults find calls at the bucket too
        path.write_text(
            yaml.safe_dump(config | ({"lease_seconds": scale.lease_seconds} if scale.lease_seconds else {}))
        )
        self.log = stack.enter_context((track.folder / "log").open("ab"))
        self.start_redis()

    def start(self, *command: object, **options: Any) -> subprocess.Popen[bytes]:
        options = {"cwd": self.track.folder, "env": self.track.env, "stdout": self.log, "stderr": self.log} | options
        process: subprocess.Popen[bytes] = self._stack.enter_context(race.started(*command, **options))
        return process

    def start_redis(self) -> None:
        """Start the primary, or start it again with its data."""
        self.redis_server, self.redis = self._redis_on(self._redis_address.target_port)

    def _redis_on(self, port: int) -> tuple[subprocess.Popen[bytes], Any]:
        (folder := self.track.folder / f"redis-{port}").mkdir(exist_ok=True)
        options = ("--bind", "127.0.0.1", "--port", port, "--save", "", "--appendonly", "yes")
        server = self.start("redis-server", *options, cwd=folder, stdout=subprocess.DEVNULL)
        client = redis.Redis("127.0.0.1", port, decode_responses=True, retry=Retry(NoBackoff(), 0))

        def answers() -> bool:
            with suppress(redis.ConnectionError):
                return bool(client.ping())
            return False

        wait_until("Redis", answers)
        return server, self._stack.enter_context(client)

    def fail_over(self, seconds: float) -> None:
        """Promote a replica. The address moves to it after a while, and open connections stay with the old primary."""
        old, port = self.redis, race.free_port()
        self.redis_server, self.redis = self._redis_on(port)
        old.config_set("repl-diskless-sync-delay", 0)
        self.redis.replicaof("127.0.0.1", self._redis_address.target_port)
        wait_until("the replica", lambda: old.info("replication").get("slave0", {}).get("state") == "online")
        old.execute_command("FAILOVER")
        wait_until("the failover", lambda: self.redis.info("replication")["role"] == "master")
        self._wait_for_refusal("read-only replica", seconds)
        self._redis_address.target_port = port

    def fill_redis(self, seconds: float) -> None:
        self.redis.config_set("maxmemory", 1)
        self._wait_for_refusal("maxmemory", seconds)
        self.redis.config_set("maxmemory", 0)

    def _wait_for_refusal(self, cause: str, seconds: float) -> None:
        wait_until(f"a worker to name {cause}", lambda: cause in (self.track.folder / "log").read_text())
        time.sleep(seconds)

    def start_worker(self) -> subprocess.Popen[bytes]:
        return self.start(*TOKENFLOOR, "worker")

    def is_on_duty(self, worker: subprocess.Popen[bytes]) -> bool:
        return any(f"-{worker.pid}-" in name for name in self.redis.zrange(keys.workers(STANDING_QUEUE), 0, -1))

    def held_by(self, worker: subprocess.Popen[bytes]) -> dict[str, int]:
        """Conversations and their epochs, by RQ's record of who has each job."""
        held, token = {}, self.redis.hget(RUN.manifest, "token")
        for conversation, epoch in (member.split(":") for member in self.redis.zrange(RUN.released, 0, -1)):
            if f"-{worker.pid}-" in (self.redis.hget(f"rq:job:{token}-{conversation}-{epoch}", "worker_name") or ""):
                held[conversation] = int(epoch)
        return held

    def strike(self, workers: list[Any], number: signal.Signals) -> tuple[subprocess.Popen[bytes], float]:
        """Signals the busiest worker. Returns it, and the seconds until others had all its conversations."""
        wait_until("a worker with jobs", lambda: self._is_running() and any(map(self.held_by, workers)))
        victim = max(workers, key=lambda worker: len(self.held_by(worker)))
        victim.send_signal(number)
        held = self.held_by(victim)

        def has_moved(conversation: str) -> bool:
            epoch = int(self.redis.hget(RUN.conversation(conversation), "claimed_epoch") or 0)
            return epoch > held[conversation] or bool(self.redis.hexists(RUN.outcomes, conversation))

        if number == signal.SIGKILL:
            workers[workers.index(victim)] = self.start_worker()
        return victim, wait_until("jobs to move", lambda: all(map(has_moved, held)))

    def answered(self) -> int:
        return sum(account["ok"] for account in self.track.books().values())

    def let_it_play(self) -> None:
        before = self.answered()
        wait_until("more calls", lambda: self._is_running() and self.answered() >= before + 5)

    def _is_running(self) -> bool:
        if (state := self.redis.hget(RUN.run, "state")) not in (None, "running"):
            raise RuntimeError(f"the run is {state} before its last fault: {self.redis.hget(RUN.run, 'reason')}")
        return True


@contextmanager
def service(scale: Scale) -> Iterator[Service]:
    case = race.Case("faults", speed=100, scenarios=scale.scenarios, turns=scale.turns)
    with race.track(case) as track, ExitStack() as stack:
        yield Service(track, stack, scale)


def go_through_faults(scale: Scale) -> Findings:
    found, started = Findings(), time.monotonic()
    with service(scale) as s:
        workers = [s.start_worker() for _ in range(2)]
        wait_until("the workers", lambda: all(map(s.is_on_duty, workers)))
        terminal, inside = pty.openpty()
        submit = [*TOKENFLOOR, "submit", "suite.yaml", "--id", RUN.run_id, "--wait", "--cancel-if-killed"]
        submitter = s.start(sys.executable, "-c", IN_TERMINAL, *submit, stdin=inside, stdout=inside, stderr=inside)
        os.close(inside)
        s.let_it_play()
        os.close(terminal)
        submitter.wait(PATIENCE_SECONDS)

        for refuse_writes in (s.fail_over, s.fill_redis):
            s.let_it_play()
            refuse_writes(scale.outage_seconds / 3)
        s.let_it_play()
        found.paid_twice_for_refused_writes = s.track.books()["eval"]["answered_twice"]

        frozen, found.moved_after_freeze = s.strike(workers, signal.SIGSTOP)
        frozen.send_signal(signal.SIGCONT)
        wait_until("the woken worker", lambda: s.is_on_duty(frozen))
        for _ in range(scale.kills):
            s.let_it_play()
            found.moved_after_kill.append(s.strike(workers, signal.SIGKILL)[1])

        s.let_it_play()
        s.redis_server.kill()
        s.redis_server.wait()
        time.sleep(scale.outage_seconds / 6)
        s.start_redis()

        s.let_it_play()
        s.wire.is_up = False
        time.sleep(scale.outage_seconds)
        s.wire.is_up, s.wire.reply_seconds = True, 0

        watch = s.start(*TOKENFLOOR, "watch", RUN.run_id, stdout=subprocess.DEVNULL)
        if (status := watch.wait(PATIENCE_SECONDS)) not in (0, 1):
            found.broken.append(f"watch exits 0 or 1, not {status}")
        if not s.wire.dropped:
            found.broken.append("a call met the outage")
        log = (s.track.folder / "log").read_text()
        if "Traceback" in log:
            found.broken.append(f"no process prints a traceback: {log[log.index('Traceback') :][:3000]}")
        _audit(found, Archive(s.track.folder / "home" / "runs" / RUN.run_id), s.track.books()["eval"], scale)
    found.seconds = round(time.monotonic() - started, 1)
    return found


def _audit(found: Findings, archive: Archive, books: dict[str, Any], scale: Scale) -> None:
    summary, rows = archive.summary, list(archive.ledger())
    names = Counter(scenario.id for scenario in archive.scenarios())
    answered = [row for row in rows if row.status == "ok"]
    found.calls, found.paid_twice, found.refused = books["ok"], books["answered_twice"], books["refused_429"]
    found.unconfirmed = sum(row.status == "unconfirmed" for row in rows)
    turns = {t.conversation: [turn.number for turn in t.turns] for t in archive.transcripts()}
    scores = Counter(outcome.conversation for outcome in archive.outcomes() for _ in outcome.scores)
    billed = sum(usage["input"] for usage in books["usage"].values())
    demands = {
        "each conversation has one outcome": Counter(o.conversation for o in archive.outcomes()) == names,
        "each is counted once": summary.conversations.passed + summary.conversations.failed == scale.scenarios,
        "each turn is kept once": turns == {name: list(range(1, scale.turns + 1)) for name in names},
        "each turn is scored once": scores == dict.fromkeys(names, scale.turns),
        "no attempt has two rows": len({row.attempt for row in rows}) == len(rows),
        "the summary is the ledger's sum": summary.usage.calls == len(answered),
        "the ledger has no call that the books lack": len(answered) <= books["ok"]
        and summary.usage.input_tokens <= billed,
        "every call in the books has a row": books["ok"] <= len(answered) + found.unconfirmed,
        "a Redis that refuses writes loses no reply": not found.paid_twice_for_refused_writes,
        # A conversation has two calls in flight at most, its own and its judge's, when a fault takes them.
        "only calls in flight are paid twice": found.paid_twice <= 2 * scale.scenarios * (scale.kills + 2),
        "no reply that was recorded is paid twice, but the frozen worker's": (
            len(answered) <= books["ok"] - found.paid_twice + 2 * scale.scenarios
        ),
    }
    found.broken += [demand for demand, holds in demands.items() if not holds]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    found = go_through_faults(Scale())
    if max(found.moved_after_freeze, *found.moved_after_kill) > MOVE_LIMIT_SECONDS:
        found.broken.append(f"jobs move within {MOVE_LIMIT_SECONDS} s")
    print(json.dumps(asdict(found), indent=2))
    sys.exit(bool(found.broken))


if __name__ == "__main__":
    main()
