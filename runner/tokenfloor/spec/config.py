"""The models of tokenfloor.yaml (keys, their rate limits, and models), and how it is found and read."""

import io
import os
import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from dotenv import load_dotenv
from platformdirs import user_data_path
from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, model_validator
from pydantic.json_schema import SkipJsonSchema

from tokenfloor.core.errors import InputError
from tokenfloor.core.price import Price
from tokenfloor.core.redaction import secret_in
from tokenfloor.spec.addresses import FromEnv, Variable
from tokenfloor.spec.documents import Fields, Location, SizeBudget, location_of, read_text
from tokenfloor.spec.policy import Grant
from tokenfloor.spec.problems import Problems, suggestion
from tokenfloor.spec.values import Count, FieldError, Name, Names, Spec, Text, check_address
from tokenfloor.spec.yaml_reader import read_yaml
from tokenfloor.vendors import VENDORS, is_hosted, of_provider, vendor_of

CONFIG_NAME = "tokenfloor.yaml"
DEFAULT_URLS = {vendor.provider: vendor.default_url for vendor in VENDORS if vendor.default_url}
_REGIONAL_URLS = {vendor.provider: vendor.regional_url for vendor in VENDORS if vendor.regional_url}
HEADER_VALUE = re.compile(r"[\x20-\x7e]*")

_CLOUD_HOST = re.compile(r"(^|\.)(azure|googleapis)\.com$")
_BEDROCK_HOST = re.compile(r"(?:^|[./])bedrock-runtime(?:-fips)?\.([a-z0-9-]+)\.(?:vpce\.)?(?:amazonaws|api\.aws)")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_SECRET_HEADER = re.compile(
    r"auth|(api|subscription|access|virtual|functions)[-_]?key|token$|secret|passw|cookie", re.I
)
_SECRET_VALUE = re.compile(r"\s*(bearer |basic |sk-)", re.I)
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


def _base_url(url: str) -> str:
    if "?" in url or "#" in url:
        raise ValueError("must have no query; use `env` for a secret, and `api_version` for Azure's version")
    parts = check_address(url, "https://host/v1 or http://127.0.0.1:8080/v1", "name a variable with `env`")
    host = parts.hostname or ""
    if parts.scheme == "http" and (is_hosted(host) or _CLOUD_HOST.search(host) or _BEDROCK_HOST.search(host)):
        raise ValueError("must start with https://, or the secret would cross the internet unencrypted")
    if ending := re.search(r"/(chat/completions|v1/messages|models/[^/]+:\w+|model/[^/]+/converse)/?$", url):
        raise ValueError(f"must stop before {ending[0]}, which is added to each call")
    return url.rstrip("/")


def check_redis_url(url: str) -> str:
    if not url.startswith(("redis://", "rediss://", "unix://")):
        raise ValueError("must start with redis://, rediss:// or unix://")
    if re.match(r"rediss?://[^/?#]*[/?#][^=]*@", url):  # its start would pass for the host, and be shown in errors
        raise ValueError("has a password with /, ? or # in it; write those as %2F, %3F and %23")
    try:
        _ = urlsplit(url).port
    except ValueError:
        raise ValueError("has a host or a port that cannot be read") from None
    return url


class Limits(Spec):
    """Rate limits. Those that are left out are learned from the provider."""

    tokens_per_minute: Count | None = None
    input_tokens_per_minute: Count | None = None
    output_tokens_per_minute: Count | None = None
    requests_per_minute: Count | None = None
    tokens_per_day: Count | None = None
    requests_per_day: Count | None = None
    max_in_flight: Count | None = None
    burst_seconds: Annotated[float, Field(gt=0, le=86_400)] = 60
    """How many seconds' worth of a limit the provider lets you use at once."""
    request_burst_seconds: Annotated[float, Field(gt=0, le=86_400)] | None = None
    """The same for requests alone. It is 1 where a limit for each minute is enforced by the second."""
    window: Literal["bucket", "fixed", "sliding"] | None = None
    """How the rate limit refills: continuously, when each minute ends, or a minute after each call."""


LIMIT_SHAPE_FIELDS = {"burst_seconds", "request_burst_seconds", "window"}  # how limits are enforced, and not how high


def _header_value(value: Any) -> Any:
    return value if isinstance(value, str) else FromEnv.model_validate(value)


def _no_secret_headers(headers: dict[str, str | FromEnv]) -> dict[str, str | FromEnv]:
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError("has a name that no header can have")
        if isinstance(value, str) and (_SECRET_HEADER.search(name) or _SECRET_VALUE.match(value)):
            raise FieldError(name, "would put a secret in the file; write {env: VARIABLE}")
        if isinstance(value, str) and not HEADER_VALUE.fullmatch(value):
            raise FieldError(name, "must be one line of ASCII")
    return headers


Headers = Annotated[
    dict[str, Annotated[str | FromEnv, BeforeValidator(_header_value)]], AfterValidator(_no_secret_headers)
]


class Key(Spec):
    """An API key: its provider, where its secret is kept, and its rate limits."""

    provider: Literal["openai", "anthropic", "azure", "gemini", "bedrock"]
    """Use openai for any OpenAI-compatible server too."""
    base_url: Annotated[str, AfterValidator(_base_url)] = ""
    """The API's address. By default, the provider's own."""
    region: Annotated[str, Field(pattern=r"^[a-z]+(-[a-z0-9]+)+$")] | None = None
    """Bedrock's AWS region, such as us-east-1."""
    env: Variable | None = None
    """The variable that contains the secret. A Bedrock key without one uses your AWS credentials."""
    token_command: Annotated[list[Text], Field(min_length=1)] | None = None
    """In place of env: a command, as a list of words, that prints a token."""
    headers: Headers = Field(default={})
    api_version: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]+$")] | None = None
    """Selects Azure's dated URL form."""
    limits: Limits = Limits()
    hold_to: Limits | None = None
    """Limits that tokenfloor keeps this key below, even if the provider allows more."""
    shares: Name | None = None
    """The name of another key whose rate limits this key shares."""
    headroom: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """The fraction of the rate limit to leave unused once other traffic is seen on the key."""
    monthly_cap_usd: Annotated[Decimal, Field(gt=0, le=1_000_000)] | None = None
    """The most that all runs on this Redis may spend on this key in a calendar month (UTC)."""
    timeout_seconds: Annotated[float, Field(gt=0, le=86_400)] = 600

    _places: dict[str, str] = PrivateAttr(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _default_url(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or "base_url" in fields:
            return fields
        provider, region = str(fields.get("provider")), fields.get("region")
        if provider in _REGIONAL_URLS and isinstance(region, str) and re.fullmatch(r"[a-z0-9-]+", region):
            return fields | {"base_url": _REGIONAL_URLS[provider].format(region)}
        return fields | {"base_url": DEFAULT_URLS[provider]} if provider in DEFAULT_URLS else fields

    @property
    def aws_region(self) -> str | None:
        return found[1] if (found := _BEDROCK_HOST.search(self.base_url)) else self.region

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.provider not in _REGIONAL_URLS:
            if self.region:
                raise FieldError("region", "is only for `provider: bedrock`; for Vertex AI, it goes in `base_url`")
        elif not self.aws_region and not (self.base_url and (self.env or self.token_command)):
            raise ValueError("needs a `region`, such as us-east-1")
        elif self.region not in (None, self.aws_region):
            raise FieldError("region", f"does not match the region in `base_url`, which is {self.aws_region}")
        if not self.base_url:
            raise ValueError("needs a `base_url`, such as https://RESOURCE.openai.azure.com/openai/v1")
        if re.search(r"/(openai|openapi)(/v1)?$", self.base_url) and vendor_of(self).url_form in (
            "adds_v1beta",
            "root",
        ):
            raise FieldError("base_url", "is an OpenAI-compatible address; use it with `provider: openai`")
        if self.env and self.token_command:
            raise FieldError("token_command", "cannot go with `env`; keep one")
        if not (self.env or self.token_command) and self.base_url in DEFAULT_URLS.values():
            raise ValueError("needs `env`, the variable that contains its secret (or a `base_url`, for a local server)")
        if self.api_version and vendor_of(self).url_form != "deployments":
            raise FieldError("api_version", "is only for `provider: azure`")
        if self.shares and self.limits != Limits():
            raise FieldError("limits", "cannot go with `shares`; set the limits on the other key, or use `hold_to`")
        return self


Usd = Annotated[Decimal, Field(ge=0, max_digits=30)]


class StatedPrice(Spec):
    """USD for a million tokens. A cache price that is left out is the input price."""

    input: Usd
    output: Usd
    cache_read: Usd | None = None
    cache_write: Usd | None = None


def _strict_price(price: Any) -> Any:
    return price if isinstance(price, Price) else dict(StatedPrice.model_validate(price))


class Model(Spec):
    """A model that suites can name, and the keys that it is called with."""

    key: Annotated[Names, Field(min_length=1)]
    """A key's name, or a list of them to spread the calls over."""
    name: Name
    """The provider's name for the model; on Azure, the deployment."""
    price: Annotated[Price, BeforeValidator(_strict_price, json_schema_input_type=StatedPrice)] | None = None
    limits: Limits | None = None
    """Rate limits that apply to this model alone."""
    api: Literal["chat", "responses"] | None = None
    """For the built-in roles: Chat Completions or Responses. By default, chosen from the host and its replies."""
    flex: bool = False
    """The built-in roles ask for the flex tier, which is cheaper and slower. `price` stays that of the usual tier."""
    flex_fallback_seconds: Annotated[float, Field(ge=0, le=900)] | None = None
    """A call that has found no flex capacity for this long goes to the usual tier, at its price."""
    cache: bool = True
    max_output_tokens: Count = 128_000
    """The longest reply that it can write. A spend cap reserves this for a call that sets no limit."""

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(self.key))

    @property
    def stated_max_output(self) -> int:
        """`max_output_tokens` if the config gives it, or else 0."""
        return self.max_output_tokens if "max_output_tokens" in self.model_fields_set else 0

    @model_validator(mode="after")
    def _falls_back_from_flex(self) -> Self:
        if self.flex_fallback_seconds is not None and not self.flex:
            raise FieldError("flex_fallback_seconds", "would do nothing without `flex: true`")
        return self


class GatewayAddress(Spec):
    """Where each worker listens for your agent's model calls."""

    host: Name = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65_535)] = 0
    """0 picks any free port. With a fixed port, a machine can run only one worker."""
    url: Annotated[str, AfterValidator(_base_url)] | None = None
    """The address that agents must use, if it differs from the host and port."""


class Config(Spec):
    redis_url: Annotated[str, AfterValidator(check_redis_url)] | None = Field(default=None, repr=False)
    """The Redis to use. By default, a private one is started. TOKENFLOOR_REDIS_URL overrides it."""
    lease_seconds: Annotated[float, Field(ge=1, le=3_600)] = 15
    """After a worker has been silent this long, its conversations and calls go to another worker."""
    ask_above_usd: Annotated[Decimal, Field(ge=0, le=1_000_000_000)] = Decimal(100)
    """Ask before a run that is planned to cost more. With no spend cap, a run stops above this and 3 times its plan."""
    gateway: GatewayAddress = GatewayAddress()
    allow: list[Grant] = Field(default=[])
    """The code, addresses and cassettes that a suite may use on standing workers. By default, none."""
    keys: dict[Name, Key]
    models: dict[Name, Model]
    path: SkipJsonSchema[Path] = Field(default=Path(CONFIG_NAME), exclude=True)


def require_model(config: Config, name: str) -> None:
    if name not in config.models:
        raise InputError(f"{config.path} has no model {name!r}{suggestion(name, config.models)}")


def find_config(folder: Path) -> Path:
    """Find the nearest config, in `folder` or above it within the same Git repository.

    A config says where secrets are sent, so one that is further up is not trusted.
    """
    upward = [folder, *folder.parents]
    root = next((n for n, above in enumerate(upward) if (above / ".git").exists()), 0)
    for above in upward[: root + 1]:
        if (above / CONFIG_NAME).exists():
            return above / CONFIG_NAME
    raise InputError(
        f"no {CONFIG_NAME} in {folder} or above it in the repository; run `tokenfloor init`, or pass --config"
    )


def is_switched_on(variable: str) -> bool:
    """Whether one of tokenfloor's on-or-off variables is on. They lift guards, so only a clear yes counts."""
    return os.environ.get(variable, "").strip().lower() in ("1", "true", "yes")


def in_ci() -> bool:
    """Whether this is a CI job. Some services set CI to their own name."""
    return os.environ.get("CI", "").lower() not in ("", "0", "false")


def load_config(path: Path | None = None) -> Config:
    """Read the config at `path`, or else the nearest one, and load the .env beside it."""
    path = path or find_config(Path.cwd())
    problems, top = Problems(), Location(str(path), 1)
    fields = read_yaml(read_text(path), top, problems, SizeBudget())
    if not isinstance(fields, Fields):
        raise InputError(f"{top}: a config is a mapping with `keys` and `models`; `tokenfloor init` writes one")
    if "path" in fields:
        problems.add(fields.places["path"], "path is not a known key")
    config = problems.validate(Config, fields)
    if config and secret_in(config.redis_url or ""):
        problems.add(fields.places["redis_url"], "redis_url has a password; put the address in TOKENFLOOR_REDIS_URL")
    _check_references(fields, problems)
    problems.raise_any()
    assert config is not None
    for name, written in zip(config.keys, fields["keys"].values(), strict=False):
        key = config.keys[name]
        key._places["env"] = str(location_of(written, "env"))
        key._places |= {f"headers.{header}": str(location_of(written, "headers", header)) for header in key.headers}
    _load_env(path.parent / ".env")
    return config.model_copy(update={"path": path.absolute(), "redis_url": redis_override() or config.redis_url})


def _load_env(path: Path) -> None:
    if path.is_file():
        unset = [name for name in _CERTIFICATE_VARIABLES if name not in os.environ]
        try:
            load_dotenv(stream=io.StringIO(read_text(path)), override=False)
        except ValueError:
            raise InputError(f"{path}: has something that cannot go in a variable; save it as UTF-8") from None
        for name in filter(os.environ.get, unset):  # commands and their children run in other folders
            os.environ[name] = str(path.absolute().parent / Path(os.environ[name]).expanduser())


def redis_override() -> str | None:
    """Return TOKENFLOOR_REDIS_URL, if it is set."""
    url = os.environ.get("TOKENFLOOR_REDIS_URL", "").strip()
    try:
        return check_redis_url(url) if url else None
    except ValueError as error:
        raise InputError(f"TOKENFLOOR_REDIS_URL {error}") from None


def _section(fields: Fields, name: str) -> dict[str, Fields]:
    section = fields.get(name)
    return {k: v for k, v in section.items() if isinstance(v, Fields)} if isinstance(section, Fields) else {}


def _check_references(fields: Fields, problems: Problems) -> None:
    """Check the names that refer to keys. It reads the raw fields, so these errors show along with all others."""
    keys = _section(fields, "keys")
    for name, key in keys.items():
        if isinstance(other := key.get("shares"), str):
            place = key.places["shares"]
            if other == name:
                problems.add(place, f"keys.{name}.shares names the key itself")
            elif other not in keys:
                problems.add(place, f"there is no key {other!r} to share{suggestion(other, keys.keys() - {name})}")
            elif keys[other].get("shares"):
                problems.add(
                    place,
                    f"key {other!r} itself shares the rate limit of another key; name the key that owns the rate limit",
                )
    for name, model in _section(fields, "models").items():
        stated = model.get("key")
        named = [key for key in (stated if isinstance(stated, list) else [stated]) if isinstance(key, str)]
        for key_name in named:
            if key_name not in keys:
                problems.add(model.places["key"], f"models.{name}.key is not under `keys`{suggestion(key_name, keys)}")
        vendors = [vendor for key in named if key in keys for vendor in of_provider(keys[key].get("provider"))]
        if vendors and not set.intersection(*(set(vendor.apis) for vendor in vendors)):
            odd = next(vendor.provider for vendor in vendors if "chat" not in vendor.apis)
            problems.add(
                model.places["key"], f"models.{name}.key mixes {odd} with another wire format; make two models"
            )
        elif model.get("api") in ("chat", "responses") and any(model["api"] not in vendor.apis for vendor in vendors):
            problems.add(model.places["api"], f"models.{name}.api is not supported by its key's provider; remove it")


def home() -> Path:
    """Return the folder where tokenfloor keeps runs and its private Redis."""
    chosen = os.environ.get("TOKENFLOOR_HOME")
    return Path(chosen).expanduser().absolute() if chosen else user_data_path("tokenfloor")
