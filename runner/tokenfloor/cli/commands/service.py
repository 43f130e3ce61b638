"""The long-running commands: `serve` and `worker`."""

import logging
import os
from typing import Annotated

import typer

from tokenfloor.cli.options import ConfigPath, examples

app = typer.Typer()


@app.command(epilog=examples("serve", "serve --port 9000 --host 0.0.0.0"))
def serve(
    port: Annotated[
        int, typer.Option(metavar="P", min=0, max=65_535, help="The port to listen on. 0 chooses a free port.")
    ] = 8750,
    host: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS",
            help="The address to listen on. If other machines can reach it, set a token in TOKENFLOOR_TOKEN.",
        ),
    ] = "127.0.0.1",
    config_path: ConfigPath = None,
) -> None:
    """Serve the live page, /metrics and the HTTP API.

    It shows every run on its Redis, and archives those of standing workers when they stop. It prints an
    address that signs you in.
    """
    from tokenfloor.app.redis_server import config_or_default
    from tokenfloor.core.logs import start_logging
    from tokenfloor.web.server import serve_until_stopped

    start_logging(logging.INFO)
    serve_until_stopped(config_or_default(config_path), host, port)


@app.command(epilog=examples("worker", "worker --config /etc/tokenfloor.yaml --capacity 200"))
def worker(
    capacity: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=5000, help="How many conversations to play at once. By default, 500."),
    ] = None,
    config_path: ConfigPath = None,
) -> None:
    """Start a standing worker on the configured Redis.

    On Ctrl-C or SIGTERM it waits for its calls in flight, and exits.
    """
    from tokenfloor.app.redis_server import standing_redis
    from tokenfloor.app.worker_pool import DEFAULT_CAPACITY, worker_command, worker_environment
    from tokenfloor.spec.config import load_config
    from tokenfloor.store.queue import STANDING_QUEUE

    config = load_config(config_path)
    command = worker_command(config.path, STANDING_QUEUE, capacity or DEFAULT_CAPACITY)
    os.execve(command[0], command, worker_environment(standing_redis(config)))
