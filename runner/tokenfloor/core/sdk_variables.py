"""The environment variables that point providers' SDKs at a gateway or a proxy."""

import hmac
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

KEY_PATH = "/key/"  # a URL that starts with this and a key needs no key in its headers
BEDROCK_KEY = "AWS_BEARER_TOKEN_BEDROCK"

_BASE_URL_PATHS = {
    "OPENAI_BASE_URL": "/v1",
    "OPENAI_API_BASE": "/v1",  # LangChain's and LiteLLM's name
    "ANTHROPIC_BASE_URL": "",
    "ANTHROPIC_API_URL": "",  # LangChain's
    "AZURE_OPENAI_ENDPOINT": "",
}
# For AWS's SDKs, LiteLLM and Anthropic's SDK.
_BEDROCK_URLS = ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_BEDROCK_RUNTIME_ENDPOINT", "ANTHROPIC_BEDROCK_BASE_URL")
_KEYED_URLS = ("GOOGLE_VERTEX_BASE_URL", *_BEDROCK_URLS)
# By the variable for the SDK's key. Such an SDK goes to its provider as before, unless it is given our key.
_OPTIONAL_BASE_URLS = {
    "GEMINI_API_KEY": ("GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL"),
    BEDROCK_KEY: _BEDROCK_URLS,
}
_AWS_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
_AWS_CREDENTIAL_SETTING = re.compile(rb"aws_access_key_id|role_arn|sso_|credential_process|login_session")
_AWS_CREDENTIAL_VARIABLE = re.compile(r"AWS_(ACCESS_KEY_ID|PROFILE|WEB_IDENTITY_TOKEN_FILE|CONTAINER_CREDENTIALS_\w+)")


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


def keyed_urls(base_urls: Mapping[str, str | None], api_key: str) -> dict[str, str]:
    """Put our key in the base URLs of SDKs that send a cloud's credentials, which they need for its other services."""
    return {name: f"{url}{KEY_PATH}{api_key}" for name in _KEYED_URLS if (url := base_urls.get(name))}


def url_token(token: str, run_token: str) -> str:
    """Derive a key that works for one proxy run only. Clients print URLs in errors, so the token stays out of them."""
    return hmac.new(token.encode(errors="replace"), run_token.encode(), "sha256").hexdigest()[:32]


def aws_variables(base_urls: Mapping[str, str | None]) -> dict[str, str | None]:
    """Return the changes that let a program's AWS SDK call us, if `base_urls` point it here. None removes one.

    botocore sends a Bedrock API key only over HTTPS. Without that key it signs, so it needs credentials of some kind.
    """
    if not base_urls.get(_BEDROCK_URLS[0]):
        return {}
    needs_placeholder = os.environ.get(BEDROCK_KEY) and not _has_aws_credentials()
    placeholder = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "tokenfloor-no-aws-credentials")
    return {BEDROCK_KEY: None, **(placeholder if needs_placeholder else {})}


def _has_aws_credentials() -> bool:
    """Whether the environment or AWS's files name credentials. An EC2 instance's role cannot be seen from here."""
    for variable, default in _AWS_FILES.items():
        with suppress(OSError, RuntimeError):
            if _AWS_CREDENTIAL_SETTING.search(Path(os.environ.get(variable, default)).expanduser().read_bytes()):
                return True
    return any(value and _AWS_CREDENTIAL_VARIABLE.fullmatch(name) for name, value in os.environ.items())
