"""Each API key's rate limits, for `tokenfloor keys`: those in the config, and those that the provider has shown."""

import os

from tokenfloor.allowance.route import route_of
from tokenfloor.allowance.scripts import KnownLimits, read_limits
from tokenfloor.core.key_facts import KeyFacts, ModelLimits
from tokenfloor.spec.config import Config, Key, Limits
from tokenfloor.store.connection import Database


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
    return "token_command" if key.token_command else "none"


def _figures(limits: Limits | None) -> dict[str, int]:
    return limits.model_dump(exclude_none=True, exclude={"burst_seconds"}) if limits else {}


def _found(known: KnownLimits) -> dict[str, int]:
    """Return the limits learned from the provider. A model with no reply yet has none, since its own may differ."""
    meters = [meter for meter in known["meters"] if meter["source"] != "config" and known["heard"]]
    return {
        f"{meter['dimension']}_per_{'day' if meter['period'] > 60 else 'minute'}": round(meter["limit"])
        for meter in sorted(meters, key=lambda meter: -meter["limit"])  # a project's lower limit has the last word
    }
