"""The workarounds that one run has adopted. They are kept in Redis, for its other workers and for `resume`."""

from typing import cast

from tokenfloor.providers.workarounds import DESCRIPTIONS
from tokenfloor.ratelimit.route import Route
from tokenfloor.store.run import RunStore


class AdoptedWorkarounds:
    """This process's copy, shared by the run's conversations in it."""

    def __init__(self, run: RunStore) -> None:
        self._run = run
        self._entries: list[str] = []  # oldest first

    async def refresh(self) -> None:
        stored = cast(list[str], await self._run.db.lrange(self._run.keys.workarounds, 0, -1))
        self._entries = list(dict.fromkeys([*stored, *self._entries]))

    def history(self, route: Route) -> list[frozenset[str]]:
        """Each set that has been in force on this route, from the empty one to the present one."""
        prefix = _prefix(route)
        names = [entry.removeprefix(prefix) for entry in self._entries if entry.startswith(prefix)]
        return [frozenset(names[:count]) for count in range(len(names) + 1)]

    async def adopt(self, route: Route, workaround: str, reason: str) -> None:
        """`reason` is the refusal that it answers, without secrets."""
        entry = _prefix(route) + workaround
        if entry in self._entries:
            return
        await self._run.notice(
            f"workaround:{entry}",
            f"For this run, calls to model {route.model_name!r} on key {route.key_name!r} {DESCRIPTIONS[workaround]}, "
            f"because the provider refused one with {reason}",
        )
        await self._run.db.rpush(self._run.keys.workarounds, entry)
        await self.refresh()


def _prefix(route: Route) -> str:
    return f"{route.key_name}\n{route.model_name}\n"
