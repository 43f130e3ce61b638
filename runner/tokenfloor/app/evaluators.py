"""Rubrics' examples, put to the user's judge."""

import asyncio
from collections.abc import Sequence
from decimal import Decimal

from tokenfloor.app.redis_choice import redis_for
from tokenfloor.core.errors import Halted, InputError
from tokenfloor.core.prompt import Prompt, Reply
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
from tokenfloor.runs.ephemeral import ephemeral_run
from tokenfloor.spec.config import Config, require_model
from tokenfloor.spec.evaluators import Evaluators
from tokenfloor.spec.secrets import require_secrets
from tokenfloor.spec.suite import Suite
from tokenfloor.store.connection import Database, connected

AT_ONCE = 8


def rubrics_to_check(
    suite: Suite | None, names: Sequence[str], preset: str | None, model: str | None, config: Config
) -> tuple[Selection, list[Evaluator]]:
    """Those named, or else those of the preset or the suite, or else the whole catalogue's."""
    spec = (suite and suite.evaluators) or Evaluators()
    if names or not (preset or spec.preset or spec.include or spec.own):
        own = [each for each in spec.own if each.key in names]
        include = [name for name in names or catalogue() if name not in {each.key for each in own}]
        spec, preset = Evaluators(include=include, own=own, model=spec.model, max_tokens=spec.max_tokens), None
    spec = spec.model_copy(update={"model": model or spec.model, "pass_score": None})
    selection = choose(spec, preset, "all", suite.judge if suite else None)
    if selection.model is None:
        raise InputError("Say which model to check with --model, or give a --suite that has a judge.")
    require_model(config, selection.model)
    if not (rubrics := [each for each in selection.evaluators.values() if example_questions(selection, each)]):
        raise InputError("None of these evaluators is a rubric with examples, so there is nothing to check.")
    return selection, rubrics


async def check_rubrics(
    config: Config, db: Database, selection: Selection, rubrics: Sequence[Evaluator], max_cost_usd: float | None
) -> ExamplesChecked:
    assert selection.model
    model, places = selection.model, asyncio.Semaphore(AT_ONCE)

    async def check(client: MeteredClient, rubric: Evaluator) -> ExampleCheck | Halted | None:
        async def ask(name: str, prompt: Prompt) -> Reply:
            return await client.ask(model, prompt, Purpose("judge", 1, name))

        try:
            async with places:
                return await check_examples(selection, rubric, ask)
        except Halted as error:
            return error

    async with ephemeral_run(config, db, model, [rubric.key for rubric in rubrics], max_cost_usd) as run:
        found = await asyncio.gather(*map(check, run.callers, rubrics))
        costs = await run.costs()
        halted = next((str(each) for each in found if isinstance(each, Halted)), "")
        return ExamplesChecked(
            model=model,
            checks=tuple(each for each in found if isinstance(each, ExampleCheck)),
            stopped=halted and (await run.store.fields(run.store.keys.run)).get("reason", halted),
            calls=len(costs),
            cost_usd=None if None in costs else sum(filter(None, costs), Decimal(0)),
        )


def check_on_the_bucket(
    config: Config, selection: Selection, rubrics: Sequence[Evaluator], max_cost_usd: float | None
) -> ExamplesChecked:
    require_secrets(config, list(filter(None, [selection.model])))

    async def check(url: str) -> ExamplesChecked:
        async with connected(url, lease_seconds=config.lease_seconds) as db:
            return await check_rubrics(config, db, selection, rubrics, max_cost_usd)

    with redis_for(config) as url:
        return asyncio.run(check(url))
