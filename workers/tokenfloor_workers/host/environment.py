"""The environment of users' code: the gateway's address, and none of the worker's secrets."""

import os
from collections.abc import Mapping

from tokenfloor.spec.secrets import NO_KEY

_ADDRESSES = {
    "OPENAI_BASE_URL": "openai",
    "OPENAI_API_BASE": "openai",  # LangChain's and LiteLLM's name
    "ANTHROPIC_BASE_URL": "anthropic",
    "ANTHROPIC_API_URL": "anthropic",  # LangChain's
    "AZURE_OPENAI_ENDPOINT": "azure",
}

Overrides = Mapping[str, str | None]  # None removes a variable


def towards(base_urls: Mapping[str, str]) -> dict[str, str | None]:
    """`base_urls` are the gateway's, by provider."""
    direct = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1,localhost"]))
    addresses = {name: base_urls[provider] for name, provider in _ADDRESSES.items()}
    return {**addresses, "NO_PROXY": direct, "no_proxy": direct}


def environment(overrides: Overrides, api_key: str = NO_KEY) -> dict[str, str]:
    keyed = {name: api_key if value == NO_KEY else value for name, value in overrides.items()}
    return {name: value for name, value in {**os.environ, **keyed}.items() if value is not None}
