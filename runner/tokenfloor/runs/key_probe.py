"""One tiny call on a key, for its headers."""

import asyncio
from dataclasses import replace

from tokenfloor.core.errors import CallFailed, Halted
from tokenfloor.core.key_facts import Probe
from tokenfloor.core.prompt import Prompt
from tokenfloor.core.transcript import Message
from tokenfloor.metering.client import MeteredClient, Purpose
from tokenfloor.metering.default_caps import RAN_OUT
from tokenfloor.runs.ephemeral import ephemeral_run
from tokenfloor.spec.config import Config
from tokenfloor.store.connection import Database

MAX_TOKENS = 16  # the least that OpenAI's newer models accept
PATIENCE_SECONDS = 30
_PROMPT = Prompt(system="", messages=(Message(role="user", text="Say OK."),), max_tokens=MAX_TOKENS)


async def probe(config: Config, db: Database, key: str, model: str) -> Probe:
    on_one_key = config.model_copy(update={"models": {model: config.models[model].model_copy(update={"key": [key]})}})
    async with ephemeral_run(on_one_key, db, model, ["probe"]) as run:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await _ask(run.callers[0], model)
            return Probe(model=model, cost_usd=(await run.costs())[-1])
        except (CallFailed, Halted) as error:
            return Probe(model=model, error=str(error))
        except TimeoutError:
            last = [f": {row.detail}" async for row in run.store.ledger() if row.detail][-1:]
            return Probe(model=model, error=f"no reply in {PATIENCE_SECONDS} s{''.join(last)}")


async def _ask(client: MeteredClient, model: str) -> None:
    """A reply that is cut off has its headers all the same. Only a model that makes an error of that gets more room."""
    try:
        await client.ask(model, _PROMPT, Purpose("agent", 1, "1"))
    except CallFailed as error:
        if not RAN_OUT.search(str(error)):
            raise
        await client.ask(model, replace(_PROMPT, max_tokens=None), Purpose("agent", 1, "1"))
