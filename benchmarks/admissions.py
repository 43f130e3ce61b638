"""How many calls a second one Redis admits: the real bucket, journal and ledger scripts, with no provider."""

import argparse
import asyncio
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from uuid import uuid4

import redis

from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.limits import LimitReading, LimitReport
from tokenfloor.ratelimit.limiter import RateLimiter
from tokenfloor.ratelimit.route import route_of
from tokenfloor.ratelimit.ticket import Settlement, Ticket
from tokenfloor.spec.config import Config
from tokenfloor.store.claim import ConversationClaim
from tokenfloor.store.connection import connected
from tokenfloor.store.run import RunStore

TOKENS = 7_000  # a call of the Orbit suite
UNBOUND = 10**12
AMOUNTS = {"requests": 1, "tokens": TOKENS, "input_tokens": TOKENS, "output_tokens": 300}
REPLY = "x" * 1_500
ROW = LedgerRow(
    attempt="", at=datetime.now(UTC), conversation="c", turn=1, role="agent", model="m", key="k", status="ok"
)


async def draw(url: str, tokens_per_minute: int, seconds: float) -> int:
    limits = {"tokens_per_minute": tokens_per_minute, "requests_per_minute": UNBOUND, "burst_seconds": 1}
    key = {"provider": "openai", "base_url": "http://127.0.0.1:9/v1", "limits": limits}
    route = route_of(Config(keys={"k": key}, models={"m": {"key": "k", "name": "m"}}), "k", "m")
    headers = LimitReport(readings=(LimitReading("requests", limit=UNBOUND, remaining=UNBOUND),))
    async with connected(url) as db, RateLimiter(db) as bucket:
        hold, deadline = ConversationClaim(RunStore(db, "bench"), 0, 1, {}), time.monotonic() + seconds

        async def conversation() -> int:
            calls = 0
            while time.monotonic() < deadline:
                row = ROW.model_copy(update={"attempt": uuid4().hex})
                async with bucket.reserve(
                    Ticket(row.attempt, hold, route, AMOUNTS, AMOUNTS, row.compact_json())
                ) as lease:
                    entry = hold.entry(row, "call:bench", REPLY)
                    await bucket.settle(lease, Settlement("answered", AMOUNTS, headers, entry=entry))
                calls += 1
            return calls

        return sum(await asyncio.gather(*(conversation() for _ in range(50))))


def client(url: str, tokens_per_minute: int, seconds: float) -> int:
    return asyncio.run(draw(url, tokens_per_minute, seconds))


async def open_run(url: str) -> None:
    async with connected(url) as db:
        await db.flushall()
        await RunStore(db, "bench").open("bench", 0, [0], {})


def measure(url: str, processes: int, tokens_per_minute: int, seconds: float) -> tuple[float, float]:
    """Calls a second, and Redis's CPU seconds for each."""
    asyncio.run(open_run(url))
    with redis.Redis.from_url(url) as server, ProcessPoolExecutor(processes) as pool:

        def cpu() -> float:
            used = server.info("cpu")
            return used["used_cpu_sys"] + used["used_cpu_user"]

        before, started = cpu(), time.monotonic()
        calls = sum(
            job.result() for job in [pool.submit(client, url, tokens_per_minute, seconds) for _ in range(processes)]
        )
        return calls / (time.monotonic() - started), (cpu() - before) / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=8)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        command = ["redis-server", "--port", "0", "--unixsocket", f"{folder}/s", "--dir", folder, "--appendonly", "yes"]
        with subprocess.Popen([*command, "--save", ""], stdout=subprocess.DEVNULL) as server:
            try:
                time.sleep(0.5)
                print("| Limit | Calls a second | Redis CPU a call | Tokens a minute |\n|---|---:|---:|---:|")
                for name, limit in (("none", UNBOUND), ("binding", 500 * TOKENS * 60)):
                    rate, cpu = measure(f"unix://{folder}/s", options.processes, limit, options.seconds)
                    print(f"| {name} | {rate:,.0f} | {cpu * 1000:.2f} ms | {rate * TOKENS * 60 / 1e6:,.0f}M |")
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
