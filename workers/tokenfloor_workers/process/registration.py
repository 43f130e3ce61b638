"""A worker's place on its queue's roster: what it offers, which runs it may play, and who else can play them."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from tokenfloor.core.errors import Halted, TokenfloorError
from tokenfloor.runs.offers import Offer, Unserved, advertised, offer_of
from tokenfloor.runs.queue import STANDING_QUEUE
from tokenfloor.spec.config import Config
from tokenfloor.spec.policy import RequiredAccess
from tokenfloor.spec.suite import Scenario
from tokenfloor.store import roster
from tokenfloor.store.connection import Database
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import RunStore

log = logging.getLogger(__name__)


class WorkerRegistration:
    """The workers of a `run` make no offer: they play that one run, as its user wrote it."""

    def __init__(self, db: Database, config: Config, queue: str, name: str, capacity: int) -> None:
        self._db, self._config, self._queue, self._name = db, config, queue, name
        self.capacity = capacity
        self.offer: Offer | None = None
        self._advertisement = self._digest = ""
        self._attending = asyncio.Lock()
        self._stamps: dict[Path, int | None] = {}
        self._listed: roster.Member | None = None
        self._others: list[roster.Member] = []
        self._offers: dict[str, Offer | None] = {}
        self._able: dict[tuple[str, str], bool] = {}  # by offer and run
        self._refused: set[str] = set()

    async def take_stock(self) -> None:
        """Raises InputError when the code that the config allows cannot be run."""
        if self._queue == STANDING_QUEUE:
            self._claim(await asyncio.to_thread(offer_of, self._config))
            self._stamps = await asyncio.to_thread(self._read_stamps)

    async def follow_the_code(self) -> None:
        """While new code cannot be run, none is offered."""
        while True:
            await asyncio.sleep(self._db.lease_seconds / 5)
            if self.offer and self._stamps and (stamps := await asyncio.to_thread(self._read_stamps)) != self._stamps:
                self._stamps = stamps
                self._claim(self.offer.model_copy(update={"holdings": ()}))
                try:
                    await self.take_stock()
                    await self.heartbeat()
                    log.info("The agents' code has changed, and the new revision is on offer")
                except TokenfloorError as error:
                    log.error("%s", error)

    async def heartbeat(self) -> None:
        async with self._attending:
            member = roster.Member(self._name, self._digest, self.capacity)
            if self._advertisement:
                await roster.advertise(self._db, self._advertisement)
            before, self._listed = self._listed, member
            self._others = self._without_self(await roster.members(self._db, self._queue, member))
            if before and before != member:
                await roster.sign_off(self._db, self._queue, before)
        self._able.clear()
        self._refused.clear()

    async def leave(self) -> None:
        if self._listed:
            await roster.sign_off(self._db, self._queue, self._listed)

    async def look_round(self) -> None:
        self._others = self._without_self(await roster.members(self._db, self._queue))
        digests = {member.offer for member in self._others if member.offer}
        self._offers = {digest: self._offers.get(digest) or await advertised(self._db, digest) for digest in digests}

    def serves(self, manifest: Manifest) -> bool:
        return self._can_serve(self._digest, manifest)

    def room_for(self, manifest: Manifest) -> int:
        """That of all the workers that can serve a run, when this one can."""
        return self.capacity + sum(other.capacity for other in self._others if self._can_serve(other.offer, manifest))

    async def admit(self, run_id: str) -> tuple[RunStore, Manifest] | None:
        """The run as this worker will play it, from its own copy of the code. None when it may not."""
        store = RunStore(self._db, run_id)
        if self.offer is None:
            return (store, manifest) if (manifest := await store.manifest()) else None
        if (token := await store.token()) is None or token in self._refused:
            return None
        try:
            if (manifest := await store.manifest()) is None or manifest.run_id != run_id:
                return None
            holding = self.offer.holding_for(manifest)
        except (Unserved, ValidationError):  # another version may have written it
            self._refused.add(token)
            return None
        suite = manifest.suite.model_copy(update={"folder": holding.grant.folder if holding else Path("/")})
        ours = manifest.model_copy(
            update={"suite": suite, "runs_code": RequiredAccess.of(suite, manifest.python).reach_code}
        )
        return _VettedStore(self._db, ours), ours

    def _can_serve(self, digest: str, manifest: Manifest) -> bool:
        if self.offer is None:
            return True
        if (offer := self.offer if digest == self._digest else self._offers.get(digest)) is None:
            return False
        if (pair := (digest, manifest.token)) not in self._able:
            self._able[pair] = not offer.refusal(manifest)
        return self._able[pair]

    def _without_self(self, members: list[roster.Member]) -> list[roster.Member]:
        return [member for member in members if member.name != self._name]

    def _claim(self, offer: Offer) -> None:
        self.offer, self._advertisement = offer, offer.model_dump_json()
        self._digest = roster.digest_of(self._advertisement)

    def _read_stamps(self) -> dict[Path, int | None]:
        holdings = self.offer.holdings if self.offer else ()
        files = [holding.grant.folder / name for holding in holdings for name in holding.code]
        stamps: dict[Path, int | None] = dict.fromkeys(files or self._stamps)
        for file in stamps:
            with suppress(OSError):
                stamps[file] = file.stat().st_ctime_ns
        return stamps


class _VettedStore(RunStore):
    """Scenarios are stored apart from the manifest that was admitted, and can name code too."""

    def __init__(self, db: Database, manifest: Manifest) -> None:
        super().__init__(db, manifest.run_id)
        self._suite, self._admitted = manifest.suite, RequiredAccess.of(manifest.suite, manifest.python).python

    async def scenario(self, index: int) -> Scenario:
        scenario = await super().scenario(index)
        for target in self._suite.model_copy(update={"scenarios": [scenario]}).python_targets():
            if target not in self._admitted:
                reason = f"scenario {scenario.id!r} names {target}, which the run was not admitted with"
                await self.stop("stopped", reason)
                raise Halted(reason)
        return scenario
