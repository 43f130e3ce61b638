"""What a process needs in order to call providers, shared by all its conversations."""

import asyncio
from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from tokenfloor.core.tasks import supervise
from tokenfloor.core.usage import Role
from tokenfloor.metering.cache_misses import CacheMissDetector
from tokenfloor.metering.credentials import Credentials
from tokenfloor.metering.estimates import UsageEstimator
from tokenfloor.metering.network import Transport
from tokenfloor.metering.slow_calls import SlowCallMonitor
from tokenfloor.providers.workarounds import DESCRIPTIONS
from tokenfloor.ratelimit.limiter import RateLimiter
from tokenfloor.ratelimit.route import Route, route_of
from tokenfloor.spec.config import Config
from tokenfloor.store.connection import Database
from tokenfloor.store.eviction import require_no_eviction
from tokenfloor.store.model_state import add_workaround, read_workarounds
from tokenfloor.store.run import RunStore

MAX_CACHE_DETECTORS = 32


class AdoptedWorkarounds:
    """This process's copy of a run's workarounds. They are kept in Redis, for other workers and for `resume`."""

    def __init__(self, run: RunStore) -> None:
        self._run = run
        self._entries: list[str] = []  # oldest first

    async def refresh(self) -> None:
        stored = await read_workarounds(self._run)
        self._entries = list(dict.fromkeys([*stored, *self._entries]))

    def history(self, route: Route) -> list[frozenset[str]]:
        """Return each set that has been in force on this route, from the empty one to the present one."""
        prefix = _prefix(route)
        names = [entry.removeprefix(prefix) for entry in self._entries if entry.startswith(prefix)]
        return [frozenset(names[:count]) for count in range(len(names) + 1)]

    async def adopt(self, route: Route, workaround: str, reason: str) -> None:
        """Use a workaround for the rest of the run. `reason` is the provider's error, without secrets."""
        entry = _prefix(route) + workaround
        if entry in self._entries:
            return
        await self._run.notice(
            f"workaround:{entry}",
            f"For this run, calls to model {route.model_name!r} on key {route.key_name!r} {DESCRIPTIONS[workaround]}, "
            f"because the provider refused one with {reason}",
        )
        await add_workaround(self._run, entry)
        await self.refresh()


def _prefix(route: Route) -> str:
    return f"{route.key_name}\n{route.model_name}\n"


class Providers:
    """A process's rate limiter, HTTP connections, credentials and usage estimates."""

    def __init__(self, config: Config, limiter: RateLimiter, transport: Transport) -> None:
        self.config, self.limiter, self.transport = config, limiter, transport
        self.slow_calls = SlowCallMonitor()
        self.stopping = asyncio.Event()  # set by `stop`, when the worker shuts down
        self.routes = {
            name: {key: route_of(config, key, name) for key in model.keys} for name, model in config.models.items()
        }
        self.credentials = {name: Credentials(name, key) for name, key in config.keys.items()}
        self.estimators: defaultdict[tuple[str, Role], UsageEstimator] = defaultdict(UsageEstimator)
        self.dearer_by_default: set[tuple[str, str, str]] = set()  # a run's token, a key and a model
        self._workarounds = WeakValueDictionary[str, AdoptedWorkarounds]()
        self._cache_detectors: OrderedDict[tuple[str, str, Role], CacheMissDetector] = OrderedDict()

    def stop(self) -> None:
        """Send no more calls, since the worker is shutting down. Calls in flight go on, and settle."""
        self.stopping.set()
        self.limiter.close()

    def workarounds(self, run_token: str, run: RunStore) -> AdoptedWorkarounds:
        """Return a run's workarounds, which are kept while any of its conversations is being played here."""
        return self._workarounds.setdefault(run_token, AdoptedWorkarounds(run))

    def cache_detector(self, run_token: str, model: str, role: Role) -> CacheMissDetector:
        detectors, name = self._cache_detectors, (run_token, model, role)
        detectors[name] = detectors.pop(name) if name in detectors else CacheMissDetector(role)
        if len(detectors) > MAX_CACHE_DETECTORS:
            detectors.popitem(last=False)
        return detectors[name]


@asynccontextmanager
async def open_providers(config: Config, db: Database) -> AsyncIterator[Providers]:
    await require_no_eviction(db)
    async with Transport() as transport, RateLimiter(db) as limiter:
        providers = Providers(config, limiter, transport)
        monitoring = supervise(providers.slow_calls.run, "Watching for slow calls")
        try:
            yield providers
        finally:
            monitoring.cancel()
            providers.stop()
