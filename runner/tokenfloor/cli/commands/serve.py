"""`serve`."""

import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from tokenfloor.cli.options import ConfigPath, examples
from tokenfloor.core.errors import InputError

app = typer.Typer()


@app.command(epilog=examples("serve", "serve --port 9000 --host 0.0.0.0"))
def serve(
    port: Annotated[int, typer.Option(metavar="P", min=0, max=65_535, help="0 takes any free one.")] = 8750,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token in TOKENFLOOR_TOKEN.")
    ] = "127.0.0.1",
    config_path: ConfigPath = None,
) -> None:
    """Serve the live page, /metrics and the HTTP API.

    It shows every run on its Redis, and archives those of standing workers when they stop.
    """
    from tokenfloor.core.logs import start_logging
    from tokenfloor.spec.config import Config, load_config
    from tokenfloor.spec.config_file import find_config
    from tokenfloor.web.server import serve_until_stopped

    start_logging(logging.INFO)
    try:
        config_path = config_path or find_config(Path.cwd())
    except InputError:  # watching needs no keys and no models
        redis_url = os.environ.get("TOKENFLOOR_REDIS_URL", "").strip() or None
        config = Config(keys={}, models={}).model_copy(update={"redis_url": redis_url})
    else:
        config = load_config(config_path)
    serve_until_stopped(config, host, port)
