"""Chooses which of a model's API keys a conversation uses, and moves it off a key that stops working."""

import asyncio
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

from tokenfloor.core.errors import Halted
from tokenfloor.metering.providers import Providers
from tokenfloor.ratelimit.route import Route
from tokenfloor.ratelimit.scripts import KeyChoice, choose_key
from tokenfloor.store import model_state
from tokenfloor.store.claim import ConversationClaim

POLL_SECONDS = 0.02

_polling: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

Probe = Callable[[Route], Awaitable[None]]


class KeySelector:
    """One conversation's keys. It keeps to one for each model while that works, for the prompt cache."""

    def __init__(self, claim: ConversationClaim, providers: Providers, run_token: str) -> None:
        self._claim, self._routes, self._stopping = claim, providers.routes, providers.stopping
        self._run_token = run_token
        self._chosen: dict[str, str] = {}

    async def route(self, model: str, probe: Probe | None = None) -> Route:
        """Return the route for a model's calls.

        If this conversation is the first on a new or idle key, `probe` is run in order to learn its account and limits.
        With no `probe`, the conversation's own next call does that.
        """
        routes = self._routes[model]
        if len(routes) == 1 and not probe:
            return next(iter(routes.values()))
        if model not in self._chosen:
            choice = await self._choose(model)
            if choice["probes"] and probe:
                await probe(routes[choice["name"]])
        return routes[self._chosen[model]]

    async def retire(self, route: Route, why: str) -> None:
        """Move a model off a key. Quotas and access are mostly a model's own, so the key's other models stay."""
        run, key, model = self._claim.run, route.key_name, route.model_name
        reason = f"key {key!r}: {why}"
        await model_state.retire_key(run, key, model, reason)
        await self._choose(model, reason)
        await run.notice(model_state.retired_field(key, model), f"Model {model!r} moved to another key from {reason}")

    async def _choose(self, model: str, reason: str = "") -> KeyChoice:
        """Wait until the keys' accounts are known, and choose. Only one of a process's waiters polls Redis."""
        if not (choice := await self._try_to_choose(model, reason)):
            async with _polling.setdefault((self._run_token, model), asyncio.Lock()):
                while not (choice := await self._try_to_choose(model, reason)):
                    if self._stopping.is_set():
                        raise Halted("the worker is stopping")
                    await asyncio.sleep(POLL_SECONDS)
        self._chosen[model] = choice["name"]
        return choice

    async def _try_to_choose(self, model: str, reason: str) -> KeyChoice | None:
        """Choose among the keys that still work. Stop the run if there is none."""
        run, routes = self._claim.run, self._routes[model]
        retired = await model_state.retired_keys(run, list(routes), model)
        usable = {key: route for key, route in routes.items() if key not in retired}
        if not usable:
            await run.stop("stopped", reason := reason or next(iter(retired.values())))
            raise Halted(reason)
        return await choose_key(self._claim, usable)
