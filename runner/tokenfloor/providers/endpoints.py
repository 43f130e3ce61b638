"""Where a key's requests go, and how they show the secret."""

from urllib.parse import quote, urlencode, urlsplit

from tokenfloor.providers.request import Api
from tokenfloor.spec.config import Key

# Later versions refuse `temperature` on every model.
ANTHROPIC_VERSION = "2023-06-01"
AZURE_INFERENCE_VERSION = "2024-05-01-preview"
AZURE_DATED_VERSION = "2024-10-21"

_PATHS: dict[Api, str] = {
    "chat": "chat/completions",
    "messages": "messages",
    "responses": "responses",
    "embeddings": "embeddings",
}
_HOSTS = {
    "api.openai.com": "openai",
    "api.groq.com": "groq",
    "generativelanguage.googleapis.com": "gemini",
    # Azure's v1 API takes OpenAI's requests as they are, and still meters them its own way.
    **dict.fromkeys(("openai.azure.com", "services.ai.azure.com", "cognitiveservices.azure.com"), "azure"),
}


def vendor_of(key: Key) -> str:
    """Whose rules apply: anthropic, azure, openai, groq, gemini, or compatible for any other server."""
    if key.provider != "openai":
        return key.provider
    host = urlsplit(key.base_url).hostname or ""
    return _HOSTS.get(host) or _HOSTS.get(host.partition(".")[2], "compatible")  # after a region or a resource


def url_of(key: Key, api: Api, model_name: str) -> str:
    base, path = key.base_url.rstrip("/"), _PATHS[api]
    if key.provider == "anthropic":
        return f"{base.removesuffix('/v1')}/v1/{path}"
    version = key.api_version
    if key.provider == "azure":
        base, version = _azure_base(base, version, api, model_name)
    return f"{base}/{path}?{urlencode({'api-version': version})}" if version else f"{base}/{path}"


def _azure_base(base: str, version: str | None, api: Api, deployment: str) -> tuple[str, str | None]:
    if base.endswith("/v1"):
        return base, version if version in ("preview", "v1") else None
    if base.endswith("/models"):
        return base, version or AZURE_INFERENCE_VERSION
    resource, named, _ = base.partition("/openai/deployments/")
    resource = resource.removesuffix("/openai")
    if not named and not version:
        return f"{resource}/openai/v1", None
    version = version or AZURE_DATED_VERSION
    if api == "responses":  # the one dated path that names no deployment
        return f"{resource}/openai", version
    return base if named else f"{resource}/openai/deployments/{quote(deployment, safe='')}", version


def auth_headers(key: Key, secret: str | None) -> dict[str, str]:
    """The headers of every request. A token from `token_command` is a bearer token on each provider."""
    headers = {"content-type": "application/json"}
    if key.provider == "anthropic":
        headers["anthropic-version"] = ANTHROPIC_VERSION
    if not secret:
        return headers
    if key.token_command or key.provider == "openai":
        return headers | {"authorization": f"Bearer {secret}"}
    return headers | {"x-api-key" if key.provider == "anthropic" else "api-key": secret}
