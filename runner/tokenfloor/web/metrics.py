"""Defines every Prometheus metric. The values come from Redis, and this process keeps none."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from tokenfloor.core.summary import Conversations
from tokenfloor.store.counters import WAIT_BOUNDS_SECONDS, Count
from tokenfloor.store.queue import STANDING_QUEUE
from tokenfloor.web.snapshot import RunSnapshot, Snapshot

Samples = dict[tuple[str, ...], float]

_RUN_GAUGES: dict[str, tuple[str, Callable[[RunSnapshot], float | None]]] = {
    "floor_seconds": (
        "The run's floor so far: what counted against its tightest rate limit, divided by that limit.",
        lambda run: run.summary.floor_seconds,
    ),
    "elapsed_seconds": ("How long the run has been running.", lambda run: run.summary.wall_seconds),
    "remaining_seconds": (
        "The estimated time until the run ends. Absent until it is known.",
        lambda run: run.summary.seconds_left,
    ),
    "progress_ratio": ("The fraction of the run's turns that have been played.", lambda run: run.summary.progress),
    "running": ("1 while the run is running, and 0 once it has stopped.", lambda run: run.summary.state == "running"),
    "cost_usd": (
        "What the run has spent. Absent when a price is unknown.",
        lambda run: None if run.summary.cost_usd is None else float(run.summary.cost_usd),
    ),
}


def exposition(snapshot: Snapshot | None) -> bytes:
    """Return the metrics in Prometheus's text format. `snapshot` is None when Redis is unreachable."""
    return generate_latest(_Collector(snapshot))


class _Collector(Collector):
    def __init__(self, snapshot: Snapshot | None) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[Metric]:
        snapshot = self._snapshot
        yield _gauge("redis_up", "1 if Redis answered. At 0 no other metric is given.", (), {(): snapshot is not None})
        if snapshot:
            yield from _service_metrics(snapshot)
            yield from _run_metrics(snapshot.runs)
            yield from _call_metrics(snapshot.counts)


def _service_metrics(snapshot: Snapshot) -> Iterator[Metric]:
    saturation: Samples = {}
    for gauge in snapshot.gauges:
        for labels in ((key, gauge.dimension) for key in gauge.keys):
            saturation[labels] = max(saturation.get(labels, 0), gauge.saturation)
    about = "How much of the key's tightest rate limit is in use: 0 is none, and at 1 calls wait."
    yield _gauge("bucket_saturation_ratio", about, ("key", "dimension"), saturation)

    standing = snapshot.queues[STANDING_QUEUE]
    # Each `run` has a queue with a new name, so they share one label.
    depths: Samples = {("standing",): standing.depth, ("private",): snapshot.depth - standing.depth}
    yield _gauge("queue_depth", "Conversations that no worker has taken yet.", ("queue",), depths)
    yield _gauge(
        "workers", "Workers that are running, whether standing or started by `run`.", (), {(): snapshot.workers}
    )
    yield _gauge("standing_workers", "Standing workers that are running.", (), {(): standing.workers})


def _run_metrics(runs: list[RunSnapshot]) -> Iterator[Metric]:
    for name, (about, figure) in _RUN_GAUGES.items():
        known: Samples = {(run.summary.run_id,): value for run in runs if (value := figure(run)) is not None}
        yield _gauge(f"run_{name}", about, ("run",), known)
    counts: Samples = {
        (run.summary.run_id, status): count for run in runs for status, count in _by_status(run.summary.conversations)
    }
    yield _gauge(
        "run_conversations", "The run's conversations, by status. They add up to its total.", ("run", "status"), counts
    )
    binding: Samples = {
        (run.summary.run_id, run.summary.binding): 1
        for run in runs
        if run.summary.binding and run.summary.state == "running"
    }
    yield _gauge("run_binding", "1 for the cause that sets the pace of a running run.", ("run", "binding"), binding)


def _by_status(counts: Conversations) -> Iterator[tuple[str, int]]:
    yield "pending", max(0, counts.total - counts.done - counts.playing)
    yield from ((status, count) for status, count in counts if status != "total")


def _call_metrics(counts: list[Count]) -> Iterator[Metric]:
    def sums(name: str, *by: str, details: tuple[str, ...] = ()) -> Samples:
        found: Samples = defaultdict(float)
        for count in counts:
            if count.name == name:  # a series that starts at 0 lets Prometheus see its first rise
                counted = not details or count.detail in details
                found[tuple(getattr(count, label) for label in by)] += count.amount * counted
        return found

    def by_key(*details: str) -> Samples:
        return {
            labels: amount for labels, amount in sums("attempts", "key", details=details).items() if labels != ("",)
        }

    source = ("key", "model", "role")
    about = "Tokens of answered calls. The kinds do not overlap: input leaves out cache reads and writes."
    yield _counter("tokens", about, (*source, "kind"), sums("tokens", *source, "detail"))
    yield _counter("calls", "Answered calls.", source, sums("attempts", *source, details=("ok",)))
    yield _counter("cost_usd", "What answered calls cost, where the price is known.", (), {(): sums("usd")[()]})
    yield _counter(
        "unpriced_calls",
        "Answered calls whose price is unknown, which the cost leaves out.",
        (),
        {(): sums("unpriced")[()]},
    )
    yield _counter("refusals", "Responses with HTTP status 429.", ("key",), by_key("refused"))
    about = "Other refusals, failures to connect, and calls that were never answered."
    yield _counter("provider_errors", about, ("key",), by_key("error", "unconfirmed"))

    waits = sums("waits", "detail")
    cumulative = accumulate(waits[(str(bound),)] for bound in WAIT_BOUNDS_SECONDS)
    yield HistogramMetricFamily(
        "tokenfloor_bucket_wait_seconds",
        "How long calls waited for the rate limit.",
        buckets=list(zip(map(floatToGoString, WAIT_BOUNDS_SECONDS), cumulative, strict=True)),
        sum_value=sums("waited")[()],
    )


def _gauge(name: str, about: str, labels: Iterable[str], samples: Samples) -> Metric:
    return _filled(GaugeMetricFamily(f"tokenfloor_{name}", about, labels=list(labels)), samples)


def _counter(name: str, about: str, labels: Iterable[str], samples: Samples) -> Metric:
    return _filled(CounterMetricFamily(f"tokenfloor_{name}", about, labels=list(labels)), samples)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, samples: Samples) -> Metric:
    for labels, value in samples.items():
        family.add_metric(labels, value)
    return family
