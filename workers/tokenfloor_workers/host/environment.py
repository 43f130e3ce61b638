"""Builds the environment variables of users' code: the gateway's address, and none of the worker's secrets."""

import os
from collections.abc import Mapping

from tokenfloor.cassettes import ROUTE, ROUTE_VARIABLE
from tokenfloor.core.redaction import secret_in
from tokenfloor.core.sdk_variables import BEDROCK_KEY, client_variables, keyed_urls

NO_GATEWAY = "http://127.0.0.1:0"  # nothing can listen there

Overrides = Mapping[str, str | None]  # None removes a variable


def with_gateway(overrides: Overrides, gateway: str, cassettes: bool = False) -> dict[str, str | None]:
    """Add the variables that point providers' SDKs, and recorded tools, at the gateway."""
    return {**overrides, **client_variables(gateway, overrides), ROUTE_VARIABLE: gateway + ROUTE if cassettes else None}


def with_key(overrides: Overrides, api_key: str) -> Overrides:
    """Put a gateway key in place of each placeholder for a provider's key, and in the base URLs that need it."""
    from tokenfloor.spec.secrets import NO_KEY  # slow to import, and every child imports this module

    keys = {name: api_key if value == NO_KEY else value for name, value in overrides.items()}
    return {**keys, **keyed_urls(overrides, api_key)}


def withheld_secrets(overrides: Overrides) -> set[str]:
    """Return the secrets that users' code is not given. It could still read them from .env and print them."""
    hidden = [name for name, value in with_key(overrides, "").items() if not value]
    if overrides.get(BEDROCK_KEY):  # it is given these, but they may be what our key signs with
        hidden += ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    return {secret_in(os.environ.get(name, "")) for name in hidden}


def child_environment(overrides: Overrides) -> dict[str, str]:
    return {name: value for name, value in {**os.environ, **overrides}.items() if value is not None}
