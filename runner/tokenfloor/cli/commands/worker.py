"""`worker`."""

import os
from typing import Annotated

import typer

from tokenfloor.cli.options import ConfigPath, examples
from tokenfloor.core.errors import InputError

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
    from tokenfloor.local.crew import DEFAULT_CAPACITY, worker_command, worker_environment
    from tokenfloor.runs.queue import STANDING_QUEUE
    from tokenfloor.spec.config import load_config

    config = load_config(config_path)
    if not config.redis_url:
        raise InputError(
            f"A standing worker needs a Redis that others can reach: set redis_url in {config.path}, "
            "or TOKENFLOOR_REDIS_URL.\n`tokenfloor run` needs neither, since it starts workers of its own."
        )
    command = worker_command(config.path, STANDING_QUEUE, capacity or DEFAULT_CAPACITY)
    os.execve(command[0], command, worker_environment(config.redis_url))
