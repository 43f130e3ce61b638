"""Prompt caching, by each provider's rules."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass

AUTOMATIC_STEP_TOKENS = 128
LOOK_BACK_BLOCKS = 20


@dataclass(frozen=True)
class Prefix:
    """The prompt up to the end of one block."""

    digest: bytes
    tokens: int
    marked: bool


@dataclass(frozen=True)
class CacheLookup:
    """The tokens that a request reads from and writes to the cache, and the prefixes to cache after it."""

    read_tokens: int = 0
    write_tokens: int = 0
    to_keep: Sequence[Prefix] = ()


def extend_prefix(before: Prefix, text: str, tokens: int, marked: bool) -> Prefix:
    digest = hashlib.sha256(before.digest + text.encode(errors="replace")).digest()
    return Prefix(digest, before.tokens + tokens, marked)


class PromptCache:
    def __init__(self, minimum_tokens: int, seconds: float) -> None:
        self._minimum_tokens = minimum_tokens
        self._seconds = seconds
        self._expiries: dict[bytes, float] = {}

    def automatic(self, prefixes: Sequence[Prefix]) -> CacheLookup:
        """Look up by OpenAI's rules: every long prefix is cached at no charge, and hits come in steps."""
        long = [prefix for prefix in prefixes if prefix.tokens >= self._minimum_tokens]
        hit = max((prefix.tokens for prefix in long if self._is_cached(prefix)), default=0)
        return CacheLookup(hit - hit % AUTOMATIC_STEP_TOKENS, 0, long)

    def explicit(self, prefixes: Sequence[Prefix]) -> CacheLookup:
        """Look up by Anthropic's rules: only marked prefixes are written, and a read looks back from each marker."""
        marks = [i for i, prefix in enumerate(prefixes) if prefix.marked and prefix.tokens >= self._minimum_tokens]
        if not marks:
            return CacheLookup()
        hits = [p for i in marks for p in prefixes[max(0, i + 1 - LOOK_BACK_BLOCKS) : i + 1] if self._is_cached(p)]
        read = max((prefix.tokens for prefix in hits), default=0)
        return CacheLookup(read, prefixes[marks[-1]].tokens - read, hits + [prefixes[i] for i in marks])

    def keep(self, lookup: CacheLookup) -> None:
        expiry = time.monotonic() + self._seconds
        self._expiries.update((prefix.digest, expiry) for prefix in lookup.to_keep)

    def _is_cached(self, prefix: Prefix) -> bool:
        return self._expiries.get(prefix.digest, 0) > time.monotonic()
