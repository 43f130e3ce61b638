"""Commands that make a few calls outside any suite: `keys probe` (with `keys list`) and `evaluators check`.

Their calls are metered like all others, in a run that is deleted afterwards.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from uuid import uuid4

from tokenfloor.app.redis_server import is_empty, redis_for
from tokenfloor.core.errors import CallFailed, Halted, InputError
from tokenfloor.core.limits import KeyFacts, Probe
from tokenfloor.core.prompt import Prompt, Reply
from tokenfloor.core.transcript import Message
from tokenfloor.grading.evaluators import (
    Evaluator,
    ExampleCheck,
    Selection,
    catalogue,
    check_examples,
    choose,
    example_questions,
)
from tokenfloor.grading.evaluators.listing import ExamplesChecked
from tokenfloor.metering.client import MeteredClient, Purpose
from tokenfloor.metering.default_caps import RAN_OUT
from tokenfloor.metering.providers import open_providers
from tokenfloor.ratelimit.status import key_facts
from tokenfloor.runs.start import check_cap, freeze
from tokenfloor.spec.config import Config, require_model
from tokenfloor.spec.evaluators import Evaluators
from tokenfloor.spec.problems import suggestion
from tokenfloor.spec.secrets import headers_of, require_secrets, secret_of
from tokenfloor.spec.suite import Agent, Suite
from tokenfloor.store.claim import ConversationClaim
from tokenfloor.store.connection import Database, connected
from tokenfloor.store.run import RunStore

MAX_PROBE_TOKENS = 16  # the least that OpenAI's newer models accept
PROBE_SECONDS = 30
RUBRICS_AT_ONCE = 8
_PROBE_PROMPT = Prompt(system="", messages=(Message(role="user", text="Say OK."),), max_tokens=MAX_PROBE_TOKENS)


@dataclass(frozen=True)
class EphemeralRun:
    store: RunStore
    clients: list[MeteredClient]

    async def costs(self) -> list[Decimal | None]:
        return [row.cost_usd async for row in self.store.ledger() if row.status == "ok"]


@asynccontextmanager
async def ephemeral_run(
    config: Config, db: Database, model: str, names: list[str], max_cost_usd: float | None = None
) -> AsyncIterator[EphemeralRun]:
    """Open a temporary run, with a metered client for each of `names`."""
    run = RunStore(db, f"unkept-{uuid4().hex}")
    manifest = freeze(Suite(name="unkept", agent=Agent(model=model), scenarios=[]), config, run.run_id)
    check_cap(manifest, max_cost_usd)
    try:
        await run.open(run.run_id, 0, range(len(names)), {})
        if max_cost_usd is not None:
            await run.set_cap(Decimal(str(max_cost_usd)))
        async with open_providers(config, db) as providers:
            yield EphemeralRun(
                run,
                [
                    MeteredClient(providers, ConversationClaim(run, n, 1, {}), manifest, name)
                    for n, name in enumerate(names)
                ],
            )
    finally:
        await run.delete(len(names), queue=run.run_id)


async def probe(config: Config, db: Database, key: str, model: str) -> Probe:
    """Make one tiny call on a key, to learn its limits from the reply's headers."""
    on_one_key = config.model_copy(update={"models": {model: config.models[model].model_copy(update={"key": [key]})}})
    async with ephemeral_run(on_one_key, db, model, ["probe"]) as run:
        try:
            async with asyncio.timeout(PROBE_SECONDS):
                await _ask(run.clients[0], model)
            return Probe(model=model, cost_usd=(await run.costs())[-1])
        except (CallFailed, Halted) as error:
            return Probe(model=model, error=str(error))
        except TimeoutError:
            last = [f": {row.detail}" async for row in run.store.ledger() if row.detail][-1:]
            return Probe(model=model, error=f"no reply in {PROBE_SECONDS} s{''.join(last)}")


async def _ask(client: MeteredClient, model: str) -> None:
    """Send the probe. A cut-off reply still has headers, so only a model that errors on the cap gets more room."""
    try:
        await client.ask(model, _PROBE_PROMPT, Purpose("agent", 1, "1"))
    except CallFailed as error:
        if not RAN_OUT.search(str(error)):
            raise
        await client.ask(model, replace(_PROBE_PROMPT, max_tokens=None), Purpose("agent", 1, "1"))


def list_keys(config: Config) -> list[KeyFacts]:
    if is_empty(config):
        return asyncio.run(key_facts(config, None))
    return _after_probing(config, {})


def probe_keys(config: Config, names: list[str], model: str | None, announce: Callable[[str], None]) -> list[KeyFacts]:
    """Probe the named keys, or all, and return what is known of every key."""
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
            raise InputError(f"{lack}. Set `key: {key}` on a model in {config.path}, or probe another key.")
    for key, name in chosen.items():
        model_name = config.models[name].name
        announce(f"Calling {model_name} once on key {key!r}, for at most {MAX_PROBE_TOKENS} tokens of output.")
    return _after_probing(config, chosen)


def _after_probing(config: Config, models: dict[str, str]) -> list[KeyFacts]:
    async def look(url: str) -> list[KeyFacts]:
        async with connected(url) as db:
            probes = {key: await probe(config, db, key, model) for key, model in models.items()}
            return [facts.model_copy(update={"probe": probes.get(facts.key)}) for facts in await key_facts(config, db)]

    with redis_for(config) as url:
        return asyncio.run(look(url))


def rubrics_to_check(
    suite: Suite | None, names: Sequence[str], preset: str | None, model: str | None, config: Config
) -> tuple[Selection, list[Evaluator]]:
    """Choose the rubrics: those named, or else the preset's or the suite's, or else the whole catalogue's."""
    spec = (suite and suite.evaluators) or Evaluators()
    if names or not (preset or spec.preset or spec.include or spec.own):
        own = [each for each in spec.own if each.key in names]
        include = [name for name in names or catalogue() if name not in {each.key for each in own}]
        spec, preset = Evaluators(include=include, own=own, model=spec.model, max_tokens=spec.max_tokens), None
    spec = spec.model_copy(update={"model": model or spec.model, "pass_score": None})
    selection = choose(spec, preset, "all", suite.judge if suite else None)
    if selection.model is None:
        raise InputError("Choose which model to check with --model, or give a --suite that has a judge.")
    require_model(config, selection.model)
    if not (rubrics := [each for each in selection.evaluators.values() if example_questions(selection, each)]):
        raise InputError("None of these evaluators is a rubric with examples, so there is nothing to check.")
    return selection, rubrics


async def check_rubrics(
    config: Config, db: Database, selection: Selection, rubrics: Sequence[Evaluator], max_cost_usd: float | None
) -> ExamplesChecked:
    """Put each rubric's examples to the user's judge."""
    assert selection.model
    model, semaphore = selection.model, asyncio.Semaphore(RUBRICS_AT_ONCE)

    async def check(client: MeteredClient, rubric: Evaluator) -> ExampleCheck | Halted | None:
        async def ask(name: str, prompt: Prompt) -> Reply:
            return await client.ask(model, prompt, Purpose("judge", 1, name))

        try:
            async with semaphore:
                return await check_examples(selection, rubric, ask)
        except Halted as error:
            return error

    async with ephemeral_run(config, db, model, [rubric.key for rubric in rubrics], max_cost_usd) as run:
        found = await asyncio.gather(*map(check, run.clients, rubrics))
        costs = await run.costs()
        halted = next((str(each) for each in found if isinstance(each, Halted)), "")
        return ExamplesChecked(
            model=model,
            checks=tuple(each for each in found if isinstance(each, ExampleCheck)),
            stopped=halted and (await run.store.header()).get("reason", halted),
            calls=len(costs),
            cost_usd=None if None in costs else sum(filter(None, costs), Decimal(0)),
        )


def check_rubrics_blocking(
    config: Config, selection: Selection, rubrics: Sequence[Evaluator], max_cost_usd: float | None
) -> ExamplesChecked:
    """Run `check_rubrics` on the Redis that runs use, so that it shares their rate limits."""
    require_secrets(config, list(filter(None, [selection.model])))

    async def check(url: str) -> ExamplesChecked:
        async with connected(url, lease_seconds=config.lease_seconds) as db:
            return await check_rubrics(config, db, selection, rubrics, max_cost_usd)

    with redis_for(config) as url:
        return asyncio.run(check(url))
