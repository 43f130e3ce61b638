"""The worker's command line, and the signals that stop it."""

import argparse
import asyncio
import gc
import logging
import os
import resource
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import uvloop

from tokenfloor.core.errors import TokenfloorError
from tokenfloor.core.logs import start_logging
from tokenfloor.metering.providers import open_providers
from tokenfloor.spec.config import load_config
from tokenfloor.spec.secrets import TOKEN_VARIABLE
from tokenfloor.store.connection import connected
from tokenfloor.store.proxy import ProxyStore
from tokenfloor_workers.process.proxy_worker import ProxyWorker
from tokenfloor_workers.process.worker import Worker

MAX_OPEN_FILES = 10_240  # each call in flight holds a connection; macOS starts at 256


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tokenfloor_workers")
    parser.add_argument("--config", type=Path, required=True)
    work = parser.add_mutually_exclusive_group(required=True)
    work.add_argument("--queue", help="play this queue's jobs")
    work.add_argument("--proxy", metavar="RUN", help="serve this proxy's calls")
    parser.add_argument("--capacity", type=int, default=1, help="conversations at once, with --queue")
    parser.add_argument("--socket", type=int, metavar="FD", help="a socket that listens, with --proxy")
    parser.add_argument("--owned", action="store_true", help="exit when standard input closes")
    options = parser.parse_args()
    gc.freeze()  # or each full collection walks every imported module, while calls wait
    gc.set_threshold(20_000)
    gc.enable()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MAX_OPEN_FILES)), hard))
    try:
        start_logging(logging.WARNING if options.owned else logging.INFO)
        uvloop.run(_serve(options))
    except TokenfloorError as error:
        print(error, file=sys.stderr)
        sys.exit(2)


async def _serve(options: argparse.Namespace) -> None:
    config = load_config(options.config)
    async with (
        connected(config.redis_url or "", patient=True, lease_seconds=config.lease_seconds) as db,
        open_providers(config, db) as providers,
    ):
        worker: Worker | ProxyWorker
        if options.proxy:
            listener = socket.socket(fileno=options.socket)
            worker = ProxyWorker(ProxyStore(db, options.proxy), providers, listener, os.environ[TOKEN_VARIABLE])
        else:
            worker = Worker(db, providers, options.queue, options.capacity)
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, worker.drain)
        if options.owned:
            signal.signal(signal.SIGHUP, signal.SIG_IGN)

            def on_stdin_closed() -> None:
                loop.remove_reader(sys.stdin)
                worker.drain()

            loop.add_reader(sys.stdin, on_stdin_closed)
        else:
            loop.add_signal_handler(signal.SIGINT, lambda: os._exit(130) if worker.draining else worker.drain())
        # `tokenfloor proxy` waits for this line.
        await (worker.serve(lambda: print("ready", flush=True)) if isinstance(worker, ProxyWorker) else worker.serve())
