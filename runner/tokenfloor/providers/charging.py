"""What a call takes from each provider's limits."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from tokenfloor.core.limits import Dimension
from tokenfloor.core.usage import Usage
from tokenfloor.providers.endpoints import vendor_of
from tokenfloor.providers.request import Size
from tokenfloor.spec.config import Key


@dataclass(frozen=True)
class Rules:
    # How the one figure for `tokens` combines input with output.
    tokens: Literal["larger_of_input_and_cap", "input_plus_cap", "input_plus_output", "input"]
    estimates_from_text: bool = False  # the limiter takes a quarter of the text's bytes, if that is more than is billed
    cache_reads_are_free: bool = False
    fixed_windows: bool = False
    request_slice: float | None = None  # the part of the window over which requests are checked
    allowance_is_endpoint: bool = False  # every key of an endpoint draws on the same allowance

    def charge(self, size: Size, usage: Usage) -> dict[Dimension, int]:
        """With estimated usage, what to reserve; with reported usage, what to settle at."""
        counted = max(0, usage.input_tokens - (usage.cache_read_tokens if self.cache_reads_are_free else 0))
        admitted = max(counted, -(-size.text_bytes // 4)) if self.estimates_from_text else counted
        match self.tokens:
            case "larger_of_input_and_cap":
                tokens = max(admitted, size.max_tokens or 0)
            case "input_plus_cap":
                tokens = admitted + (size.max_tokens or usage.output_tokens)
            case "input_plus_output":
                tokens = admitted + usage.output_tokens
            case "input":
                tokens = admitted
        return {"requests": 1, "tokens": tokens, "input_tokens": counted, "output_tokens": usage.output_tokens}


_OPENAI = Rules("larger_of_input_and_cap", estimates_from_text=True)
_RULES = {
    "openai": _OPENAI,
    "compatible": _OPENAI,
    "azure": Rules(
        "input_plus_cap", estimates_from_text=True, fixed_windows=True, request_slice=1 / 60, allowance_is_endpoint=True
    ),
    "anthropic": Rules("input_plus_output", cache_reads_are_free=True),
    "groq": Rules("input_plus_cap", cache_reads_are_free=True),
    "gemini": Rules("input"),
}
_GPT_VERSION = re.compile(r"gpt-(\d)(?:\.(\d+))?(?!\d)")
_COUNTS_CACHE_READS = re.compile(r"claude-3[-.]5-haiku|claude-haiku-3[-.]5")


def rules_for(key: Key, model_name: str = "") -> Rules:
    rules = _RULES[vendor_of(key)]
    return replace(rules, cache_reads_are_free=False) if _COUNTS_CACHE_READS.search(model_name) else rules


def least_cached_tokens(model_name: str) -> int:
    """A prefix of this length is cached by every provider that caches this model's prompts at all."""
    if re.search(r"haiku|opus-4-[56]", model_name):
        return 4096
    return 2048 if "opus-4-7" in model_name else 1024


def bills_cache_writes(key: Key, model_name: str) -> bool:
    """Whether storing a prompt costs more than sending it: on Anthropic, and on OpenAI's models from GPT-5.6."""
    vendor, version = vendor_of(key), _GPT_VERSION.match(model_name)
    if version and vendor in ("openai", "azure"):
        return (int(version[1]), int(version[2] or 0)) >= (5, 6)
    return vendor == "anthropic"
