"""Which of a model's keys a conversation uses. It stays on one, for the cache's sake, while that key lives."""

from typing import NoReturn

from tokenfloor.allowance.route import Route
from tokenfloor.allowance.scripts import CHOOSE_KEY
from tokenfloor.core.errors import Halted
from tokenfloor.store.hold import Hold


class Placement:
    def __init__(self, hold: Hold, routes: dict[str, dict[str, Route]]) -> None:
        self._hold, self._routes = hold, routes
        self._chosen: dict[str, str] = {}

    async def route(self, model: str) -> Route:
        routes = self._routes[model]
        if len(routes) == 1:
            return next(iter(routes.values()))
        return routes[self._chosen.get(_field(routes)) or await self._choose(routes)]

    async def retire(self, route: Route, why: str) -> None:
        """Move off a key that has died. When the model has no other, the run stops."""
        reason = f"key {route.key_name!r}: {why}"
        await self._choose(self._routes[route.model_name], dead=route.key_name, reason=reason)
        await self._hold.run.notice(f"dead:{route.key_name}", f"Conversations moved to another key from {reason}")

    async def _choose(self, routes: dict[str, Route], dead: str | None = None, reason: str | None = None) -> str:
        reply = await CHOOSE_KEY(
            self._hold.run.db,
            keys=self._hold.run.keys.for_scripts,
            conversation=self._hold.number,
            field=_field(routes),
            choices=[{"name": name, "route": route.described} for name, route in routes.items()],
            dead=dead,
            reason=reason,
        )
        if "name" not in reply:
            await self._stop(reply["reason"])
        self._chosen[_field(routes)] = reply["name"]
        return self._chosen[_field(routes)]

    async def _stop(self, reason: str) -> NoReturn:
        await self._hold.run.stop("stopped", reason)
        raise Halted(reason)


def _field(routes: dict[str, Route]) -> str:
    """Models on the same keys share one choice."""
    return "key:" + ",".join(sorted(routes))
