"""Which runs a standing worker can serve. It advertises an offer in Redis, which submitters check first."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib import metadata

from pydantic import ValidationError

from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Record
from tokenfloor.runs import code
from tokenfloor.spec.config import Config
from tokenfloor.spec.policy import Grant, RequiredAccess
from tokenfloor.spec.secrets import require_secrets
from tokenfloor.store import roster
from tokenfloor.store.connection import Database
from tokenfloor.store.manifest import FrozenModel, Manifest
from tokenfloor.store.queue import STANDING_QUEUE

NO_WORKER = "no standing worker is running on this Redis. Start one with `tokenfloor worker`"


class Unserved(InputError):
    """A worker cannot play a run. The message reads on from the worker's name."""


class AllowedCode(Record):
    """One `allow` entry of a worker's config, with the digests of the code that it covers."""

    grant: Grant
    code: dict[str, str]  # as in a manifest

    @property
    def revision(self) -> str | None:
        return sha256(json.dumps(self.code, sort_keys=True).encode()).hexdigest()[:12] if self.code else None


class Offer(Record):
    """A worker's version, models and allowed code."""

    version: str
    models: dict[str, FrozenModel]
    without_secret: tuple[str, ...]  # models that it knows and cannot call
    holdings: tuple[AllowedCode, ...]

    def allowed_code_for(self, manifest: Manifest, revision: str | None = None) -> AllowedCode | None:
        """Find the `allow` entry that covers a run, or None if the run needs none. Raises Unserved.

        The needs are worked out from the suite, since the manifest's own flags come from the submitter.
        """
        if mismatch := next(self._mismatches(manifest), None):
            raise Unserved(mismatch)
        needs = RequiredAccess.of(manifest.suite, manifest.python)
        if not needs.beyond(Grant()) and not manifest.code and not revision:
            return None
        if not (allowed := [entry for entry in self.holdings if not needs.beyond(entry.grant)]):
            lacking = min((needs.beyond(entry.grant) for entry in self.holdings), key=len, default=None)
            words = ", ".join(lacking or needs.beyond(Grant())) or "run any code"
            raise Unserved(f"may not {words}: that is not under `allow` in its config")
        for entry in allowed:
            if manifest.code.items() <= entry.code.items() and revision in (None, entry.revision):
                return entry
        first = allowed[0]
        others = [name for name, digest in manifest.code.items() if first.code.get(name) != digest]
        detail = f"it differs in {_abridged(others)}" if others else f"not {revision}"
        raise Unserved(f"has another revision of the agent, {first.revision}: {detail}")

    def why_cannot_serve(self, manifest: Manifest, revision: str | None = None) -> str | None:
        """Why the worker cannot serve this run, or None if it can."""
        try:
            self.allowed_code_for(manifest, revision)
        except Unserved as error:
            return str(error)
        return None

    def _mismatches(self, manifest: Manifest) -> Iterator[str]:
        if self.version != _version():
            yield f"has tokenfloor {self.version}, and this is {_version()}"
        if manifest.suite.recorded:  # such a suite leaves its agent's models and its checks out of what it names
            yield "plays conversations, and does not grade recorded ones"
        called = manifest.suite.all_model_names()
        for name in dict.fromkeys([*called, *manifest.models]):
            ours, theirs = self.models.get(name), manifest.models.get(name)
            if ours is None or theirs is None:
                yield f"has no model {name!r}"
            elif ours.name != theirs.name:
                yield f"has model {name!r} as {ours.name!r}, not {theirs.name!r}"
            elif ours.prices.keys() != theirs.prices.keys():
                yield f"has model {name!r} on key {_abridged([*ours.prices])}, not {_abridged([*theirs.prices])}"
            elif ours.prices != theirs.prices:
                yield f"has another price for model {name!r}"
            elif name in called and name in self.without_secret:
                yield f"lacks the secret for model {name!r}"


def offer_of(config: Config) -> Offer:
    """Build a worker's offer. It imports the allowed code in a child process, and raises InputError if that fails."""
    models, without_secret = {name: FrozenModel.of(config, name) for name in config.models}, []
    for name in models:
        try:
            require_secrets(config, [name])
        except InputError:
            without_secret.append(name)
    holdings = []
    for written in config.allow:
        grant = written.model_copy(update={"folder": (config.path.parent / written.folder).resolve()})
        if not grant.folder.is_dir():
            raise InputError(f"{config.path}: `allow` names {grant.folder}, which is not a folder.")
        cassettes = bool(grant.replay or grant.record)
        digests = code.digests(grant.folder, grant.python, grant.commands, config, cassettes, grant.interpreter)
        holdings.append(AllowedCode(grant=grant, code=digests))
    return Offer(version=_version(), models=models, without_secret=tuple(without_secret), holdings=tuple(holdings))


async def advertised(db: Database, digest: str) -> Offer | None:
    """Read an offer from Redis. None if it has expired or cannot be read."""
    with suppress(ValidationError):
        return Offer.model_validate_json(await roster.offer(db, digest) or "")
    return None


async def standing_workers(db: Database) -> list[tuple[roster.Member, Offer]]:
    """List the standing workers that take new conversations, each with its offer."""
    members = [member for member in await roster.members(db, STANDING_QUEUE) if member.capacity]
    offers = {digest: await advertised(db, digest) for digest in {member.offer for member in members}}
    return [(member, offer) for member in members if (offer := offers[member.offer])]


def why_unserved(workers: list[tuple[roster.Member, Offer]], manifest: Manifest, revision: str | None = None) -> str:
    """Why none of these workers can serve the run. Empty when one can."""
    names_by_reason: dict[str, list[str]] = {}
    for member, offer in workers:
        if (reason := offer.why_cannot_serve(manifest, revision)) is None:
            return ""
        names_by_reason.setdefault(reason, []).append(member.name)
    return "; ".join(f"worker {_abridged(names)} {reason}" for reason, names in names_by_reason.items()) or NO_WORKER


def _abridged(names: list[str]) -> str:
    return ", ".join(names[:1]) + (f" (and {len(names) - 1} more)" if len(names) > 1 else "")


@cache
def _version() -> str:
    return metadata.version("tokenfloor")
