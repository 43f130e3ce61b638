"""Each API key's rate limits, for `tokenfloor keys`: those in the config, and those that the provider has shown."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tokenfloor.core.limits import KeyFacts, ModelLimits
from tokenfloor.core.record import Json
from tokenfloor.core.summary import Allowance, Window, config_name
from tokenfloor.ratelimit.route import route_of
from tokenfloor.ratelimit.scripts import KnownLimits, read_levels, read_limits
from tokenfloor.spec.config import LIMIT_SHAPE_FIELDS, Config, Key, Limits
from tokenfloor.store.connection import Database
from tokenfloor.store.run import RunStore
from tokenfloor.vendors import vendor_of

_WINDOWS: dict[str, Window] = {"bucket": "bucket", "window": "fixed", "sliding": "sliding"}


async def allowances_of(run: RunStore, with_saturation: bool = False) -> list[Allowance]:
    """Return the rate limits that a run has used, the tightest first.

    If a model has moved to another pool, all its charges count in the latest one.
    """
    groups: defaultdict[tuple[str, str, str], list[tuple[str, str, float, Json]]] = defaultdict(list)
    for (key, model, account, _, meter), charged, facts in await run.draws():
        groups[account, facts["pool"], meter].append((key, model, charged, facts))
    live = await read_levels(run.db, {account for account, _, _ in groups}) if with_saturation else {}

    allowances = []
    for (account, pool, meter), draws in groups.items():
        facts = max((draw[3] for draw in draws), key=lambda facts: facts["at"])
        rule = facts.get("rule")
        charged = max(0, sum(amount + each.get("extra", {}).get(rule, 0) for _, _, amount, each in draws))
        spared = 0 if facts["period"] > 60 else sum(draw[3]["spared"] for draw in draws)
        levels = live.get(account, {}).get(pool)
        now = levels["meters"].get(meter) if levels else None
        allowances.append(
            Allowance(
                keys=tuple(sorted({draw[0] for draw in draws})),
                models=tuple(sorted({draw[1] for draw in draws})),
                meter=facts["dimension"],
                limit=facts["limit"],
                period_seconds=facts["period"],
                burst_seconds=facts["burst"],
                source=facts["source"],
                window=_WINDOWS.get(facts.get("shape", "")),
                by_the_second=facts.get("sliced", False),
                charging_rule=rule,
                section=f"models.{draws[0][1]}.limits" if pool.startswith("model:") else facts.get("section"),
                stated=facts.get("stated"),
                other_traffic=facts["others"],
                charged=round(charged, 3),
                # A day's limit can end a run, but does not pace it.
                floor_seconds=0 if facts["period"] > 60 else round(charged * facts["period"] / facts["limit"], 3),
                spared_seconds=round(spared * facts["period"] / facts["limit"], 3),
                saturation=now["saturation"] if now else None,
            )
        )
    return sorted(allowances, key=lambda allowance: -allowance.floor_seconds)


Draw = tuple[list[str], float, Json]  # as RunStore.draws gives them


@dataclass(frozen=True)
class Gauge:
    """The use of one rate limit, however many keys, models and runs share it."""

    id: str
    keys: tuple[str, ...]
    models: tuple[str, ...]
    dimension: str  # such as tokens, or requests_per_day
    limit: float
    period_seconds: float
    saturation: float


async def gauges(db: Database, draws: Iterable[Draw]) -> list[Gauge]:
    """Return a gauge for each rate limit that these charges were made on, if Redis still has it."""
    users: defaultdict[tuple[str, str, str, str], set[tuple[str, str]]] = defaultdict(set)
    for (key, model, account, _, meter), _, facts in draws:
        users[account, facts["pool"], meter, facts["dimension"]].add((key, model))
    live = await read_levels(db, {account for account, *_ in users}) if users else {}
    return [
        Gauge(
            id=f"{account} {pool} {meter}",
            keys=tuple(sorted({key for key, _ in pairs})),
            models=tuple(sorted({model for _, model in pairs})),
            dimension=f"{dimension}_per_day" if now["period"] > 60 else dimension,
            limit=now["limit"],
            period_seconds=now["period"],
            saturation=now["saturation"],
        )
        for (account, pool, meter, dimension), pairs in sorted(users.items())
        if pool in live[account] and (now := live[account][pool]["meters"].get(meter))
    ]


async def key_facts(config: Config, db: Database | None) -> list[KeyFacts]:
    """Describe every key in the config. Without a Redis, only what the config says is known."""
    routes = [route_of(config, key, name) for name, model in config.models.items() for key in model.keys]
    if db and routes:
        shown = await read_limits(db, routes)
    else:
        shown = [KnownLimits(account=route.described["credential"], heard=False, meters=[]) for route in routes]
    account = {route.key_name: known["account"] for route, known in zip(routes, shown, strict=True)}
    for name, key in config.keys.items():
        account.setdefault(name, next((account[n] for n in account if config.keys[n].shares == name), name))
        account[name] = account.get(key.shares or name, account[name])

    facts = []
    for name, key in config.keys.items():
        own = [(route, known) for route, known in zip(routes, shown, strict=True) if route.key_name == name]
        limits = config.keys[key.shares].limits if key.shares else key.limits
        facts.append(
            KeyFacts(
                key=name,
                provider=key.provider,
                base_url=key.base_url,
                secret=_source_of_secret(key),
                organisation=next((known.get("organisation") for _, known in own), None),
                shares_with=tuple(other for other in config.keys if other != name and account[other] == account[name]),
                held_to=_figures(key.hold_to),
                models=tuple(
                    ModelLimits(
                        model=route.model_name, stated=_figures(route.model.limits or limits), found=_found(known)
                    )
                    for route, known in own
                ),
            )
        )
    return facts


def _source_of_secret(key: Key) -> str:
    if key.env:
        # An unset `env` is not repeated: someone may have put the secret itself there.
        return key.env if os.environ.get(key.env, "").strip() else "missing"
    if key.token_command:
        return "token_command"
    return "AWS credentials" if vendor_of(key).aws_service else "none"


def _figures(limits: Limits | None) -> dict[str, int]:
    return limits.model_dump(exclude_none=True, exclude=LIMIT_SHAPE_FIELDS) if limits else {}


def _found(known: KnownLimits) -> dict[str, int]:
    """Return the limits learned from the provider. A model with no reply yet has none, since its own may differ."""
    meters = [meter for meter in known["meters"] if meter["source"] != "config" and known["heard"]]
    return {
        config_name(meter["dimension"], meter["period"]): round(meter["limit"])
        for meter in sorted(meters, key=lambda meter: -meter["limit"])  # a project's lower limit has the last word
    }
