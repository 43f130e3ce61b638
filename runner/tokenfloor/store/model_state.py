"""What a run's workers share about its models: default output caps, workarounds, and keys that have failed."""

from dataclasses import dataclass
from secrets import token_hex
from typing import Literal, cast

from tokenfloor.store.claim import ConversationClaim
from tokenfloor.store.connection import Script
from tokenfloor.store.run import RunStore

_OUTPUT_CAP = Script("tokenfloor.store", "output_cap")


@dataclass(frozen=True)
class CapState:
    cap: int  # for the next call; 0 until a call has raised it
    enough: int  # the highest cap that a whole reply has needed; 0 until there is such a reply
    wait: bool  # another call is finding the cap


class SharedOutputCap:
    """One call's access to the default output cap of a role on a model. lua/output_cap.lua describes the actions."""

    def __init__(self, claim: ConversationClaim, name: str, alone_seconds: float) -> None:
        self._claim, self._name, self._alone_seconds = claim, name, alone_seconds
        self._call = token_hex(8)

    async def update(
        self, action: Literal["take", "raise", "lower", "confirm", "withdraw"], cap: int | None = None
    ) -> CapState:
        run = self._claim.run
        reply = await _OUTPUT_CAP(
            run.db,
            keys=run.keys.for_scripts,
            caps=run.keys.output_caps,
            name=self._name,
            call=self._call,
            conversation=self._claim.number,
            epoch=self._claim.epoch,
            alone_seconds=self._alone_seconds,
            action=action,
            cap=cap,
        )
        return CapState(**reply)


async def read_workarounds(run: RunStore) -> list[str]:
    """Return the workarounds that the run has adopted, oldest first."""
    return cast(list[str], await run.db.lrange(run.keys.workarounds, 0, -1))


async def add_workaround(run: RunStore, entry: str) -> None:
    await run.db.rpush(run.keys.workarounds, entry)


def retired_field(key: str, model: str) -> str:
    return f"dead:{key}:{model}"


async def retire_key(run: RunStore, key: str, model: str, reason: str) -> None:
    """Record that a key cannot serve a model, until the run is resumed. The first reason is kept."""
    await run.db.hsetnx(run.keys.placements, retired_field(key, model), reason)


async def retired_keys(run: RunStore, keys: list[str], model: str) -> dict[str, str]:
    """Return those of a model's keys that have been retired, each with its reason."""
    reasons = await run.db.hmget(run.keys.placements, [retired_field(key, model) for key in keys])
    return {key: str(reason) for key, reason in zip(keys, reasons, strict=True) if reason is not None}
