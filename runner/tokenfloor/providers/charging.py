"""What a call takes from each provider's limits."""

import re
from dataclasses import dataclass
from typing import Literal

from tokenfloor.core.limits import Dimension
from tokenfloor.core.usage import Usage
from tokenfloor.providers.request import Size


@dataclass(frozen=True)
class Rules:
    # How the one figure for `tokens` combines input with output.
    tokens: Literal["larger_of_input_and_cap", "input_plus_cap", "input_plus_output", "input"]
    estimates_from_text: bool = False  # the limiter takes a quarter of the text's bytes, if that is more than is billed
    cache_reads_are_free: bool = False
    fixed_windows: bool = False
    request_slice: float | None = None  # the part of the window over which requests are checked
    allowance_is_endpoint: bool = False  # every key of an endpoint draws on the same allowance
    least_output: int = 0  # counted as output even for a shorter reply
    main_dimension: Dimension = "tokens"  # the limit that most often binds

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
                tokens = admitted + max(usage.output_tokens, self.least_output)
            case "input":
                tokens = admitted
        return {"requests": 1, "tokens": tokens, "input_tokens": counted, "output_tokens": usage.output_tokens}


def least_cached_tokens(model_name: str) -> int:
    """A prefix of this length is cached by every provider that caches this model's prompts at all."""
    if re.search(r"haiku|opus-4-[56]", model_name):
        return 4096
    return 2048 if "opus-4-7" in model_name else 1024
