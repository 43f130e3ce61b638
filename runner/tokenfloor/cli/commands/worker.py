"""`worker`."""

import os
from typing import Annotated

import typer

from tokenfloor.cli.options import ConfigPath, examples

app = typer.Typer()


@app.command(epilog=examples("worker", "worker --config /etc/tokenfloor.yaml --capacity 200"))
def worker(
    capacity: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=5000, help="Conversations to play at once. By default, 500.")
    ] = None,
    config_path: ConfigPath = None,
) -> None:
    """Start a standing worker on the configured Redis.

    On Ctrl-C or SIGTERM it waits for its calls in flight, and leaves.
    """
    from tokenfloor.app.redis_choice import standing_redis
    from tokenfloor.app.worker_pool import DEFAULT_CAPACITY, worker_command, worker_environment
    from tokenfloor.runs.queue import STANDING_QUEUE
    from tokenfloor.spec.config import load_config

    config = load_config(config_path)
    command = worker_command(config.path, STANDING_QUEUE, capacity or DEFAULT_CAPACITY)
    os.execve(command[0], command, worker_environment(standing_redis(config)))
