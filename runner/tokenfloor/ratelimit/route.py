"""What the config says of the allowances that one model on one key draws on, in the form that the scripts take."""

import os
from dataclasses import dataclass, replace
from datetime import datetime
from hashlib import sha256

from tokenfloor.core.limits import Dimension
from tokenfloor.core.record import Json
from tokenfloor.spec.config import Config, Key, Limits, Model
from tokenfloor.store import keys
from tokenfloor.vendors import Rules, rules_for, vendor_of

DAY_SECONDS = 86_400
_SHAPES = {"bucket": "bucket", "fixed": "window", "sliding": "sliding"}  # the scripts' names for the config's
_DIMENSIONS: tuple[Dimension, ...] = ("requests", "tokens", "input_tokens", "output_tokens")


@dataclass(frozen=True, eq=False)
class Route:
    """One model on one key, with the rate limits that its calls draw on."""

    key_name: str
    model_name: str  # in the config
    key: Key
    model: Model
    rules: Rules
    burst_seconds: float
    own_credential: str  # of this very secret, whatever allowance it draws on
    own_name: str  # a fingerprint of the key that stays the same when its secret is rotated
    described: Json  # for the scripts

    def account_of(self, organisation: str | None) -> str | None:
        """Return the account of the organisation that a reply's headers name."""
        return fingerprint(self.key.base_url, "organisation", organisation) if organisation else None


def fingerprint(*parts: str) -> str:
    return sha256("\n".join(parts).encode()).hexdigest()[:20]


def route_of(config: Config, key_name: str, model_name: str) -> Route:
    key, model = config.keys[key_name], config.models[model_name]
    owner = config.keys[key.shares] if key.shares else key
    rules = rules_for(key, model.name, model.api)
    credential, own_credential = _credential(owner, rules), _credential(key, None)
    limits = model.limits or owner.limits
    burst = limits.burst_seconds if "burst_seconds" in limits.model_fields_set else owner.limits.burst_seconds

    window = limits.window or owner.limits.window
    if request_burst := limits.request_burst_seconds or owner.limits.request_burst_seconds:
        rules = replace(rules, request_slice=request_burst / burst if request_burst < burst else None)

    of_key, of_model = f"keys.{key.shares or key_name}.limits", f"models.{model_name}.limits"
    pools = [_pool("all", of_key, _meters(owner.limits, owner.limits.burst_seconds, rules))]
    if model.limits:
        pools.insert(0, _pool(f"own:{model.name}", of_model, _meters(limits, burst, rules)))
        pools.append(_pool(f"slots:{model.name}", of_model, _slots(model.limits)))
    pools.append(_pool(f"slots:{credential}", of_key, _slots(owner.limits)))
    if key.hold_to:
        held_burst = key.hold_to.burst_seconds if "burst_seconds" in key.hold_to.model_fields_set else burst
        held = _meters(key.hold_to, held_burst, None) | _slots(key.hold_to)
        pools.append(_pool(f"held:{own_credential}", f"keys.{key_name}.hold_to", held))

    described = {
        "credential": credential,
        "borrowed": key.shares is not None,
        "model": model.name,
        "own_pool": model.limits is not None,
        "pools": [pools[0], *(pool for pool in pools[1:] if pool["stated"])],
        "burst": burst,
        "headroom": key.headroom,
        "shape": "window" if rules.fixed_windows else "bucket",
        "window": _SHAPES[window] if window else False,
        "request_slice": rules.request_slice or False,
        "main_dimension": rules.main_dimension,
        # Where a reservation may be far above the charge: output is a guess, and a cache read may be free.
        "loose": {"output_tokens": True} | dict.fromkeys(("tokens", "input_tokens"), rules.cache_reads_are_free),
    }
    return Route(key_name, model_name, key, model, rules, burst, own_credential, _own_name(key_name, key), described)


def month_counters(config: Config, key_name: str, at: datetime) -> list[str]:
    """Return the Redis keys that count an API key's spend in a month: by its secret, and by its name."""
    key = config.keys[key_name]
    return [keys.month_spend(each, at) for each in (_credential(key, None), _own_name(key_name, key))]


def _own_name(key_name: str, key: Key) -> str:
    return fingerprint(key.base_url, "name", key_name)


def _credential(key: Key, rules: Rules | None) -> str:
    """Identify a key by its endpoint and secret, so that all configs which have it share its rate limits."""
    if rules and rules.allowance_is_endpoint:
        return fingerprint(key.base_url.partition("/openai")[0].removesuffix("/models"))
    # A key that is only named by `shares` need not have its secret here.
    secret = os.environ.get(key.env, key.env).strip() if key.env else " ".join(key.token_command or ())
    if not secret and vendor_of(key).aws_service:
        secret = _aws_identity()
    return fingerprint(key.base_url, "secret", secret)


def _aws_identity() -> str:
    """Tell AWS accounts apart without asking AWS. A temporary key is no use for that: each process may have its own."""
    key_id = os.environ.get("AWS_ACCESS_KEY_ID", "")
    lasting_key_id = "" if key_id.startswith("ASIA") else key_id
    return os.environ.get("AWS_ACCOUNT_ID") or lasting_key_id or os.environ.get("AWS_PROFILE") or "default"


def _pool(name: str, section: str, stated: Json) -> Json:
    return {"name": name, "section": section, "stated": stated}


def _meter(dimension: str, limit: int, period: float, burst: float, shape: str = "bucket") -> Json:
    return {"dimension": dimension, "limit": limit, "period": period, "burst": burst, "shape": shape}


def _meters(limits: Limits, burst: float, rules: Rules | None) -> Json:
    meters: Json = {}
    for dimension in _DIMENSIONS:
        if limit := getattr(limits, f"{dimension}_per_minute"):
            if dimension == "requests" and limits.request_burst_seconds:
                meters[dimension] = _meter(dimension, limit, 60, min(burst, limits.request_burst_seconds))
            elif rules and rules.request_slice and dimension == "requests":
                meters[dimension] = _meter(dimension, limit, 60, burst * rules.request_slice)
            else:
                shape = _SHAPES[limits.window or ("fixed" if rules and rules.fixed_windows else "bucket")]
                meters[dimension] = _meter(dimension, limit, 60, burst, shape)
    daily = {"requests": limits.requests_per_day, "tokens": limits.tokens_per_day}
    return meters | {f"{name}_per_day": _meter(name, n, DAY_SECONDS, DAY_SECONDS) for name, n in daily.items() if n}


def _slots(limits: Limits) -> Json:
    return {"in_flight": _meter("in_flight", limits.max_in_flight, 1, 1, "slots")} if limits.max_in_flight else {}
