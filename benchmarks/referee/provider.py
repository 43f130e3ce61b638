#!/usr/bin/env python3
# /// script
# requires-python = ">=3.11"
# dependencies = ["aiohttp"]
# ///
"""A rate-limited model provider on loopback that keeps its own books. See README.md."""

from __future__ import annotations

import argparse
import asyncio
import hashlib
import json
import random
import resource
import time
from collections import Counter, defaultdict
from contextlib import suppress

import model
from aiohttp import web
from meters import METERS, Bucket, Meter, Shown
from model import Json
from wire import Anthropic, OpenAI, Responses, Usage, as_mistral

CACHE_MINIMUM, CACHE_SECONDS = 1024, 300
BACKGROUND_EVERY_SECONDS = 3
SLOW_FACTOR = 40
FIRST_TOKEN_SECONDS, TOKENS_PER_SECOND = 0.35, 143  # an Orbit conversation takes 102 s in series

WIRES = {"completions": OpenAI(), "responses": Responses(), "messages": Anthropic()}


class Account:
    """One allowance, shared by every key that belongs to it, and what was drawn from it."""

    def __init__(self, name: str, opts: argparse.Namespace) -> None:
        self.name, self.opts = name, opts
        now = time.monotonic()
        limits = {"requests": opts.rpm, "tokens": opts.tpm, "input_tokens": opts.itpm, "output_tokens": opts.otpm}
        self.meters: dict[str, Meter] = {
            dimension: METERS[opts.meter](limit * opts.speed, opts.burst_seconds / opts.speed, now)
            for dimension, limit in limits.items()
            if limit
        }
        # A limit on requests that is enforced over a slice of the minute, while the headers speak of all of it.
        sliced = opts.rpm and opts.slice_seconds
        self.slice = Bucket(opts.rpm * opts.speed, opts.slice_seconds / opts.speed, now) if sliced else None
        self.shown = {
            dimension: Shown(meter, opts.header_age / opts.speed, opts.header_noise)
            for dimension, meter in self.meters.items()
        }
        self.busy_seconds = 0.0
        self.cache: dict[bytes, float] = {}
        self.charged: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()
        self.usage: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.answered: set[bytes] = set()
        self.in_flight = 0
        self.first = self.last = self._background_at = now

    def background(self, now: float) -> None:
        """Traffic that the client cannot see, such as production on the same account."""
        size = self.opts.background_tpm * BACKGROUND_EVERY_SECONDS / 60
        step = BACKGROUND_EVERY_SECONDS / self.opts.speed
        meters = [meter for dimension, meter in self.meters.items() if dimension in ("tokens", "input_tokens")]
        while size and self._background_at + step <= now:
            self._background_at += step
            refused = any(meter.remaining(self._background_at) < size for meter in meters)
            self.counts.update(background_calls=1, background_refused=int(refused))
            for meter in [] if refused else meters:
                meter.take(size, self._background_at)

    def read_prompt(self, body: Json, explicit: bool, now: float) -> tuple[Usage, list[bytes]]:
        """Input usage, and the prefixes that become cached once the reply starts."""
        digest, total, read, written, prefixes = hashlib.sha256(body["model"].encode()), 0, 0, 0, []
        blocks = model.blocks(body)
        last_marked = max((i for i, (_, marked) in enumerate(blocks) if marked), default=-1)
        for index, (text, marked) in enumerate(blocks):
            digest.update(text.encode())
            total += model.count_tokens(text, self.opts.chars_per_token)
            if self.opts.no_cache or total < CACHE_MINIMUM or (explicit and index > last_marked):
                continue
            if self.cache.get(digest.digest(), 0) > now:
                read = total
            if marked or not explicit:
                prefixes.append(digest.digest())
                written = total
        return Usage(total, read, max(0, written - read) if explicit else 0, 0), prefixes

    def charges(self, body: Json, usage: Usage) -> dict[str, int]:
        cap = body.get("max_completion_tokens") or body.get("max_tokens") or 0
        tokens = {"max": max(usage.input, cap), "sum": usage.input + cap, "usage": usage.input + usage.output}
        tokens["late"] = usage.input  # and the output once it has been generated
        if self.opts.charge == "bytes":
            tokens["bytes"] = sum(len(text.encode()) for text, _ in model.blocks(body)) // 4
        wanted = {
            "requests": 1,
            "tokens": tokens[self.opts.charge],
            "input_tokens": usage.input - usage.cache_read,
            "output_tokens": 1,  # the rest is taken once it has been generated
        }
        return {dimension: wanted[dimension] for dimension in self.meters}

    def take(self, dimension: str, amount: int, now: float) -> None:
        if dimension in self.meters:
            self.meters[dimension].take(amount, now)
            self.charged[dimension] += amount

    def stats(self) -> Json:
        def seconds(dimension: str, opening: float) -> float:
            hidden = self.opts.background_tpm * self.opts.speed / 60 * (dimension in ("tokens", "input_tokens"))
            return max(0, self.charged[dimension] - opening) / (self.meters[dimension].rate - hidden)

        span = self.last - self.first
        bound = max((seconds(d, m.capacity) for d, m in self.meters.items()), default=0)
        if self.slice:
            bound = max(bound, seconds("requests", self.slice.capacity))
        if self.opts.max_in_flight:
            bound = max(bound, self.busy_seconds / self.opts.max_in_flight)
        return {
            **{k: self.counts[k] for k in ("ok", "refused_429", "too_large", "faults", "answered_twice")},
            "background_refused": self.counts["background_refused"] / max(1, self.counts["background_calls"]),
            "in_flight": self.in_flight,
            "charged": self.charged,
            "usage": self.usage,
            "first_at": self.first,
            "last_at": self.last,
            "span_seconds": round(span, 3),
            "floor_seconds": round(max((seconds(d, 0) for d in self.meters), default=0), 3),
            "bound_seconds": round(bound, 3),
            "span_over_bound": round(span / bound, 4) if bound else None,
        }


class Provider:
    def __init__(self, opts: argparse.Namespace) -> None:
        self.opts = opts
        self.accounts: dict[str, Account] = {}
        self.faults, self.tails = random.Random(opts.seed), random.Random(opts.seed + 1)

    async def stats(self, _: web.Request) -> web.Response:
        return web.json_response({name: a.stats() for name, a in self.accounts.items()})

    async def call(self, request: web.Request) -> web.StreamResponse:
        opts = self.opts
        wire = WIRES[request.path.rsplit("/", 1)[1]]
        headers: dict[str, str] = {}

        def refuse(status: int, message: str, code: str | None = None, dimension: str | None = None) -> web.Response:
            return web.json_response(wire.error(status, message, code, dimension), status=status, headers=headers)

        sent = (request.headers.get(header) for header in ("x-api-key", "api-key", "authorization"))
        key = next(filter(None, sent), "").removeprefix("Bearer ")
        if not key.startswith("sk-"):
            return refuse(401, "Incorrect API key provided.", "invalid_api_key")
        name = key.split("-")[1]
        raw = await request.read()
        try:
            body = json.loads(raw)
            body = wire.as_chat(body) if isinstance(wire, Responses) else body
            pool = f"{name}/{body['model']}" if opts.per_model else name
            account = self.accounts.get(pool) or self.accounts.setdefault(pool, Account(name, opts))
            now = time.monotonic()
            usage, prefixes = account.read_prompt(body, isinstance(wire, Anthropic), now)
            reply = model.reply(body, opts.chars_per_token)
        except (ValueError, LookupError, TypeError, AttributeError, StopIteration) as error:
            return refuse(400, f"Malformed request: {error!r}")
        usage.output = reply.output_tokens
        if opts.quota_calls is not None and account.counts["ok"] >= opts.quota_calls:
            return refuse(429, "You exceeded your current quota.", "insufficient_quota")

        if opts.max_in_flight and account.in_flight >= opts.max_in_flight:
            account.counts["refused_429"] += 1
            headers.update(wire.headers(name, account.shown, now))
            return refuse(429, "Too many concurrent requests.", "rate_limit_exceeded")

        account.background(now)
        charges = account.charges(body, usage)
        too_large = next((d for d, n in charges.items() if n > account.meters[d].capacity), None)
        waits = {d: account.meters[d].wait(n, now) for d, n in charges.items()}
        if account.slice:
            waits["requests"] = max(waits["requests"], account.slice.wait(1, now))
        short = too_large or max((d for d in waits if waits[d] > 0), key=waits.__getitem__, default=None)
        if not short:
            for dimension, amount in charges.items():
                account.take(dimension, amount, now)
            if account.slice:
                account.slice.take(1, now)
        elif short != "requests" and "requests" in account.meters and not waits["requests"]:
            account.meters["requests"].take(1, now)  # a refused request still counts as a request
        if not opts.no_headers:
            headers.update(wire.headers(name, account.shown, now))
        if opts.mistral_headers:
            headers = as_mistral(headers)
        if short:
            detail = f"on {short} per min: Limit {account.meters[short].per_minute:.0f}, Requested {charges[short]}."
            account.counts["too_large" if too_large else "refused_429"] += 1
            if not too_large and not opts.no_headers:
                headers.update(wire.retry_after(waits[short]))
            opening = "Request too large" if too_large else "Rate limit reached"
            return refuse(429, f"{opening} for {body['model']} {detail}", "rate_limit_exceeded", short)

        first_token = FIRST_TOKEN_SECONDS / opts.speed * (SLOW_FACTOR if self.tails.random() < opts.slow_rate else 1)
        account.in_flight += 1
        try:
            await asyncio.sleep(first_token)
        finally:
            account.in_flight -= 1
        if self.faults.random() < opts.fault_rate:
            account.counts["faults"] += 1
            return refuse(self.faults.choice([500, wire.overloaded]), "Overloaded")
        account.cache.update(dict.fromkeys(prefixes, time.monotonic() + CACHE_SECONDS / opts.speed))
        fingerprint = hashlib.sha256(json.dumps(body, sort_keys=True).encode()).digest()
        account.counts.update(ok=1, answered_twice=int(fingerprint in account.answered))
        account.answered.add(fingerprint)
        account.usage[body["model"]].update(calls=1, **vars(usage))

        generating = usage.output / TOKENS_PER_SECOND / opts.speed
        account.in_flight += 1
        account.busy_seconds += first_token + generating
        try:
            if not body.get("stream"):
                await asyncio.sleep(generating)
                return web.json_response(wire.body(body["model"], reply, usage), headers=headers)
            stream = web.StreamResponse(headers=headers | {"content-type": "text/event-stream"})
            await stream.prepare(request)
            events = list(wire.events(body, reply, usage))
            for event in events:
                await stream.write(event.encode())
                await asyncio.sleep(generating / len(events))
            return stream
        finally:
            account.in_flight -= 1
            account.last = time.monotonic()
            account.take("output_tokens", usage.output - 1, account.last)
            if opts.charge == "late":
                account.take("tokens", usage.output, account.last)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--port", type=int, default=8099)
    add("--tpm", type=float, help="combined tokens a minute, charged on admission")
    add("--rpm", type=float, help="requests a minute")
    add("--itpm", type=float, help="input tokens a minute; cache reads are free")
    add("--otpm", type=float, help="output tokens a minute, charged as generated")
    add("--charge", choices=["max", "sum", "usage", "late", "bytes"], default="max", help="what --tpm charges")
    add("--meter", choices=METERS, default="bucket")
    add("--burst-seconds", type=float, default=60, help="bucket size, or window length")
    add("--speed", type=float, default=1, help="multiplies limits; divides latency, burst and cache life")
    add("--chars-per-token", type=float, default=4.0)
    add("--background-tpm", type=float, default=0, help="unseen traffic on every account")
    add("--fault-rate", type=float, default=0, help="share of admitted calls that get a 5xx")
    add("--quota-calls", type=int, help="answer insufficient_quota after this many calls")
    add("--per-model", action="store_true", help="give each model an allowance of its own")
    add("--no-headers", action="store_true", help="send no limit headers and no retry-after")
    add("--header-age", type=float, default=0, help="headers show the level of this many seconds ago")
    add("--header-noise", type=float, default=0, help="half the headers are too high by this share of the bucket")
    add("--mistral-headers", action="store_true", help="Mistral's names, with no reset")
    add("--slice-seconds", type=float, default=0, help="--rpm is also enforced over this part of a minute")
    add("--max-in-flight", type=int, help="refuse calls beyond this many at once")
    add(
        "--slow-rate", type=float, default=0, help=f"share of calls whose first token takes {SLOW_FACTOR} times as long"
    )
    add("--no-cache", action="store_true")
    add("--seed", type=int, default=0)
    opts = parser.parse_args()

    with suppress(ValueError, OSError):  # a large suite opens more connections than the usual 1,024
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    provider = Provider(opts)
    app = web.Application(client_max_size=64 << 20)
    for base in ("/v1", "/openai/v1"):
        app.router.add_post(f"{base}/chat/completions", provider.call)
        app.router.add_post(f"{base}/responses", provider.call)
    app.router.add_post("/v1/messages", provider.call)
    app.router.add_get("/stats", provider.stats)
    web.run_app(app, host="127.0.0.1", port=opts.port, access_log=None, backlog=4096, print=None)


if __name__ == "__main__":
    main()
