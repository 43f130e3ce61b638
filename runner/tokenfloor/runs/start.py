"""Starts and resumes runs: freezes the manifest, takes the run's lock, and opens the run on a queue.

Only the command that holds a run's lock may start or resume it.
"""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from decimal import Decimal
from uuid import uuid4

from tokenfloor.archive import Archive, check_run_id, folder_of, require_not_deleted
from tokenfloor.core.errors import InputError
from tokenfloor.core.tasks import supervise
from tokenfloor.core.tokens import BYTES_PER_TOKEN, first_cap
from tokenfloor.grading.evaluators import choose_for
from tokenfloor.grading.gate import check_gate
from tokenfloor.planning.planner import plan_to_freeze
from tokenfloor.providers.prices import dearer_tier_field
from tokenfloor.runs import code, consent, scheduler
from tokenfloor.runs.options import RunOptions
from tokenfloor.spec.config import Config
from tokenfloor.spec.policy import RequiredAccess, prompted_roles
from tokenfloor.spec.project import find_origin
from tokenfloor.spec.suite import Suite
from tokenfloor.store import roster
from tokenfloor.store.connection import UNREACHABLE
from tokenfloor.store.manifest import FrozenModel, Manifest
from tokenfloor.store.queue import RUN_OPENED, STANDING_QUEUE, remove_queue
from tokenfloor.store.rounds import reopen_rounds
from tokenfloor.store.run import LOCK_SECONDS, RunStore

IN_FLIGHT_SECONDS = 20  # how long a resume waits for the calls that were in flight when the run stopped


class Conflict(InputError):
    """The request is valid, but cannot be done in the present state of the run or the workers."""


def new_run_id(suite: Suite) -> str:
    stem = re.sub(r"[^A-Za-z0-9]+", "-", suite.name).strip("-").lower()[:40] or "run"
    return f"{stem}-{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid4().hex[:4]}"


def id_in_use(run_id: str) -> Conflict:
    """The error for a taken id. Ids are shared by all projects, so it says whose run has it, if that is archived."""
    resume = f"finish it with `tokenfloor resume {run_id}`"
    try:
        summary = Archive(folder_of(run_id)).summary
    except InputError:
        return Conflict(f"The id {run_id!r} is in use. Choose another. If that run was interrupted, {resume}.")
    whose = f"run of the suite {summary.suite!r}" + (f" in {summary.origin.project}" if summary.origin.project else "")
    if summary.state == "finished":
        return Conflict(f"The id {run_id!r} is in use by a finished {whose}. Choose another.")
    advice = f", or {resume}" if summary.remedy in ("resume", "resume_with_yes") and not summary.proxy else ""
    return Conflict(f"The id {run_id!r} is in use by an unfinished {whose}. Choose another{advice}.")


def freeze(suite: Suite, config: Config, run_id: str, with_code: bool = True) -> Manifest:
    """Check a suite against the config, and build a new run's manifest.

    `with_code` imports the suite's functions, to try them and fingerprint their files.
    """
    check_run_id(run_id)
    if folder_of(run_id).exists():
        raise id_in_use(run_id)
    evaluators = choose_for(suite)
    check_gate(suite.gate, evaluators)
    _check_tiers(suite, config)
    own = any(arm.agent.is_own for arm in suite.played())  # it may call any model in the config
    models = {name: FrozenModel.of(config, name) for name in (config.models if own else suite.all_model_names())}
    unpriced = [name for name in suite.all_model_names() if None in models[name].prices.values()]
    for name in unpriced:
        if suite.gate and suite.gate.max_cost_usd:
            raise InputError(f"gate.max_cost_usd needs a price for model {name!r}; give it one in {config.path}")
        if any(config.keys[key].monthly_cap_usd for key in config.models[name].keys):
            raise InputError(f"monthly_cap_usd needs a price for model {name!r}; give it one in {config.path}")
    plan = None if suite.recorded else plan_to_freeze(suite, config)
    return Manifest(
        run_id=run_id,
        token=uuid4().hex,
        created_at=datetime.now(UTC),
        origin=find_origin(suite.folder),
        suite=suite.model_copy(update={"scenarios": []}),
        scenario_count=len(suite.scenarios),
        total_turns=sum(scenario.last_turn for scenario in suite.scenarios) * suite.conversations_each,
        models=models,
        opening=scheduler.limit_to_plan(min(_opening(arm, config) for arm in suite.played()), plan),
        plan=plan,
        ask_above_usd=config.ask_above_usd,
        evaluators=evaluators,
        runs_code=RequiredAccess.of(suite).uses_code,
        python=tuple(suite.python_targets()),
        code=code.fingerprint(suite, config) if with_code else {},
    )


def _check_tiers(suite: Suite, config: Config) -> None:
    """Refuse a costlier service tier with no stated price: caps and the gate would count it at the listed one."""
    for speaker in prompted_roles(suite) if not suite.recorded else ():
        if (field := dearer_tier_field(speaker.params)) and config.models[speaker.model].price is None:
            raise InputError(
                f"`{field}` in params costs more than the listed price. "
                f"Give model {speaker.model!r} that tier's `price` in {config.path}."
            )


def check_models(manifest: Manifest, config: Config) -> None:
    """Raise InputError if the models or the code have changed since the run began."""
    code.check_code(manifest)
    for name in manifest.suite.all_model_names() if manifest.source else manifest.models:
        frozen = manifest.models[name]
        if name not in config.models or config.models[name].name != frozen.name:
            raise InputError(
                f"Run {manifest.run_id!r} needs model {name!r} to be {frozen.name!r}, but {config.path} now says "
                "something else. Change it back, or start a new run."
            )


def check_cap(manifest: Manifest, max_cost_usd: float | None) -> None:
    """Raise InputError if there is a spending cap and a model has no price."""
    for name in manifest.suite.all_model_names() if max_cost_usd is not None else ():
        if None in manifest.models[name].prices.values():
            raise InputError(
                f"--max-cost needs a price for model {name!r}. Give it one in the config, and start a new run."
            )


async def start(run: RunStore, manifest: Manifest, queue: str, priority: int) -> None:
    """Open a stored run. Conversations that errored, or lack a score for want of a reply, go on from there.

    They go last, or errors that come back at once could stop every resume before it had played anything else.
    """
    await run.set_lifetime(manifest.conversations, None)
    lengths = [scenario.last_turn async for scenario in run.scenarios(manifest.scenario_count)]
    errored = {n: outcome async for n, outcome in run.outcomes(manifest.conversations) if outcome.resumable}
    order = sorted(_longest_first(manifest, lengths), key=errored.__contains__)
    if manifest.against:
        order.sort(key=lambda number: manifest.slot(number).repeat)
        await reopen_rounds(run)
    await run.open(queue, priority, order, errored)


def _longest_first(manifest: Manifest, lengths: Sequence[int]) -> list[int]:
    return sorted(range(manifest.conversations), key=lambda number: -lengths[manifest.slot(number).scenario_index])


def _opening(suite: Suite, config: Config) -> int:
    if not (called := suite.all_model_names()):
        return scheduler.opening(None, 1)
    model = config.models[called[0]]  # the agent's, unless it is recorded
    rates = []
    for key in (config.keys[name] for name in model.keys):
        limits = key.hold_to or model.limits or config.keys.get(key.shares or "", key).limits
        if limits.max_in_flight:
            return scheduler.OVERSUBSCRIPTION * limits.max_in_flight
        rates.append(limits.tokens_per_minute or limits.input_tokens_per_minute)
    cap = suite.agent.max_tokens or first_cap("agent", suite.agent.params)
    first_call_tokens = max(cap, len(suite.agent.model_dump_json()) // BYTES_PER_TOKEN)
    if budget := suite.agent.budget:
        first_call_tokens = budget.input_tokens // max(1, budget.calls) + 1
    return scheduler.opening(sum(filter(None, rates)) or None, first_call_tokens)


async def begin(store: RunStore, manifest: Manifest, queue: str, options: RunOptions) -> None:
    """Apply the options, open the run and tell the workers. Every start and every resume comes through here."""
    require_not_deleted(manifest)
    await consent.renew_overrun_limit(store, manifest, options)
    earlier = await store.header()
    priority = int(earlier.get("priority", 0)) if options.priority is None else options.priority
    if options.max_cost_usd is not None:
        check_cap(manifest, options.max_cost_usd)
        await store.set_cap(Decimal(str(options.max_cost_usd)))
    if options.label is not None:
        await store.set_label(options.label)
    await start(store, manifest, queue, priority)
    await roster.publish_news(store.db, queue, RUN_OPENED)


@asynccontextmanager
async def taken_over(store: RunStore) -> AsyncIterator[None]:
    """Hold the lock of a run that is to be resumed, and clear up its last start. A dead command's lock expires."""
    owner, deadline = uuid4().hex, time.monotonic() + LOCK_SECONDS + 1
    while not await store.lock(owner):
        if time.monotonic() > deadline:
            raise Conflict(f"Run {store.run_id!r} is still running. `tokenfloor status {store.run_id}` shows it.")
        await asyncio.sleep(0.1)
    async with holding_lock(store, owner):
        if (queue := await store.queue()) == STANDING_QUEUE:
            if await store.state() == "running":
                raise Conflict(f"Run {store.run_id!r} is still running, on standing workers.")
            await _wait_for_replies(store)
        elif queue:
            await store.stop("interrupted", "resumed")
            await asyncio.to_thread(remove_queue, store.db.url, queue)
        yield


@asynccontextmanager
async def holding_lock(store: RunStore, owner: str) -> AsyncIterator[None]:
    """Keep renewing the lock that `owner` has taken, and release it at the end."""

    async def renew() -> None:
        pause = LOCK_SECONDS / 5
        while True:
            await asyncio.sleep(pause)
            try:
                await store.lock(owner)
                pause = LOCK_SECONDS / 5
            except UNREACHABLE:
                pause = 0.1  # without its lock the run counts as interrupted, so take it as soon as Redis is back

    renewing = supervise(renew, "Renewing the run's lock")
    try:
        yield
    finally:
        renewing.cancel()
        with suppress(*UNREACHABLE):
            await store.unlock(owner)


async def _wait_for_replies(store: RunStore) -> None:
    """Wait for calls in flight. A reply after the resume could not be journalled, and would be paid for again."""
    deadline = time.monotonic() + IN_FLIGHT_SECONDS
    while await store.has_calls_in_flight():
        if time.monotonic() > deadline:
            raise Conflict(f"Run {store.run_id!r} still has calls in flight. Resume it once they are answered.")
        await asyncio.sleep(0.1)
