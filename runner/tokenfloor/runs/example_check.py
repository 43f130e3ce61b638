"""Rubrics' examples, put to the user's judge. The calls are metered like any other, as a run that is not kept."""

import asyncio
from collections.abc import Sequence
from decimal import Decimal
from uuid import uuid4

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
from tokenfloor.metering.call import Caller, Purpose
from tokenfloor.metering.providers import open_providers
from tokenfloor.runs.submit import check_cap, freeze
from tokenfloor.spec.config import Config
from tokenfloor.spec.evaluators import Evaluators
from tokenfloor.spec.problems import suggestion
from tokenfloor.spec.suite import Agent, Suite
from tokenfloor.store import keys
from tokenfloor.store.connection import Database
from tokenfloor.store.hold import Hold
from tokenfloor.store.run import RunStore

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
    if selection.model not in config.models:
        raise InputError(f"{config.path} has no model {selection.model!r}{suggestion(selection.model, config.models)}")
    if not (rubrics := [each for each in selection.evaluators.values() if example_questions(selection, each)]):
        raise InputError("None of these evaluators is a rubric with examples, so there is nothing to check.")
    return selection, rubrics


async def check_rubrics(
    config: Config, db: Database, selection: Selection, rubrics: Sequence[Evaluator], max_cost_usd: float | None
) -> ExamplesChecked:
    assert selection.model
    model, run, places = selection.model, RunStore(db, f"examples-{uuid4().hex}"), asyncio.Semaphore(AT_ONCE)
    manifest = freeze(Suite(name="examples", agent=Agent(model=model), scenarios=[]), config, run.run_id)
    check_cap(manifest, max_cost_usd)

    async def check(number: int, rubric: Evaluator) -> ExampleCheck | Halted | None:
        caller = Caller(providers, Hold(run, number, 1, {}), manifest, rubric.key)

        async def ask(name: str, prompt: Prompt) -> Reply:
            return await caller.ask(model, prompt, Purpose("judge", 1, name))

        try:
            async with places:
                return await check_examples(selection, rubric, ask)
        except Halted as error:
            return error

    try:
        await run.open(run.run_id, 0, range(len(rubrics)), {})
        if max_cost_usd is not None:
            await run.set_cap(Decimal(str(max_cost_usd)))
        async with open_providers(config, db) as providers:
            found = await asyncio.gather(*(check(number, rubric) for number, rubric in enumerate(rubrics)))
        costs = [row.cost_usd async for row in run.ledger() if row.status == "ok"]
        halted = next((str(each) for each in found if isinstance(each, Halted)), "")
        return ExamplesChecked(
            model=model,
            checks=tuple(each for each in found if isinstance(each, ExampleCheck)),
            stopped=halted and (await run.fields(run.keys.run)).get("reason", halted),
            calls=len(costs),
            cost_usd=None if None in costs else sum(filter(None, costs), Decimal(0)),
        )
    finally:
        await db.delete(keys.open_runs(run.run_id), *run.keys.all(len(rubrics)))
