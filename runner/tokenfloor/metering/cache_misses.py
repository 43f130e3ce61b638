"""Detects a prompt cache that keeps being missed, which providers do not report, and says why."""

import re
from bisect import bisect_left
from collections import OrderedDict, deque
from dataclasses import dataclass

from tokenfloor.core.prompt import Request
from tokenfloor.core.usage import Role, Usage
from tokenfloor.metering.estimates import CACHE_WARM_SECONDS
from tokenfloor.providers.parsing import as_objects, parse, serialise
from tokenfloor.ratelimit.route import Route
from tokenfloor.vendors import least_cached_tokens, vendor_of

CHANGES_BEFORE_NOTICE = 8
MISSES_BEFORE_NOTICE = 8
_REMEMBERED, _COMPARED, _COMPARED_CHARACTERS = 256, 4, 200_000
_EXCERPT = 30
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]?[\d:.]*|\d\d?:\d\d[\d:.]*|\b1\d{9}[\d.]*")


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str


class CacheMissDetector:
    """Watches one role's calls to one model in one run. It reports each kind of finding once."""

    def __init__(self, role: Role) -> None:
        self._role = role
        self._answered_at: OrderedDict[int, float] = OrderedDict()
        self._recent: deque[str] = deque(maxlen=_COMPARED)
        self._changes = 0.0
        self._misses = 0
        self._ever_hit = False
        self._reported: set[str] = set()

    def observe(self, route: Route, request: Request, usage: Usage, sent_at: float, now: float) -> Finding | None:
        self._ever_hit |= usage.cache_read_tokens > 0
        tokens = usage.input_tokens * min(1, len(request.prefix) / max(1, request.size.prompt_bytes))
        if not route.model.cache or request.size.continues or tokens < least_cached_tokens(request.model):
            return None
        name = hash((route.key_name, request.prefix))
        before = self._answered_at.pop(name, None)
        self._answered_at[name] = now if before is None or sent_at - before > CACHE_WARM_SECONDS else before
        if len(self._answered_at) > _REMEMBERED:
            self._answered_at.popitem(last=False)
        if not self._ever_hit and not _should_cache(route):
            return None
        if before is None:
            finding = self._changed(route, request.prefix[:_COMPARED_CHARACTERS], usage.cache_read_tokens < tokens / 2)
        else:
            self._changes = max(0, self._changes - 0.25)
            self._misses += 0 < sent_at - before < CACHE_WARM_SECONDS
            finding = self._never_hit(route, request, tokens)
        if finding:
            self._reported.add(finding.topic)
        return finding

    def _changed(self, route: Route, prefix: str, missed: bool) -> Finding | None:
        topic = f"prefix:{self._role}:{route.model_name}"
        if topic in self._reported or prefix in self._recent:
            return None
        others = list(reversed(self._recent))
        self._recent.append(prefix)
        if not missed:
            return None
        reordered = next((other for other in others if _only_tools_moved(other, prefix)), None)
        other = reordered or next((other for other in others if _alike(other, prefix)), None)
        self._changes += other is not None
        if other is None or (not reordered and self._changes < CHANGES_BEFORE_NOTICE):
            return None
        at = _common_prefix_length(other, prefix)
        start = max(0, at - _EXCERPT)
        first, second = (text[start : at + _EXCERPT] for text in (other, prefix))
        if reordered:
            advice = "The tools are the same, in another order: sort them."
        elif any(found.start() <= at - start < found.end() for found in _TIME.finditer(second)):
            advice = "That is a timestamp: use the suite's clock, or move it into the last message."
        else:
            advice = "Move the part that changes into the messages, after everything that stays the same."
        return Finding(
            topic,
            f"The {self._role}'s prompt prefix on {route.model_name!r} keeps changing, so the cache is missed. "
            f"Two calls first differ at character {at:,}: {first!r} and {second!r}. {advice}",
        )

    def _never_hit(self, route: Route, request: Request, tokens: float) -> Finding | None:
        topic = f"uncached:{self._role}:{route.model_name}"
        if self._ever_hit or self._misses < MISSES_BEFORE_NOTICE or topic in self._reported:
            return None
        advice = "Check that this model caches prompts, and that no proxy drops the cache's fields."
        if not request.asks_for_cache:
            advice = "Its requests have no cache_control or cachePoint, and Claude caches nothing without it."
        return Finding(
            topic,
            f"The {self._role} has repeated a prefix of about {tokens:,.0f} tokens on {route.model_name!r}, "
            f"and the provider has never reported a cache hit. {advice}",
        )


def _should_cache(route: Route) -> bool:
    priced = route.model.price is not None and route.model.price.cache_read is not None
    return priced or vendor_of(route.key).caches_prompts


def _common_prefix_length(one: str, other: str) -> int:
    return bisect_left(range(min(len(one), len(other))), True, key=lambda at: one[: at + 1] != other[: at + 1])


def _alike(one: str, other: str) -> bool:
    """Whether two prompts are meant to be the same: nearly all their words are shared."""
    these, those = set(one.split()), set(other.split())
    if len(these & those) >= 0.9 * max(len(these), len(those)):
        return True
    same = _common_prefix_length(one, other) + _common_prefix_length(one[::-1], other[::-1])
    return same >= 0.9 * max(len(one), len(other))


def _only_tools_moved(one: str, other: str) -> bool:
    (these, _, rest), (those, _, other_rest) = one.partition("\n"), other.partition("\n")
    if len(these) != len(those) or rest != other_rest:
        return False
    tools, other_tools = (sorted(map(serialise, as_objects(parse(line)))) for line in (these, those))
    return bool(tools) and tools == other_tools
