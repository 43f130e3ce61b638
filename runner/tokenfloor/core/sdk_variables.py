"""The environment variables that point providers' SDKs at a gateway or a proxy."""

import os
from urllib.parse import urlsplit

_BASE_URL_PATHS = {
    "OPENAI_BASE_URL": "/v1",
    "OPENAI_API_BASE": "/v1",  # LangChain's and LiteLLM's name
    "ANTHROPIC_BASE_URL": "",
    "ANTHROPIC_API_URL": "",  # LangChain's
    "AZURE_OPENAI_ENDPOINT": "",
}


def base_url_variables(url: str) -> dict[str, str]:
    return {name: url + path for name, path in _BASE_URL_PATHS.items()}


def client_variables(url: str) -> dict[str, str]:
    """Return the base URLs, with the other settings that a process which we start needs in order to use them."""
    stated = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    direct = [stated] if stated == "*" else [stated, urlsplit(url).hostname]  # a star counts only when alone
    return {
        **base_url_variables(url),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(filter(None, direct))),
        # The Agents SDK would upload traces to OpenAI with a key that only the gateway knows.
        "OPENAI_AGENTS_DISABLE_TRACING": os.environ.get("OPENAI_AGENTS_DISABLE_TRACING", "1"),
    }
