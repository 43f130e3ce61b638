"""Finds the rate limits that a suite's models draw on, from the config and from an earlier run."""

from typing import Any

from tokenfloor.core.plan import Source
from tokenfloor.core.summary import Allowance, config_name
from tokenfloor.planning.calibration import Calibration
from tokenfloor.planning.suite.assumptions import Assumptions
from tokenfloor.planning.timing import IN_FLIGHT, MINUTE
from tokenfloor.planning.workload import LIMIT_FIELDS, AllowanceLimits, sum_limits
from tokenfloor.spec.config import Config, Limits
from tokenfloor.vendors import rules_for


def _tightest(each: list[Limits]) -> Limits:
    least = {name: min(filter(None, (getattr(one, name) for one in each)), default=None) for name in LIMIT_FIELDS}
    return each[0].model_copy(update=least)


class Allowances:
    """The allowances that a suite's models draw on, as the config states them or an earlier run found them."""

    def __init__(self, config: Config, models: list[str], past: Calibration | None, assumed: Assumptions) -> None:
        self._config, self._past, self._assumed = config, past, assumed
        self._limits: dict[str, Limits] = {}
        self.of_model: dict[str, tuple[str, ...]] = {}
        by_allowance = {model: self._routes_by_allowance(model) for model in models}
        for model, own in by_allowance.items():
            if len(own) == 1 and len(routes := next(iter(own.values()))) == 1:
                self.of_model[model] = tuple(routes[0])
        # Conversations go where there is room, so allowances side by side act as one, which also carries every model
        # that has no others to go to.
        for model in [model for model in models if model not in self.of_model]:
            own = by_allowance[model]
            name = " + ".join(sorted(own)) if len(own) > 1 else f"{next(iter(own))}, by {len(self._keys(model))} keys"
            limits = sum_limits(map(self._through, own.values()))
            if len(own) == 1 and limits == self._limits[next(iter(own))]:
                name = next(iter(own))
            self._limits[name] = limits
            for other in models:
                if by_allowance[other].keys() <= own.keys():
                    self.of_model[other] = tuple(dict.fromkeys((*self.of_model.get(other, ()), name)))

    @property
    def pools(self) -> tuple[AllowanceLimits, ...]:
        return tuple(AllowanceLimits(name, limits) for name, limits in self._limits.items())

    def rule_of(self, model: str) -> str | None:
        """The charging rule that the earlier run found for a model, where that is not its vendor's."""
        its = (each for each in self._found_for(model) if {*each.keys} & {*self._keys(model)})
        return next(filter(None, (each.charging_rule for each in its)), None)

    def _found_for(self, model: str) -> list[Allowance]:
        """A model's allowances in the earlier run, unless its name in the config now stands for another model."""
        if not self._past or self._past.models.get(model) != self._config.models[model].name:
            return []
        return [found for found in self._past.allowances if model in found.models]

    def _keys(self, model: str) -> list[str]:
        return self._config.models[model].keys

    def _through(self, routes: list[list[str]]) -> Limits:
        """What several keys can draw from the one allowance that they share."""
        each = [_tightest([self._limits[name] for name in route]) for route in routes]
        return _tightest([self._limits[routes[0][0]], sum_limits(each)])

    def _routes_by_allowance(self, model: str) -> dict[str, list[list[str]]]:
        """By allowance, the pools that each of its keys goes through."""
        by_allowance: dict[str, list[list[str]]] = {}
        for key in self._keys(model):
            route = self._route(key, model)
            by_allowance.setdefault(route[0], []).append(route)
        return by_allowance

    def _route(self, key_name: str, model_name: str) -> list[str]:
        key, model, owner = self._config.keys[key_name], self._config.models[model_name], self._owner(key_name)
        whole = self._config.keys[owner].limits
        stated = _with_burst(model.limits, whole) if model.limits else whole
        name, shown = f"{owner} ({model.name})" if model.limits else owner, self._shown(key_name, model_name, stated)
        if shown and self._past:
            name = self._owner(shown[0].keys[0]) if shown[0].keys[0] in self._config.keys else owner
            others = {m for found in self._past.allowances if key_name in found.keys for m in found.models}
            if model.limits or others != set(shown[0].models):
                name += f" ({', '.join(shown[0].models)})"
        route = [self._pool(name, stated, shown)]
        if model.limits:
            route.append(self._pool(owner, whole, []))
        if key.hold_to:
            route.append(self._pool(f"{key_name}.hold_to", _with_burst(key.hold_to, stated), []))
        return route

    def _owner(self, key_name: str) -> str:
        """The first key in the config that is known to draw on the same allowance."""
        keys = self._config.keys
        key = keys[keys[key_name].shares or key_name]
        by_address = rules_for(key).allowance_is_endpoint
        return next(
            name
            for name, other in keys.items()
            if not other.shares
            and other.base_url == key.base_url
            and (by_address or (other.env, other.token_command) == (key.env, key.token_command))
        )

    def _shown(self, key: str, model: str, stated: Limits) -> list[Allowance]:
        """The limits that the provider reported in the earlier run, unless the config has changed since."""
        return [
            found
            for found in self._found_for(model)
            if key in found.keys
            and (found.source == "provider" or (found.source, found.meter) == ("feel", IN_FLIGHT))
            and getattr(stated, config_name(found.meter, found.period_seconds), False)
            in (found.stated, found.limit, None)
        ]

    def _pool(self, name: str, stated: Limits, shown: list[Allowance]) -> str:
        if name in self._limits:
            return name
        figures: dict[str, tuple[float, Source, str]] = {
            f: (n, "config", "") for f, n in stated if n and f in LIMIT_FIELDS
        }
        burst, shape = stated.burst_seconds, dict[str, Any]()
        for found in shown:
            figure = config_name(found.meter, found.period_seconds)
            figures[figure] = found.limit, "run", ""
            if found.by_the_second:
                shape["request_burst_seconds"] = found.burst_seconds
            elif self._past and found is self._past.allowances[0] and found.period_seconds == MINUTE:
                burst, shape["window"] = found.burst_seconds, stated.window or found.window
                if (left := self._past.left_by_others) < 1:
                    figures[figure] = (found.limit * left, "run", f"what others left of {found.limit:,.0f}")
                    burst *= (1 - self._config.keys[found.keys[0]].headroom) / left
        limits: dict[str, Any] = {}
        for figure in LIMIT_FIELDS:
            label = f"limits.{figure}"  # for every allowance at once
            if self._assumed.is_set(label) and not name.endswith(".hold_to"):
                limits[figure] = self._assumed.take_int(label, 1, "override")
            elif figure in figures:
                value, source, detail = figures[figure]
                limits[figure] = self._assumed.take_int(f"{name}.{figure}", max(1, round(value)), source, detail=detail)
        self._limits[name] = stated.model_copy(update=limits | shape | {"burst_seconds": burst})
        return name


def _with_burst(limits: Limits, outer: Limits) -> Limits:
    stated = "burst_seconds" in limits.model_fields_set
    return limits if stated else limits.model_copy(update={"burst_seconds": outer.burst_seconds})
