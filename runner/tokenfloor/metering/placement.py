"""Which of a model's keys a conversation uses. It stays on one, for the cache's sake, while that key lives."""

from tokenfloor.core.errors import Halted
from tokenfloor.ratelimit.route import Route
from tokenfloor.ratelimit.scripts import choose_key
from tokenfloor.store.claim import ConversationClaim


class KeySelector:
    def __init__(self, claim: ConversationClaim, routes: dict[str, dict[str, Route]]) -> None:
        self._claim, self._routes = claim, routes
        self._chosen: dict[str, str] = {}

    async def route(self, model: str) -> Route:
        routes = self._routes[model]
        if len(routes) == 1:
            return next(iter(routes.values()))
        if model not in self._chosen:
            await self._choose(model)
        return routes[self._chosen[model]]

    async def retire(self, route: Route, why: str) -> None:
        """Move a model off a key. Quotas and access are mostly a model's own, so the key's other models stay."""
        run, reason = self._claim.run, f"key {route.key_name!r}: {why}"
        await run.db.hsetnx(run.keys.placements, _dead(route), reason)
        await self._choose(route.model_name, reason)
        await run.notice(_dead(route), f"Model {route.model_name!r} moved to another key from {reason}")

    async def _choose(self, model: str, reason: str = "") -> None:
        """When the model has no key left, the run stops."""
        run, routes = self._claim.run, self._routes[model].values()
        deaths = await run.db.hmget(run.keys.placements, [_dead(route) for route in routes])
        living = {route.key_name: route for route, death in zip(routes, deaths, strict=True) if death is None}
        if not living:
            await run.stop("stopped", reason := reason or str(deaths[0]))
            raise Halted(reason)
        if len(living) == 1:  # no choice, so it must not count against the key when other models choose
            (self._chosen[model],) = living
            return
        self._chosen[model] = await choose_key(self._claim, living)


def _dead(route: Route) -> str:
    return f"dead:{route.key_name}:{route.model_name}"
