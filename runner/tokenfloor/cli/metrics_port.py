"""`--metrics-port`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from tokenfloor.cli import output

if TYPE_CHECKING:
    from tokenfloor.spec.config import Config

MetricsPort = Annotated[
    int | None, typer.Option(metavar="P", min=0, max=65_535, help="Serve /metrics on this port of 127.0.0.1 meanwhile.")
]


@contextmanager
def metrics_served(config: "Config", port: int | None) -> Iterator[None]:
    if port is None:
        yield
        return
    from tokenfloor.web.server import metrics_app, serving_in_thread

    with serving_in_thread(metrics_app, config, port) as address:
        output.warn(f"Metrics are at {address}/metrics")
        yield
