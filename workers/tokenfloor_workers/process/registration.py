"""Registers a worker on its queue's roster, and decides which runs it may play."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from tokenfloor.core.errors import Halted, TokenfloorError
from tokenfloor.runs.offers import Offer, Unserved, advertised, offer_of
from tokenfloor.spec.config import Config
from tokenfloor.spec.policy import RequiredAccess
from tokenfloor.spec.suite import Scenario
from tokenfloor.store import roster
from tokenfloor.store.connection import Database
from tokenfloor.store.files import describe_damage
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.queue import STANDING_QUEUE
from tokenfloor.store.run import RunStore

log = logging.getLogger(__name__)


class WorkerRegistration:
    """One worker's entry on the roster, and what it knows of the other workers there.

    A standing worker publishes an offer: the models and code that it can run. The workers that `tokenfloor run` starts
    have no offer, and play that one run as its user wrote it.
    """

    def __init__(self, db: Database, config: Config, queue: str, name: str, capacity: int) -> None:
        self._db, self._config, self._queue, self._name = db, config, queue, name
        self.capacity = capacity
        self.offer: Offer | None = None
        self._offer_json = self._digest = ""
        self._heartbeat_lock = asyncio.Lock()
        self._change_times: dict[Path, int | None] = {}
        self._member: roster.Member | None = None
        self._peers: list[roster.Member] = []
        self._offers: dict[str, Offer | None] = {}
        self._can_serve_cache: dict[tuple[str, str], bool] = {}  # by offer and run
        self._rejected_runs: set[str] = set()

    async def refresh_offer(self) -> None:
        """Build a standing worker's offer. Raises InputError when the code that the config allows cannot be run."""
        if self._queue == STANDING_QUEUE:
            self._set_offer(await asyncio.to_thread(offer_of, self._config))
            self._change_times = await asyncio.to_thread(self._read_change_times)

    async def watch_code(self) -> None:
        """Rebuild the offer whenever the agents' files change. While the new code cannot be run, none is offered."""
        while True:
            await asyncio.sleep(self._db.lease_seconds / 5)
            if (
                self.offer
                and self._change_times
                and (times := await asyncio.to_thread(self._read_change_times)) != self._change_times
            ):
                self._change_times = times
                self._set_offer(self.offer.model_copy(update={"holdings": ()}))
                try:
                    await self.refresh_offer()
                    await self.heartbeat()
                    log.info("The agents' code has changed. This worker now accepts runs of the new revision")
                except TokenfloorError as error:
                    log.error("%s", error)

    async def heartbeat(self) -> None:
        """Renew this worker's entry on the roster, and read the others'."""
        async with self._heartbeat_lock:
            member = roster.Member(self._name, self._digest, self.capacity)
            if self._offer_json:
                await roster.advertise(self._db, self._offer_json)
            before, self._member = self._member, member
            self._peers = self._without_self(await roster.members(self._db, self._queue, member))
            if before and before != member:
                await roster.remove(self._db, self._queue, before)
        self._can_serve_cache.clear()
        self._rejected_runs.clear()

    async def deregister(self) -> None:
        if self._member:
            await roster.remove(self._db, self._queue, self._member)

    async def refresh_peers(self) -> None:
        self._peers = self._without_self(await roster.members(self._db, self._queue))
        digests = {member.offer for member in self._peers if member.offer}
        self._offers = {digest: self._offers.get(digest) or await advertised(self._db, digest) for digest in digests}

    def serves(self, manifest: Manifest) -> bool:
        return self._can_serve(self._digest, manifest)

    def total_capacity(self, manifest: Manifest) -> int:
        """Return the combined capacity of this worker and the others that can serve a run."""
        return self.capacity + sum(other.capacity for other in self._peers if self._can_serve(other.offer, manifest))

    async def admit(self, run_id: str) -> tuple[RunStore, Manifest] | None:
        """Return the run as this worker will play it, from its own copy of the code, or None if it may not."""
        store = RunStore(self._db, run_id)
        if self.offer is None:
            try:
                return (store, manifest) if (manifest := await store.manifest()) else None
            except ValidationError as error:  # its other workers are the same as this one, so none would play it
                await store.stop("stopped", f"its workers cannot read its stored settings: {describe_damage(error)}")
                return None
        if (token := await store.token()) is None or token in self._rejected_runs:
            return None
        try:
            if (manifest := await store.manifest()) is None or manifest.run_id != run_id:
                return None
            holding = self.offer.allowed_code_for(manifest)
        except (Unserved, ValidationError):  # another version may have written it
            self._rejected_runs.add(token)
            return None
        suite = manifest.suite.model_copy(update={"folder": holding.grant.folder if holding else Path("/")})
        admitted = manifest.model_copy(
            update={"suite": suite, "runs_code": RequiredAccess.of(suite, manifest.python).uses_code}
        )
        return _AdmittedRunStore(self._db, admitted), admitted

    def _can_serve(self, digest: str, manifest: Manifest) -> bool:
        if self.offer is None:
            return True
        if (offer := self.offer if digest == self._digest else self._offers.get(digest)) is None:
            return False
        if (pair := (digest, manifest.token)) not in self._can_serve_cache:
            self._can_serve_cache[pair] = not offer.why_cannot_serve(manifest)
        return self._can_serve_cache[pair]

    def _without_self(self, members: list[roster.Member]) -> list[roster.Member]:
        return [member for member in members if member.name != self._name]

    def _set_offer(self, offer: Offer) -> None:
        self.offer, self._offer_json = offer, offer.model_dump_json()
        self._digest = roster.digest_of(self._offer_json)

    def _read_change_times(self) -> dict[Path, int | None]:
        holdings = self.offer.holdings if self.offer else ()
        files = [holding.grant.folder / name for holding in holdings for name in holding.code]
        times: dict[Path, int | None] = dict.fromkeys(files or self._change_times)
        for file in times:
            with suppress(OSError):
                times[file] = file.stat().st_ctime_ns
        return times


class _AdmittedRunStore(RunStore):
    """A run's store that stops the run if a scenario names code that was not admitted with the manifest."""

    def __init__(self, db: Database, manifest: Manifest) -> None:
        super().__init__(db, manifest.run_id)
        self._suite, self._admitted = manifest.suite, RequiredAccess.of(manifest.suite, manifest.python).python

    async def scenario(self, index: int) -> Scenario:
        scenario = await super().scenario(index)
        for target in self._suite.model_copy(update={"scenarios": [scenario]}).python_targets():
            if target not in self._admitted:
                reason = (
                    f"scenario {scenario.id!r} names {target}, which was not in the suite when the run was accepted"
                )
                await self.stop("stopped", reason)
                raise Halted(reason)
        return scenario
