"""What a process needs in order to call providers, shared by all its conversations."""

from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from tokenfloor.core.usage import Role
from tokenfloor.metering.cache_misses import CacheMissDetector
from tokenfloor.metering.credentials import Credentials
from tokenfloor.metering.estimates import Estimator
from tokenfloor.metering.transport import Transport
from tokenfloor.metering.workarounds import AdoptedWorkarounds
from tokenfloor.ratelimit.limiter import RateLimiter
from tokenfloor.ratelimit.route import route_of
from tokenfloor.spec.config import Config
from tokenfloor.store.connection import Database
from tokenfloor.store.run import RunStore

MAX_PREFIX_WATCHES = 32


class Providers:
    def __init__(self, config: Config, limiter: RateLimiter, transport: Transport) -> None:
        self.config, self.limiter, self.transport = config, limiter, transport
        self.stopping = limiter.closed
        self.routes = {
            name: {key: route_of(config, key, name) for key in model.keys} for name, model in config.models.items()
        }
        self.credentials = {name: Credentials(name, key) for name, key in config.keys.items()}
        self.estimators: defaultdict[tuple[str, Role], Estimator] = defaultdict(Estimator)
        self._workarounds = WeakValueDictionary[str, AdoptedWorkarounds]()
        self._prefix_watches: OrderedDict[tuple[str, str, Role], CacheMissDetector] = OrderedDict()

    def stop(self) -> None:
        """Send no more calls, since the worker is shutting down. Calls in flight go on, and settle."""
        self.stopping.set()
        self.limiter.close()

    def workarounds(self, run_token: str, run: RunStore) -> AdoptedWorkarounds:
        """Kept for as long as one of that run's conversations is being played here."""
        return self._workarounds.setdefault(run_token, AdoptedWorkarounds(run))

    def prefix_watch(self, run_token: str, model: str, role: Role) -> CacheMissDetector:
        watches, lane = self._prefix_watches, (run_token, model, role)
        watches[lane] = watches.pop(lane) if lane in watches else CacheMissDetector(role)
        if len(watches) > MAX_PREFIX_WATCHES:
            watches.popitem(last=False)
        return watches[lane]


@asynccontextmanager
async def open_providers(config: Config, db: Database) -> AsyncIterator[Providers]:
    async with Transport() as transport, RateLimiter(db) as limiter:
        yield Providers(config, limiter, transport)
