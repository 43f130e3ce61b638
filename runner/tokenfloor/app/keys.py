"""`keys list` and `keys probe`, on the Redis that runs would use."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from tokenfloor.app.redis_choice import holds_nothing, redis_for
from tokenfloor.core.errors import CallFailed, Halted, InputError
from tokenfloor.core.key_facts import KeyFacts, Probe
from tokenfloor.core.prompt import Prompt
from tokenfloor.core.transcript import Message
from tokenfloor.metering.client import MeteredClient, Purpose
from tokenfloor.metering.default_caps import RAN_OUT
from tokenfloor.ratelimit.status import key_facts
from tokenfloor.runs.ephemeral import ephemeral_run
from tokenfloor.spec.config import Config
from tokenfloor.spec.problems import suggestion
from tokenfloor.spec.secrets import headers_of, secret_of
from tokenfloor.store.connection import Database, connected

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


def list_keys(config: Config) -> list[KeyFacts]:
    if holds_nothing(config):
        return asyncio.run(key_facts(config, None))
    return _after_probing(config, {})


def probe_keys(config: Config, names: list[str], model: str | None, announce: Callable[[str], None]) -> list[KeyFacts]:
    for kind, asked, known in (("key", names, [*config.keys]), ("model", [model] if model else [], [*config.models])):
        for name in asked:
            if name not in known:
                raise InputError(f"{config.path} has no {kind} {name!r}{suggestion(name, known)}")
    chosen = {}
    for key in names or config.keys:
        on_it = [name for name, each in config.models.items() if key in each.keys and model in (None, name)]
        if on_it:
            chosen[key] = on_it[0]
            secret_of(key, config.keys[key])
            headers_of(key, config.keys[key])
        elif names:
            lack = f"Key {key!r} has no model {model!r}" if model else f"No model is on key {key!r}"
            raise InputError(f"{lack}. Give one `key: {key}` in {config.path}, or probe another key.")
    for key, name in chosen.items():
        announce(f"Calling {config.models[name].name} once on key {key!r}, for at most {MAX_TOKENS} tokens of output.")
    return _after_probing(config, chosen)


def _after_probing(config: Config, models: dict[str, str]) -> list[KeyFacts]:
    async def look(url: str) -> list[KeyFacts]:
        async with connected(url) as db:
            probes = {key: await probe(config, db, key, model) for key, model in models.items()}
            return [facts.model_copy(update={"probe": probes.get(facts.key)}) for facts in await key_facts(config, db)]

    with redis_for(config) as url:
        return asyncio.run(look(url))
