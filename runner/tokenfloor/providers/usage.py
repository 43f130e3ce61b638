"""Token counts as providers report them: what the wire formats share in reading them."""

from tokenfloor.core.record import Json
from tokenfloor.core.usage import Usage
from tokenfloor.providers.parsing import as_object

_MAX_TOKENS = 10**9  # no call is this large, and such a figure would wreck a bucket


class StreamUsage:
    """Follows the data of a stream's events. Counts are running totals, so the newest of each stands."""

    def __init__(self) -> None:
        self.counts: Json = {}

    def feed(self, data: Json) -> None:
        holder = as_object(data.get("message") or data.get("response")) or data
        for name, value in counts_in(holder).items():
            if value is not None:
                self.counts[name] = value


def counts_in(document: Json) -> Json:
    return as_object(document.get("usage") or as_object(document.get("x_groq")).get("usage"))


def count_of(counts: Json, name: str) -> int:
    value = counts.get(name)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return 0
    return int(value) if 0 <= value < _MAX_TOKENS else 0


def openai_usage(document: Json, inward: str, outward: str) -> Usage | None:
    """Usage in OpenAI's layout, whose two APIs have different words for input and output."""
    counts = counts_in(document)
    details = as_object(counts.get(f"{inward}_tokens_details"))
    read = count_of(details, "cached_tokens") or count_of(counts, "prompt_cache_hit_tokens")  # DeepSeek's name
    written = count_of(details, "cache_write_tokens")
    prompt, total = count_of(counts, f"{inward}_tokens"), count_of(counts, "total_tokens")
    if max(read, written) > prompt:  # then this server's prompt count cannot include them
        prompt += read + written
    written = min(written, prompt - read)  # Gemini on OpenRouter counts the same tokens as written and as read
    # Every prompt has tokens. Zeros come from a server that does not count, and unknown is not free.
    if not prompt:
        return None
    # Gemini bills thinking as output, but shows it only in the total.
    output = max(count_of(counts, f"{outward}_tokens"), total - prompt)
    return Usage(input_tokens=prompt, cache_read_tokens=read, cache_write_tokens=written, output_tokens=output)
