"""Conversations against a modelled provider, through the real rate limiter and its Lua, with no HTTP in between."""

import asyncio
import math
import random
import time
from collections import deque
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from unittest.mock import patch
from uuid import uuid4

from tests.support.bucket import client, config_with
from tokenfloor.core.prompt import Size
from tokenfloor.core.usage import Usage
from tokenfloor.providers.headers import read_limits
from tokenfloor.ratelimit import limiter, scripts
from tokenfloor.ratelimit.status import allowances_of
from tokenfloor.ratelimit.ticket import Settlement, Ticket
from tokenfloor.ratelimit.wait_queue import WaitQueue

MINUTE = 60
OTHERS_EVERY_SECONDS = 3


@dataclass(frozen=True)
class Traits:
    """How a provider enforces its limits, and what it shows of them."""

    shape: str = "bucket"  # or fixed, or sliding
    rule: str = "max"  # or sum, usage, late or bytes
    headers: str = "full"  # or no reset, or none
    header_age: float = 0
    header_noise: float = 0  # half the headers are too high by this share of the limit
    tokens: int = 100_000
    requests: int = 5_000
    by_the_second: bool = False
    at_once: int | None = None
    explains: bool = True  # a 429's text names its limit
    others: float = 0  # the share of the tokens that other traffic takes


class Limit:
    """One limit. Its state is the list of what was taken, so that it shares no arithmetic with the limiter."""

    def __init__(self, shape, size, period=MINUTE, edge=0.0):
        self.shape, self.size, self._period, self._edge = shape, size, period, edge
        self._taken, self._full_at = deque(), -math.inf

    def take(self, amount, now):
        self._full_at = max(self._full_at, now) + amount * self._period / self.size
        ends = now + self._period - ((now - self._edge) % self._period if self.shape == "fixed" else 0)
        self._taken.append((ends, amount))

    def left(self, now):
        if self.shape == "bucket":
            return self.size * (1 - max(0, self._full_at - now) / self._period)
        while self._taken and self._taken[0][0] <= now:
            self._taken.popleft()
        return self.size - sum(amount for _, amount in self._taken)

    def seconds_until(self, amount, now):
        short = amount - self.left(now)
        if short <= 1e-6 or self.shape == "bucket":
            return max(0, short - 1e-6) * self._period / self.size
        return next(ends for ends, taken in self._taken if (short := short - taken) <= 1e-6) - now


class Provider:
    def __init__(self, traits, chance):
        self.traits, self._chance, edge = traits, chance, chance.uniform(0, MINUTE)
        self._limits = {name: Limit(traits.shape, getattr(traits, name), edge=edge) for name in ("tokens", "requests")}
        self._second = Limit("bucket", traits.requests / MINUTE, 1) if traits.by_the_second else None
        self._history, self._in_flight, self._others_at = deque(), 0, time.monotonic() - MINUTE
        self.charged = self.answered = self.refused = self.busy_seconds = self.others_calls = self.others_refused = 0

    def _serve_others(self, now):
        size, limit = self.traits.others * self.traits.tokens * OTHERS_EVERY_SECONDS / MINUTE, self._limits["tokens"]
        while size and self._others_at + OTHERS_EVERY_SECONDS <= now:
            self._others_at += OTHERS_EVERY_SECONDS
            fits = limit.left(self._others_at) >= size
            self.others_calls, self.others_refused = self.others_calls + 1, self.others_refused + (not fits)
            limit.take(size * fits, self._others_at)

    def _headers(self, now):
        traits, headers = self.traits, {}
        levels = {name: (each.left(now), each.seconds_until(each.size, now)) for name, each in self._limits.items()}
        self._history.append((now, levels))
        while len(self._history) > 1 and self._history[1][0] <= now - traits.header_age:
            self._history.popleft()
        for name, (left, reset) in self._history[0][1].items():
            size = self._limits[name].size
            left = min(size, left + traits.header_noise * size * (self._chance.random() < 0.5))
            headers[f"x-ratelimit-limit-{name}"] = str(size)
            headers[f"x-ratelimit-remaining-{name}"] = str(max(0, int(left)))
            if traits.headers == "full":
                headers[f"x-ratelimit-reset-{name}"] = f"{reset:.3f}s"
        return {} if traits.headers == "none" else headers

    async def call(self, size, usage):
        """Returns the headers, and for a 429 the limit that it names, its text and its retry-after."""
        await asyncio.sleep(self._chance.uniform(0.01, 0.06))
        traits, now = self.traits, time.monotonic()
        self._serve_others(now)
        if self._in_flight == traits.at_once:
            return await self._refuse(now, None, "Too many concurrent requests.", None)
        read, written = usage.input_tokens, usage.output_tokens
        tokens = {
            "max": max(read, size.max_tokens),
            "sum": read + size.max_tokens,
            "usage": read + written,
            "late": read,
            "bytes": size.prompt_bytes // 4,
        }[traits.rule]
        needs = [("tokens", self._limits["tokens"], tokens), ("requests", self._limits["requests"], 1)]
        needs += [("requests", self._second, 1)] if self._second else []
        wait, name = max((limit.seconds_until(amount, now), name) for name, limit, amount in needs)
        if wait:
            told = None if traits.headers == "none" else math.ceil(wait * 1000) / 1000
            return await self._refuse(now, name, f"Requested {tokens}.", told)
        for _, limit, amount in needs:
            limit.take(amount, now)
        headers, seconds = self._headers(now), 0.4 + written / 150
        self._in_flight += 1
        await asyncio.sleep(seconds)
        self._in_flight -= 1
        if traits.rule == "late":
            self._serve_others(time.monotonic())
            self._limits["tokens"].take(written, time.monotonic())
        self.charged += tokens + written * (traits.rule == "late")
        self.answered, self.busy_seconds = self.answered + 1, self.busy_seconds + seconds
        return headers, None

    async def _refuse(self, now, name, text, wait):
        self.refused += 1
        headers = self._headers(now)
        await asyncio.sleep(0.02)
        return headers, (name, text, wait) if self.traits.explains else (None, "", wait)

    @property
    def floor_seconds(self):
        return MINUTE * max(self.charged / self.traits.tokens, self.answered / self.traits.requests)

    @property
    def bound_seconds(self):
        """The least time that the limits allow for the calls that were answered."""
        traits = self.traits
        return max(
            MINUTE * (self.charged / traits.tokens - 1) / (1 - traits.others),
            MINUTE * self.answered / traits.requests - (1 if traits.by_the_second else MINUTE),
            self.busy_seconds / (traits.at_once or math.inf),
        )


@dataclass(frozen=True)
class Result:
    provider: Provider
    seconds: float
    allowances: list

    @property
    def over_bound(self):
        return self.seconds / self.provider.bound_seconds

    @property
    def floor_told_over_true(self):
        return self.allowances[0].floor_seconds / self.provider.floor_seconds


@contextmanager
def in_a_fixed_order():
    """Makes a run repeat exactly. Redis gets one script at a time, and a wake-up waits until all have ended."""
    turn, call, wake = asyncio.Lock(), scripts._call, WaitQueue.wake

    async def in_turn(*args, **arguments):
        async with turn:
            return await call(*args, **arguments)

    def wake_later(queue, account):
        asyncio.get_running_loop().call_later(0.001 + 1e-5 * queues.index(queue), wake, queue, account)

    def numbered(*args):
        queues.append(WaitQueue(*args))
        return queues[-1]

    queues = []
    with (
        patch.object(scripts, "_call", in_turn),
        patch.object(WaitQueue, "wake", wake_later),
        patch.object(limiter, "WaitQueue", numbered),
    ):
        yield


async def simulate(redis_url, traits, seed=0, calls=400, conversations=16, limits=None, secret="MAIN_KEY"):
    """Makes `calls` calls of mixed sizes, from conversations on two workers. The config states the true figures."""
    chance, left, run_id = random.Random(seed), [calls], uuid4().hex
    provider, arrivals = Provider(traits, chance), count()
    stated = {"tokens_per_minute": traits.tokens, "requests_per_minute": traits.requests} | (limits or {})
    config = config_with(stated, env=secret)

    async def call(worker):
        read, cap = chance.choice([(chance.randint(300, 1_500), 512), (chance.randint(1_500, 4_500), 1_024)])
        usage = Usage(input_tokens=read, output_tokens=chance.randint(100, 450))
        likely = Usage(input_tokens=round(read * chance.uniform(0.99, 1.05)), output_tokens=300)
        prompt_bytes = read * (3 if traits.rule == "bytes" else 4)
        size = Size(prompt_bytes=prompt_bytes, text_bytes=prompt_bytes - 300, max_tokens=cap)
        route, refusal = worker.routes["a"], True
        while refusal:
            amounts = route.rules.corrected(worker.bucket.charging_rules.get(route)).charge(size, likely)
            ticket = Ticket(uuid4().hex, worker.claim, route, amounts, amounts, "{}", arrived=next(arrivals))
            async with worker.bucket.reserve(ticket) as lease:
                sent_at = time.monotonic()
                headers, refusal = await provider.call(size, usage)
                named, text, wait = refusal or (None, "", None)
                settlement = Settlement(
                    "refused" if refusal else "answered",
                    dict.fromkeys(amounts, 0) | {"requests": 1} if refusal else route.rules.charge(size, usage),
                    read_limits(route.key, headers, MINUTE),
                    sent_at=sent_at,
                    seconds=time.monotonic() - sent_at,
                    tokens_by_rule=route.rules.tokens_by_rule(size, likely if refusal else usage),
                    retry_after_seconds=wait,
                    refused_for=named,
                    reason=text,
                )
                await worker.bucket.settle(lease, settlement)

    async def converse(worker):
        while left[0]:
            left[0] -= 1
            await call(worker)

    async with AsyncExitStack() as stack:
        stack.enter_context(in_a_fixed_order())
        workers = [await stack.enter_async_context(client(redis_url, config, run_id)) for _ in range(2)]
        started = time.monotonic()
        await asyncio.gather(*(converse(workers[number % 2]) for number in range(conversations)))
        return Result(provider, time.monotonic() - started, await allowances_of(workers[0].claim.run))
