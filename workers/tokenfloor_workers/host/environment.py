"""The environment of users' code: the gateway's address, and none of the worker's secrets."""

import os
from collections.abc import Mapping

from tokenfloor.spec.config import Config, FromEnv

NO_KEY = "tokenfloor-no-conversation"
_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AZURE_OPENAI_API_KEY")
_OTHER_WAYS_IN = ("ANTHROPIC_AUTH_TOKEN", "AZURE_OPENAI_AD_TOKEN", "OPENAI_ADMIN_KEY", "TOKENFLOOR_REDIS_URL")
_ADDRESSES = {
    "OPENAI_BASE_URL": "openai",
    "OPENAI_API_BASE": "openai",  # LangChain's and LiteLLM's name
    "ANTHROPIC_BASE_URL": "anthropic",
    "ANTHROPIC_API_URL": "anthropic",  # LangChain's
    "AZURE_OPENAI_ENDPOINT": "azure",
}
_SHORTEST_SECRET = 8

Overrides = Mapping[str, str | None]  # None removes a variable


def without_secrets(config: Config) -> dict[str, str | None]:
    """Also under any other name that they have been given."""
    names = {key.env for key in config.keys.values() if key.env}
    names |= {value.env for key in config.keys.values() for value in key.headers.values() if isinstance(value, FromEnv)}
    values = {os.environ.get(name, "").strip() for name in (*names, *_KEYS)} | {config.redis_url or ""}
    secrets = [value for value in values if len(value) >= _SHORTEST_SECRET]
    copies = [name for name, value in os.environ.items() if any(secret in value for secret in secrets)]
    # A key's variable stays set, since users' code reads it at import.
    return dict.fromkeys((*copies, *_OTHER_WAYS_IN)) | dict.fromkeys((*names, *_KEYS), NO_KEY)


def towards(base_urls: Mapping[str, str]) -> dict[str, str | None]:
    """`base_urls` are the gateway's, by provider."""
    direct = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1,localhost"]))
    addresses = {name: base_urls[provider] for name, provider in _ADDRESSES.items()}
    return {**addresses, "NO_PROXY": direct, "no_proxy": direct}


def environment(overrides: Overrides, api_key: str = NO_KEY) -> dict[str, str]:
    keyed = {name: api_key if value == NO_KEY else value for name, value in overrides.items()}
    return {name: value for name, value in {**os.environ, **keyed}.items() if value is not None}
