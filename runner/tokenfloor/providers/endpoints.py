"""Where a key's requests go, and how they show the secret."""

from collections.abc import Mapping
from urllib.parse import quote, urlencode

from tokenfloor.core.request import Api
from tokenfloor.providers.formats import format_of
from tokenfloor.spec.config import Key
from tokenfloor.vendors import vendor_of

AZURE_INFERENCE_VERSION = "2024-05-01-preview"
AZURE_DATED_VERSION = "2024-10-21"


def url_of(key: Key, api: Api, model_name: str) -> str:
    return _url(key, api, model_name, format_of(api).path, {})


def side_url_of(key: Key, path: str, query: Mapping[str, str]) -> str:
    """Of a path that belongs to no deployment, as that of Responses does not."""
    return _url(key, "responses", "", path, query)


def _url(key: Key, api: Api, model_name: str, path: str, query: Mapping[str, str]) -> str:
    base, version = key.base_url.rstrip("/"), None
    match vendor_of(key).url_form:
        case "adds_v1":
            base = f"{base.removesuffix('/v1')}/v1"
        case "deployments":
            base, version = _azure_base(base, key.api_version, api, model_name)
    query = {**query, "api-version": version} if version else query
    return f"{base}/{path}?{urlencode(query)}" if query else f"{base}/{path}"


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
    if not format_of(api).under_deployment:
        return f"{resource}/openai", version
    return base if named else f"{resource}/openai/deployments/{quote(deployment, safe='')}", version


def auth_headers(key: Key, secret: str | None) -> dict[str, str]:
    """The headers of every request. A token from `token_command` is a bearer token on each provider."""
    vendor = vendor_of(key)
    headers = {"content-type": "application/json", **dict(vendor.fixed_headers)}
    if not secret:
        return headers
    if key.token_command or vendor.secret_header is None:
        return headers | {"authorization": f"Bearer {secret}"}
    return headers | {vendor.secret_header: secret}
