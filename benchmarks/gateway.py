"""What the proxy adds to a streamed call, beside the same calls made directly at the same time.

With `--conversations` it is a worker's gateway, with a conversation for each stream, and so with a journal.

The provider, the gateway, Redis and the client are four processes on this machine. The client keeps `--streams` streams
open through the gateway and a fifth as many directly, starting a new one as each ends. Provider and client are bare
sockets, to leave the cores to what is measured. The client times, by the machine's monotonic clock:

  first chunk  from just before the request is written until its first event is read. Through the gateway this
               holds the reservation in Redis.
  each chunk   from just before the provider writes an event until the client has read it.
  end          from the provider's last event until the client has read the whole reply. Through the gateway this
               holds the ledger row and the settling.

Only what happens while all the streams are open is counted.
"""

import argparse
import asyncio
import cProfile
import gc
import json
import multiprocessing
import os
import random
import re
import socket
import statistics
import time
from collections import defaultdict
from contextlib import AsyncExitStack, ExitStack, closing, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import uvloop

from tokenfloor.app.proxy import open_proxy_run, proxy_manifest
from tokenfloor.app.redis_server import private_redis
from tokenfloor.metering.client import MeteredClient, Purpose
from tokenfloor.metering.providers import Providers, open_providers
from tokenfloor.runs.options import RunOptions
from tokenfloor.runs.start import freeze
from tokenfloor.spec.config import load_config
from tokenfloor.spec.suite import Agent, Suite
from tokenfloor.store.claim import ConversationClaim
from tokenfloor.store.connection import connected
from tokenfloor.store.proxy import ProxyStore
from tokenfloor.store.run import RunStore
from tokenfloor_workers.gateway import Gateway
from tokenfloor_workers.process.proxy_worker import ProxyWorker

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


LAST = b"0\r\n\r\n"
WRITTEN_AT = re.compile(rb'"at":([0-9.]+)}')


def framed(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


async def provide(pipe: Connection, options: argparse.Namespace) -> None:
    loop = asyncio.get_running_loop()

    def write(writer: asyncio.StreamWriter, left: int, due: float) -> None:
        if left:
            writer.write(framed(CHUNK % time.monotonic()))
            loop.call_at(due := due + 1 / options.chunks_a_second, write, writer, left - 1, due)
        else:
            writer.write(framed(ENDING % time.monotonic()) + LAST)

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.IncompleteReadError, asyncio.CancelledError):
            while length := re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n")):
                await reader.readexactly(int(length[1]))
                writer.write(
                    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
                )
                write(writer, options.chunks, loop.time())

    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=1024)
    pipe.send(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1")
    await asyncio.to_thread(pipe.recv)


async def start_gateway(
    stack: AsyncExitStack, providers: Providers, run: RunStore, streams: int
) -> tuple[str, list[str]]:
    gateway = await stack.enter_async_context(Gateway())
    manifest = freeze(Suite(name="benchmark", agent=Agent(model="model"), scenarios=[]), providers.config, run.run_id)
    manifest = manifest.model_copy(update={"scenario_count": streams})
    await run.open(run.run_id, 0, list(range(streams)), {})
    tokens = []
    for number in range(streams):
        caller = MeteredClient(providers, ConversationClaim(run, number, 1, {}), manifest, str(number))
        session = stack.enter_context(gateway.admit(caller))
        await stack.enter_async_context(session.turn(Purpose("agent", 1, "agent:1")))
        tokens.append(session.api_key)
    return f"{gateway.url}/v1", tokens


async def start_proxy(
    stack: AsyncExitStack, providers: Providers, run: RunStore, streams: int
) -> tuple[str, list[str]]:
    listener, token = socket.create_server(("127.0.0.1", 0), backlog=1024), "benchmark-token"
    await open_proxy_run(run, proxy_manifest(providers.config, run.run_id), RunOptions())
    worker = ProxyWorker(ProxyStore(run.db, run.run_id), providers, listener, token)
    serving = asyncio.create_task(worker.serve())
    stack.push_async_callback(lambda: serving)
    stack.callback(worker.drain)
    return f"http://127.0.0.1:{listener.getsockname()[1]}/v1", [token] * streams


async def meter(pipe: Connection, options: argparse.Namespace, folder: Path, provider: str) -> None:
    os.environ["BENCHMARK_KEY"] = "sk-benchmark-" + "0" * 40  # so that every chunk is searched for a secret
    os.environ["TOKENFLOOR_HOME"] = str(folder)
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
        run, begin = RunStore(db, "benchmark"), start_gateway if options.conversations else start_proxy
        pipe.send(await begin(stack, providers, run, options.streams))
        gc.freeze()  # as a worker does
        gc.set_threshold(20_000)
        idle = time.process_time()
        with cProfile.Profile(time.thread_time) if options.profile else ExitStack() as profile:
            await asyncio.to_thread(pipe.recv)
        pipe.send(time.process_time() - idle)
        if isinstance(profile, cProfile.Profile):
            profile.dump_stats(options.profile)
        pipe.send(sum([row.status == "ok" and not row.estimated async for row in run.ledger()]))


class Stream(asyncio.Protocol):
    """Calls again and again on one connection, and times what it reads within `window`."""

    def __init__(self, token: str, window: tuple[float, float], samples: Samples) -> None:
        body = json.dumps({"model": "model", "messages": PROMPT, "stream": True})
        head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\napi-key: {token}\r\ncontent-length: {len(body)}"
        self._request, self._window, self._samples = f"{head}\r\n\r\n{body}".encode(), window, samples
        self.calls, self.closed = 0, asyncio.Event()

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._call()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()

    def data_received(self, data: bytes) -> None:
        now = time.monotonic()
        if data.startswith((b"HTTP/1.1 4", b"HTTP/1.1 5")):
            raise SystemExit(f"A call was refused: {data.decode()}")
        for written in WRITTEN_AT.findall(data):
            if not self._written:
                self._note("first chunk", self._started, now)
            self._written = float(written)
            self._note("each chunk", self._written, now)
        if data.endswith(LAST):
            self._note("end", self._written, now)
            self._call() if now < self._window[1] else self._transport.close()

    def _call(self) -> None:
        self.calls += 1
        self._started, self._written = time.monotonic(), 0.0
        self._transport.write(self._request)

    def _note(self, what: str, since: float, now: float) -> None:
        if self._window[0] <= since <= self._window[1]:
            self._samples[what].append((now - since) * 1000)


async def keep_open(url: str, tokens: list[str], options: argparse.Namespace, samples: Samples) -> int:
    """Returns how many calls it made. Streams begin at random over one call's length, as independent ones do."""
    length, address, chance = options.chunks / options.chunks_a_second, urlsplit(url), random.Random(len(tokens))

    async def one(token: str, delay: float, window: tuple[float, float]) -> int:
        await asyncio.sleep(delay)
        stream = Stream(token, window, samples)
        await asyncio.get_running_loop().create_connection(lambda: stream, str(address.hostname), address.port or 80)
        await stream.closed.wait()
        return stream.calls

    # A key's first call goes alone. Streams that had waited for it would all begin, and end, at one instant.
    first = await one(tokens[0], 0, (0, 0))
    opens = time.monotonic() + length + 1
    streams = (one(token, chance.uniform(0, length), (opens, opens + options.seconds)) for token in tokens)
    return first + sum(await asyncio.gather(*streams))


def serve(main: object, *arguments: object) -> None:
    assert callable(main)
    uvloop.run(main(*arguments))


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
    parser.add_argument("--chunks", type=int, default=200, help="in each reply")
    parser.add_argument("--chunks-a-second", type=float, default=50, help="in each stream")
    parser.add_argument("--seconds", type=float, default=20, help="of measuring")
    parser.add_argument("--conversations", action="store_true", help="measure a worker's gateway")
    parser.add_argument("--profile", metavar="FILE", help="write the gateway's cProfile there; this slows it")
    options = parser.parse_args()
    direct: Samples = defaultdict(list)
    metered: Samples = defaultdict(list)

    async def side_by_side() -> tuple[int, int]:
        beside = keep_open(provider_url, tokens[::5], options, direct)
        return await asyncio.gather(keep_open(gateway_url, tokens, options, metered), beside)

    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        provider = start(stack, provide, options)
        provider_url = provider.recv()
        gateway = start(stack, meter, options, folder, provider_url)
        gateway_url, tokens = gateway.recv()
        calls, _ = uvloop.run(side_by_side())
        for pipe in (gateway, provider):
            pipe.send("stop")
        cpu_seconds, rows = gateway.recv(), gateway.recv()
    print(f"{options.streams} streams of {options.chunks_a_second:g} chunks a second; {rows} of {calls} calls ledgered")
    print(f"The gateway used {cpu_seconds / calls * 1000:.2f} ms of CPU for a call of {options.chunks} chunks.")
    show(direct, metered)


if __name__ == "__main__":
    main()
