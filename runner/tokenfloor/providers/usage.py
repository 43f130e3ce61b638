"""Each API's token counts, turned into one `Usage`."""

from tokenfloor.core.record import Json
from tokenfloor.core.usage import Usage
from tokenfloor.providers.documents import as_object
from tokenfloor.providers.request import Api

_MOST_TOKENS = 10**9  # no call is this large, and such a figure would wreck a bucket


def read_usage(api: Api, document: Json) -> Usage | None:
    """The usage in a reply's body, or None when it reports none."""
    return _from_counts(api, _counts_in(document))


class StreamUsage:
    """Follows the data of a stream's events. Counts are running totals, so the newest of each stands."""

    def __init__(self) -> None:
        self.counts: Json = {}

    def feed(self, data: Json) -> None:
        holder = as_object(data.get("message") or data.get("response")) or data
        if counts := _counts_in(holder):
            self.counts |= {name: value for name, value in counts.items() if value is not None}


def _counts_in(document: Json) -> Json:
    return as_object(document.get("usage") or as_object(document.get("x_groq")).get("usage"))


def count_of(counts: Json, name: str) -> int:
    value = counts.get(name)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return 0
    return int(value) if 0 <= value < _MOST_TOKENS else 0


def _from_counts(api: Api, counts: Json) -> Usage | None:
    usage = _anthropic(counts) if api == "messages" else _openai(api, counts)
    # Every prompt has tokens. Zeros come from a server that does not count, and unknown is not free.
    return usage if usage.input_tokens else None


def _anthropic(counts: Json) -> Usage:
    read, written = count_of(counts, "cache_read_input_tokens"), count_of(counts, "cache_creation_input_tokens")
    return Usage(
        input_tokens=count_of(counts, "input_tokens") + read + written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=count_of(counts, "output_tokens"),
    )


def _openai(api: Api, counts: Json) -> Usage:
    inward, outward = ("input", "output") if api == "responses" else ("prompt", "completion")
    details = as_object(counts.get(f"{inward}_tokens_details"))
    read = count_of(details, "cached_tokens") or count_of(counts, "prompt_cache_hit_tokens")  # DeepSeek's name
    written = count_of(details, "cache_write_tokens")
    prompt, total = count_of(counts, f"{inward}_tokens"), count_of(counts, "total_tokens")
    if api == "embeddings":
        return Usage(input_tokens=prompt or total)
    if read + written > prompt:  # then this server's prompt count cannot include them
        prompt += read + written
    # Gemini bills thinking as output, but shows it only in the total.
    output = max(count_of(counts, f"{outward}_tokens"), total - prompt)
    return Usage(input_tokens=prompt, cache_read_tokens=read, cache_write_tokens=written, output_tokens=output)
