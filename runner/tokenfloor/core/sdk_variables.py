"""The environment variables that point providers' SDKs at a gateway or a proxy."""

import os
from collections.abc import Mapping
from urllib.parse import urlsplit

_BASE_URL_PATHS = {
    "OPENAI_BASE_URL": "/v1",
    "OPENAI_API_BASE": "/v1",  # LangChain's and LiteLLM's name
    "ANTHROPIC_BASE_URL": "",
    "ANTHROPIC_API_URL": "",  # LangChain's
    "AZURE_OPENAI_ENDPOINT": "",
}
# By the variable for the SDK's key. Such an SDK goes to its provider as before, unless it is given our key.
_OPTIONAL_BASE_URLS = {
    "GEMINI_API_KEY": ("GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL"),
    "AWS_BEARER_TOKEN_BEDROCK": ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME",),
}


def base_url_variables(url: str, keys: Mapping[str, str | None]) -> dict[str, str]:
    """Return the base URLs for a client. `keys` has the variables in which it gets our key."""
    optional = (name for key, names in _OPTIONAL_BASE_URLS.items() if keys.get(key) for name in names)
    return {name: url + path for name, path in _BASE_URL_PATHS.items()} | dict.fromkeys(optional, url)


def client_variables(url: str, keys: Mapping[str, str | None]) -> dict[str, str]:
    """Return the base URLs, with the other settings that a process which we start needs in order to use them."""
    stated = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    direct = [stated] if stated == "*" else [stated, urlsplit(url).hostname]  # a star counts only when alone
    return {
        **base_url_variables(url, keys),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(filter(None, direct))),
        # The Agents SDK would upload traces to OpenAI with a key that only the gateway knows.
        "OPENAI_AGENTS_DISABLE_TRACING": os.environ.get("OPENAI_AGENTS_DISABLE_TRACING", "1"),
    }


def aws_variables(base_urls: Mapping[str, str | None], api_key: str) -> dict[str, str | None]:
    """Return the changes that make a program's AWS SDK show our key, if `base_urls` point it at us. None removes one.

    botocore sends a bearer token only over HTTPS, so the key goes as the access key's id of a signed request.
    """
    if not base_urls.get("AWS_ENDPOINT_URL_BEDROCK_RUNTIME"):
        return {}
    removed = dict.fromkeys(("AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK"))
    return {"AWS_ACCESS_KEY_ID": api_key, "AWS_SECRET_ACCESS_KEY": "unused", **removed}
