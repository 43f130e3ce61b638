"""What the gateway adds to a streamed call, beside the same calls made directly.

The provider, the gateway, Redis and the client are four processes on this machine. The client keeps `--streams`
streams open, starting a new one as each ends, in rounds that go directly and through the gateway by turns.
It times, by the machine's monotonic clock:

  first chunk  from just before the request is written until its first event is read. Through the gateway this
               holds the journal look-up and the reservation in Redis.
  each chunk   from just before the provider writes an event until the client has read it.
  end          from the provider's last event until the client has read `[DONE]`. Through the gateway this holds
               the ledger row, the journal entry and the settling.

Only what happens while all the streams are open is counted.
"""

import argparse
import asyncio
import cProfile
import json
import multiprocessing
import os
import statistics
import time
from collections import defaultdict
from contextlib import AsyncExitStack, ExitStack
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
from aiohttp import web

from tokenfloor.local import private_redis
from tokenfloor.metering.call import Caller, Purpose
from tokenfloor.metering.providers import open_providers
from tokenfloor.runs.submit import freeze
from tokenfloor.spec.config import load_config
from tokenfloor.spec.suite import Agent, Suite
from tokenfloor.store.connection import connected
from tokenfloor.store.hold import Hold
from tokenfloor.store.run import RunStore
from tokenfloor_workers.gateway import Gateway

Samples = defaultdict[str, list[float]]
PROMPT = [{"role": "system", "content": "You book flights. " * 300}, {"role": "user", "content": "To Lisbon."}]
CHUNK = (
    b'data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"model",'
    b'"choices":[{"index":0,"delta":{"content":"word "},"finish_reason":null}],"at":%f}\n\n'
)
ENDING = (
    b'data: {"choices":[{"index":0,"delta":{},"finish_reason":"stop"}],"at":%f}\n\n'
    b'data: {"choices":[],"usage":{"prompt_tokens":1400,"completion_tokens":60,'
    b'"prompt_tokens_details":{"cached_tokens":1280}}}\n\ndata: [DONE]\n\n'
)


async def provide(pipe: Connection, options: argparse.Namespace) -> None:
    async def stream(request: web.BaseRequest) -> web.StreamResponse:
        await request.read()
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for _ in range(options.chunks):
            await response.write(CHUNK % time.monotonic())
            await asyncio.sleep(1 / options.chunks_a_second)
        await response.write_eof(ENDING % time.monotonic())
        return response

    runner = web.ServerRunner(web.Server(stream, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    pipe.send(f"http://127.0.0.1:{runner.addresses[0][1]}/v1")
    await asyncio.to_thread(pipe.recv)
    await runner.cleanup()


async def meter(pipe: Connection, options: argparse.Namespace, folder: Path, provider: str) -> None:
    os.environ["BENCHMARK_KEY"] = "sk-benchmark-" + "0" * 40  # so that every chunk is searched for a secret
    limits = {"tokens_per_minute": 10**9, "requests_per_minute": 10**6}
    written = {
        "keys": {"main": {"provider": "openai", "base_url": provider, "env": "BENCHMARK_KEY", "limits": limits}},
        "models": {"model": {"key": "main", "name": "model", "price": {"input": 2, "output": 8}}},
    }
    (folder / "tokenfloor.yaml").write_text(json.dumps(written))
    config = load_config(folder / "tokenfloor.yaml")
    async with AsyncExitStack() as stack:
        db = await stack.enter_async_context(connected(stack.enter_context(private_redis(folder)), True))
        providers = await stack.enter_async_context(open_providers(config, db))
        gateway = await stack.enter_async_context(Gateway())
        run = RunStore(db, "benchmark")
        manifest = freeze(Suite(name="benchmark", agent=Agent(model="model"), scenarios=[]), config, run.run_id)
        await run.open(run.run_id, 0, list(range(options.streams)), {})
        tokens = []
        for number in range(options.streams):
            caller = Caller(providers, Hold(run, number, 1, {}), manifest, str(number))
            visit = stack.enter_context(gateway.admit(caller))
            await stack.enter_async_context(visit.turn(Purpose("agent", 1, "agent:1")))
            tokens.append(visit.api_key)
        pipe.send((f"{gateway.url}/v1", tokens))
        idle = time.process_time()
        with cProfile.Profile() if options.profile else ExitStack() as profile:
            await asyncio.to_thread(pipe.recv)
        pipe.send(time.process_time() - idle)
        if isinstance(profile, cProfile.Profile):
            profile.dump_stats(options.profile)
        pipe.send(sum([row.status == "ok" and not row.estimated async for row in run.ledger()]))


async def call(session: aiohttp.ClientSession, url: str, token: str) -> list[tuple[str, float, float]]:
    """What was timed, when, and how long it took."""
    body = json.dumps({"model": "model", "messages": PROMPT, "stream": True}).encode()
    timed, written, started = [], 0.0, time.monotonic()
    async with session.post(f"{url}/chat/completions", data=body, headers={"api-key": token}) as response:
        response.raise_for_status()
        async for line in response.content:
            now = time.monotonic()
            if b'"at":' in line:
                if not timed:
                    timed.append(("first chunk", now, now - started))
                written = float(line.rpartition(b":")[2].rstrip(b"}\n"))
                timed.append(("each chunk", now, now - written))
            elif line.startswith(b"data: [DONE]"):
                timed.append(("end", now, now - written))
    return timed


async def play_round(url: str, tokens: list[str], options: argparse.Namespace, samples: Samples) -> None:
    timed, starts, finishes = [], [], []

    async def keep_open(session: aiohttp.ClientSession, place: int) -> None:
        await asyncio.sleep(place / len(tokens) * options.chunks / options.chunks_a_second)
        starts.append(time.monotonic())
        for _ in range(options.calls):
            timed.extend(await call(session, url, tokens[place]))
        finishes.append(time.monotonic())

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await call(session, url, tokens[0])
        await asyncio.gather(*(keep_open(session, place) for place in range(len(tokens))))
    for what, at, seconds in timed:
        if starts[-1] <= at <= finishes[0]:
            samples[what].append(seconds * 1000)


def serve(main: object, *arguments: object) -> None:
    assert callable(main)
    asyncio.run(main(*arguments))


def start(stack: ExitStack, main: object, *arguments: object) -> Connection:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=serve, args=(main, theirs, *arguments))
    process.start()
    theirs.close()
    stack.callback(process.join)
    stack.callback(ours.close)
    return ours


def show(direct: Samples, metered: Samples) -> None:
    print(f"{'ms':12}{'samples':>9}{'direct':>9}{'gateway':>9}{'added':>9}{'direct p99':>12}{'gateway p99':>13}")
    for what in ("first chunk", "each chunk", "end"):
        plain, ours = (statistics.median(samples[what]) for samples in (direct, metered))
        plain_99, ours_99 = (statistics.quantiles(samples[what], n=100)[-1] for samples in (direct, metered))
        medians = f"{plain:9.2f}{ours:9.2f}{ours - plain:9.2f}"
        print(f"{what:12}{len(metered[what]):9}{medians}{plain_99:12.2f}{ours_99:13.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--streams", type=int, default=200)
    parser.add_argument("--chunks", type=int, default=60, help="in each stream")
    parser.add_argument("--chunks-a-second", type=float, default=20, help="in each stream")
    parser.add_argument(
        "--calls", type=int, default=3, choices=range(2, 100), metavar="N", help="for a stream, in a round"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--profile", metavar="FILE", help="write the gateway's cProfile there; this slows it")
    options = parser.parse_args()
    direct: Samples = defaultdict(list)
    metered: Samples = defaultdict(list)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        provider = start(stack, provide, options)
        provider_url = provider.recv()
        gateway = start(stack, meter, options, folder, provider_url)
        gateway_url, tokens = gateway.recv()
        for _ in range(options.rounds):
            asyncio.run(play_round(provider_url, tokens, options, direct))
            asyncio.run(play_round(gateway_url, tokens, options, metered))
        for pipe in (gateway, provider):
            pipe.send("stop")
        cpu_seconds, rows = gateway.recv(), gateway.recv()
    calls = options.rounds * (1 + options.streams * options.calls)
    print(f"{options.streams} streams of {options.chunks_a_second:g} chunks a second; {rows} of {calls} calls ledgered")
    print(f"The gateway used {cpu_seconds / calls * 1000:.2f} ms of CPU for a call of {options.chunks} chunks.")
    show(direct, metered)


if __name__ == "__main__":
    main()
