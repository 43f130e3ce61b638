"""What each vendor (model provider) does, as one record each. No other module tells vendors apart by name.

To add a vendor: write a `Vendor` with its hosts and whatever differs from the defaults, as GROQ does, and put it in
VENDORS before COMPATIBLE. One with an API of its own also needs a wire format (providers/formats/__init__.py), and its
name among the values of `provider` in spec/config.py and spec/profile.py.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache
from typing import Literal, Protocol
from urllib.parse import urlsplit

from tokenfloor.core.limits import Dimension
from tokenfloor.core.prompt import Api, Size
from tokenfloor.core.tokens import estimate_tokens
from tokenfloor.core.usage import Usage

# The rules that a provider may turn out to charge `tokens` by, whatever its record says. Each is worded to follow
# "charges", and is a function of the call's billed input, billed output and size.
CHARGING_RULES: dict[str, tuple[str, Callable[[int, int, Size], int]]] = {
    "input": ("only input", lambda read, written, size: read),
    "usage": ("input and output", lambda read, written, size: read + written),
    "max": ("the larger of input and `max_tokens`", lambda read, written, size: max(read, size.max_tokens or 0)),
    "sum": ("input and all of `max_tokens`", lambda read, written, size: read + (size.max_tokens or written)),
    "bytes": ("a quarter of the prompt's bytes", lambda read, written, size: _by_bytes(size.prompt_bytes, read)),
    "text_max": (
        "the larger of a quarter of the text's bytes and `max_tokens`",
        lambda read, written, size: max(_by_bytes(size.text_bytes, read), size.max_tokens or 0),
    ),
    "text_sum": (
        "a quarter of the text's bytes and all of `max_tokens`",
        lambda read, written, size: _by_bytes(size.text_bytes, read) + (size.max_tokens or written),
    ),
}


def _by_bytes(count: int, billed: int) -> int:
    """A quarter of the bytes. A turn that an agent only reports has no size, so its billed input stands in."""
    return estimate_tokens(count) or billed


@dataclass(frozen=True)
class Rules:
    """How a vendor charges a call against its rate limits."""

    # How the one figure for `tokens` combines input with output.
    tokens: Literal["larger_of_input_and_cap", "input_plus_cap", "input_plus_output", "input"]
    output_weight: int = 1  # what one output token counts as, with "input_plus_output"
    holds_cap: bool = False  # all input and the output cap are held while a call is in flight
    estimates_from_text: bool = False  # the limiter takes a quarter of the text's bytes, if that is more than is billed
    cache_reads_are_free: bool = False
    fixed_windows: bool = False
    request_slice: float | None = None  # the part of the window over which requests are checked
    allowance_is_endpoint: bool = False  # every key of an endpoint draws on the same allowance
    least_output: int = 0  # counted as output even for a shorter reply
    main_dimension: Dimension = "tokens"  # the limit that most often binds
    found: str | None = None  # one of CHARGING_RULES, which replaces `tokens`

    def charge(self, size: Size, usage: Usage) -> dict[Dimension, int]:
        """Return what a call counts as once it has ended."""
        counted = self._counted_input(usage)
        admitted = max(counted, estimate_tokens(size.text_bytes)) if self.estimates_from_text else counted
        match self.tokens:
            case "larger_of_input_and_cap":
                tokens = max(admitted, size.max_tokens or 0)
            case "input_plus_cap":
                tokens = admitted + (size.max_tokens or usage.output_tokens)
            case "input_plus_output":
                tokens = admitted + self.output_weight * max(usage.output_tokens, self.least_output)
            case "input":
                tokens = admitted
        if self.found:
            tokens = CHARGING_RULES[self.found][1](counted, usage.output_tokens, size)
        return {"requests": 1, "tokens": tokens, "input_tokens": counted, "output_tokens": usage.output_tokens}

    def reserve(self, size: Size, likely: Usage, default_cap: int = 0) -> dict[Dimension, int]:
        """Return what a call takes while it is in flight. `default_cap` applies where its request states none."""
        amounts = self.charge(size, likely)
        if self.holds_cap:
            amounts["tokens"] = max(amounts["tokens"], likely.input_tokens + (size.max_tokens or default_cap))
        return amounts

    def tokens_by_rule(self, size: Size, usage: Usage) -> dict[str, int]:
        """Return a call's charge in `tokens` under each of CHARGING_RULES, and as "stated" under this one."""
        counted = self._counted_input(usage)
        others = {name: rule(counted, usage.output_tokens, size) for name, (_, rule) in CHARGING_RULES.items()}
        return others | {"stated": self.charge(size, usage)["tokens"]}

    def corrected(self, found: str | None) -> Rules:
        """Return these rules with the one for `tokens` that the provider's headers have shown, if any."""
        return replace(self, found=found) if found in CHARGING_RULES else self

    def _counted_input(self, usage: Usage) -> int:
        return max(0, usage.input_tokens - (usage.cache_read_tokens if self.cache_reads_are_free else 0))


def least_cached_tokens(model_name: str) -> int:
    """Return the prefix length that every provider caches, if it caches this model's prompts at all."""
    if re.search(r"haiku|opus-4-[56]", model_name):
        return 4096
    return 2048 if "opus-4-7" in model_name else 1024


UrlForm = Literal["as_given", "adds_v1", "adds_v1beta", "root", "deployments"]
HeaderDialect = Literal["per_meter", "per_meter_with_windows", "prefixed", "per_period"]

_CAP_OR_INPUT = Rules("larger_of_input_and_cap", estimates_from_text=True)
_HALF = Decimal("0.5")
_GPT_VERSION = re.compile(r"gpt-(\d)(?:\.(\d+))?(?!\d)")
_CLAUDE_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d)(?:-(\d)(?!\d))?")
_COUNTS_CACHE_READS = re.compile(r"claude-3[-.]5-haiku|claude-haiku-3[-.]5")


class Endpoint(Protocol):
    """The fields of a config's key that show whose it is."""

    @property
    def provider(self) -> str: ...
    @property
    def base_url(self) -> str: ...
    @property
    def api_version(self) -> str | None: ...


@dataclass(frozen=True, kw_only=True)
class Vendor:
    """One vendor's behaviour. The defaults are those of a server that we know nothing about."""

    name: str

    # Which keys are this vendor's.
    provider: str = "openai"  # the key's `provider`
    hosts: tuple[str, ...] = ()  # with their subdomains; none means any host
    when: Callable[[Endpoint], bool] = lambda key: True
    default_url: str | None = None  # of a key with this `provider` and no `base_url`
    regional_url: str | None = None  # the same, of a key with a `region`, which goes in its braces

    # Requests.
    apis: tuple[Api, ...] = ("chat", "responses", "compact", "embeddings")
    default_api: Api = "chat"
    url_form: UrlForm = "as_given"
    secret_header: str | None = None  # None for a bearer token
    aws_service: str | None = None  # a key with no secret signs its requests for this, with AWS credentials
    fixed_headers: tuple[tuple[str, str], ...] = ()
    # On Chat Completions. Ollama ignores the newer name silently, while a server that needs it says so.
    cap_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    longest_tool_name: int | None = None
    refuses_empty_messages: bool = False  # an assistant's, in the history
    sdk_key_variables: tuple[str, ...] = ()  # users' code gets the gateway's key in these, if the config has the vendor

    # Limits. The default rule is cautious: it counts the output cap, and cached input too.
    rules: Rules = _CAP_OR_INPUT
    responses_rules: Rules | None = None  # where the Responses API is charged differently
    output_weight: Callable[[str], int] = lambda model_name: 1
    header_dialect: HeaderDialect | None = None  # None where the reply must show it
    request_headers_are_daily: bool = False
    keeps_buckets: bool = False  # so a reset header is the time to refill, and never the end of a window
    capacity_phrases: tuple[str, ...] = ()  # in a 429 that is about the vendor's load, not our allowance

    # Prices and prompt caching.
    flex_factor: Decimal | None = None  # on the listed price, for a reply from the flex tier
    caches_prompts: bool = False  # on all its current models, so that no hit at all is worth a notice
    passes_cache_control: bool = False  # from Chat Completions on to Claude, which caches nothing without it
    cache_writes_billed: Callable[[str], bool] = lambda model_name: False


def _from_gpt_5_6(model_name: str) -> bool:
    version = _GPT_VERSION.match(model_name)
    return version is not None and (int(version[1]), int(version[2] or 0)) >= (5, 6)


def _claude_version(model_name: str) -> tuple[int, int] | None:
    found = _CLAUDE_VERSION.search(model_name)
    return (int(found[1]), int(found[2] or 0)) if found else None


def _burndown_rate(model_name: str) -> int:
    """How many tokens of Bedrock's quota one output token takes. A newer model is taken to be like the newest known."""
    if version := _claude_version(model_name):
        return 5 if version < (4, 8) else 15 if version < (5, 0) else 10
    return 10 if _from_gpt_5_6(model_name.rpartition("openai.")[2]) else 1


COMPATIBLE = Vendor(name="an OpenAI-compatible server")
OPENAI = Vendor(
    name="OpenAI",
    hosts=("api.openai.com",),
    default_url="https://api.openai.com/v1",
    default_api="responses",
    cap_field="max_completion_tokens",
    longest_tool_name=64,
    # Recorded calls took their input and 163 to 496 tokens on admission, and any further output at the end.
    responses_rules=Rules("input_plus_output", least_output=500),
    header_dialect="per_meter",
    keeps_buckets=True,
    caches_prompts=True,
    cache_writes_billed=_from_gpt_5_6,
    flex_factor=_HALF,
)
AZURE = Vendor(
    name="Azure",
    provider="azure",
    hosts=("openai.azure.com", "services.ai.azure.com", "cognitiveservices.azure.com"),
    default_api="responses",
    url_form="deployments",
    secret_header="api-key",
    cap_field="max_completion_tokens",
    longest_tool_name=64,
    rules=Rules(
        "input_plus_cap", estimates_from_text=True, fixed_windows=True, request_slice=1 / 60, allowance_is_endpoint=True
    ),
    header_dialect="per_meter_with_windows",
    capacity_phrases=("high demand", "temporarily unable"),
    caches_prompts=True,
    cache_writes_billed=_from_gpt_5_6,
    flex_factor=_HALF,
)
ANTHROPIC = Vendor(
    name="Anthropic",
    provider="anthropic",
    default_url="https://api.anthropic.com",
    apis=("messages",),
    default_api="messages",
    url_form="adds_v1",
    secret_header="x-api-key",
    fixed_headers=(("anthropic-version", "2023-06-01"),),  # later versions refuse `temperature` on every model
    longest_tool_name=128,
    rules=Rules("input_plus_output", cache_reads_are_free=True, main_dimension="input_tokens"),
    caches_prompts=True,
    cache_writes_billed=lambda model_name: True,
)
GROQ = Vendor(
    name="Groq",
    hosts=("api.groq.com",),
    rules=Rules("input_plus_cap", cache_reads_are_free=True),
    header_dialect="per_meter",
    request_headers_are_daily=True,
)
GEMINI = Vendor(name="Gemini", hosts=("generativelanguage.googleapis.com",), rules=Rules("input"), flex_factor=_HALF)
# Gemini's own API, on AI Studio or Vertex AI.
GOOGLE = replace(
    GEMINI,
    provider="gemini",
    hosts=(),
    default_url="https://generativelanguage.googleapis.com",
    apis=("gemini", "gemini_stream", "gemini_array"),
    default_api="gemini",
    url_form="adds_v1beta",
    secret_header="x-goog-api-key",
    sdk_key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
)
BEDROCK = Vendor(
    name="Bedrock",
    provider="bedrock",
    regional_url="https://bedrock-runtime.{}.amazonaws.com",
    apis=("converse", "converse_stream"),
    default_api="converse",
    url_form="root",
    aws_service="bedrock",
    longest_tool_name=64,
    sdk_key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
    rules=Rules("input_plus_output", holds_cap=True, cache_reads_are_free=True),
    output_weight=_burndown_rate,
    capacity_phrases=("model is not ready",),
    # Most other models refuse a cache point.
    cache_writes_billed=lambda model_name: (_claude_version(model_name) or (0, 0)) >= (3, 7),
)
OPENROUTER = Vendor(name="OpenRouter", hosts=("openrouter.ai",), passes_cache_control=True)
MISTRAL = Vendor(
    name="Mistral", hosts=("api.mistral.ai",), refuses_empty_messages=True, rules=Rules("input_plus_output")
)
DEEPSEEK = Vendor(name="DeepSeek", hosts=("api.deepseek.com",), caches_prompts=True)
XAI = Vendor(name="xAI", hosts=("api.x.ai",))


def _is_model_inference(key: Endpoint) -> bool:
    return key.base_url.endswith("/models")


def _is_dated(key: Endpoint) -> bool:
    return not key.base_url.endswith("/v1") and bool(key.api_version or "/openai/deployments/" in key.base_url)


# The first that fits a key is its vendor. Each `provider` ends with one that fits any host.
VENDORS = (
    OPENAI,
    # Azure's v1 API takes OpenAI's requests as they are, and still meters them its own way.
    replace(AZURE, provider="openai", url_form="as_given", secret_header=None),
    GROQ,
    GEMINI,
    OPENROUTER,
    MISTRAL,
    DEEPSEEK,
    XAI,
    COMPATIBLE,
    ANTHROPIC,
    GOOGLE,
    BEDROCK,
    replace(AZURE, hosts=(), when=_is_model_inference, default_api="chat", cap_field="max_tokens"),
    replace(AZURE, when=_is_dated, default_api="chat"),  # most dated versions have no Responses API
    AZURE,
    replace(AZURE, hosts=(), default_api="chat"),  # behind a proxy, which may not pass Responses on
)


def vendor_of(key: Endpoint) -> Vendor:
    return next(vendor for vendor in _vendors_at(key.provider, key.base_url) if vendor.when(key))


@lru_cache(maxsize=256)
def _vendors_at(provider: str, base_url: str) -> tuple[Vendor, ...]:
    host = f".{urlsplit(base_url).hostname}"
    return tuple(
        vendor
        for vendor in of_provider(provider)
        if not vendor.hosts or any(host.endswith(f".{known}") for known in vendor.hosts)
    )


def of_provider(provider: object) -> list[Vendor]:
    """Return the vendors that a key with this `provider` may belong to."""
    return [vendor for vendor in VENDORS if vendor.provider == provider]


def is_hosted(host: str) -> bool:
    """Whether a host is one of a known vendor's own, and so across the internet."""
    known = [name for vendor in VENDORS for name in (*vendor.hosts, urlsplit(vendor.default_url or "").hostname)]
    return any(f".{host}".endswith(f".{name}") for name in known if name)


def rules_for(key: Endpoint, model_name: str = "", api: Api | None = None) -> Rules:
    """How calls to this model are charged against the limits. With no `api`, those on the vendor's default one."""
    vendor = vendor_of(key)
    special = vendor.responses_rules if (api or vendor.default_api) == "responses" else None
    rules = special or vendor.rules
    if (weight := vendor.output_weight(model_name)) != rules.output_weight:
        rules = replace(rules, output_weight=weight)
    return replace(rules, cache_reads_are_free=False) if _COUNTS_CACHE_READS.search(model_name) else rules


def bills_cache_writes(key: Endpoint, model_name: str) -> bool:
    """Whether storing a prompt in the cache costs more than sending it."""
    return vendor_of(key).cache_writes_billed(model_name)
