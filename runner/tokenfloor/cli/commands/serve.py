"""`serve`."""

import logging
from typing import Annotated

import typer

from tokenfloor.cli.options import ConfigPath, examples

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
    from tokenfloor.app.redis_choice import config_for_looking
    from tokenfloor.core.logs import start_logging
    from tokenfloor.web.server import serve_until_stopped

    start_logging(logging.INFO)
    serve_until_stopped(config_for_looking(config_path), host, port)
