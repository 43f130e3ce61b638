"""One tiny call on a key, for its headers. It is metered like any other, as a run that is not kept."""

import asyncio
from uuid import uuid4

from tokenfloor.core.errors import CallFailed, Halted
from tokenfloor.core.key_facts import Probe
from tokenfloor.core.prompt import Prompt
from tokenfloor.core.transcript import Message
from tokenfloor.metering.call import Caller, Purpose
from tokenfloor.metering.providers import open_providers
from tokenfloor.runs.submit import freeze
from tokenfloor.spec.config import Config
from tokenfloor.spec.suite import Agent, Suite
from tokenfloor.store import keys
from tokenfloor.store.connection import Database
from tokenfloor.store.hold import Hold
from tokenfloor.store.run import RunStore

MAX_TOKENS = 16  # the least that OpenAI's newer models accept
PATIENCE_SECONDS = 30
_PROMPT = Prompt(system="", messages=(Message(role="user", text="Say OK."),), max_tokens=MAX_TOKENS)


async def probe(config: Config, db: Database, key: str, model: str) -> Probe:
    on_one_key = config.model_copy(update={"models": {model: config.models[model].model_copy(update={"key": [key]})}})
    run = RunStore(db, f"probe-{uuid4().hex}")
    manifest = freeze(Suite(name="probe", agent=Agent(model=model), scenarios=[]), on_one_key, run.run_id)
    await run.open(run.run_id, 0, [0], {})
    try:
        async with open_providers(on_one_key, db) as providers, asyncio.timeout(PATIENCE_SECONDS):
            await Caller(providers, Hold(run, 0, 1, {}), manifest, "probe").ask(
                model, _PROMPT, Purpose("agent", 1, "1")
            )
        costs = [row.cost_usd async for row in run.ledger() if row.status == "ok"]
        return Probe(model=model, cost_usd=costs[-1])
    except (CallFailed, Halted) as error:
        return Probe(model=model, error=str(error))
    except TimeoutError:
        last = [f": {row.detail}" async for row in run.ledger() if row.detail][-1:]
        return Probe(model=model, error=f"no reply in {PATIENCE_SECONDS} s{''.join(last)}")
    finally:
        await db.delete(keys.open_runs(run.run_id), *run.keys.all(1))
