"""Limit headers, errors and stated costs in a corpus of real exchanges, which lies outside the repository."""

import gzip
import json
import re
from collections import Counter
from decimal import Decimal
from urllib.parse import urlsplit

import pytest

from tests.providers.builders import key
from tokenfloor.core.usage import Usage
from tokenfloor.providers.errors import classify_error
from tokenfloor.providers.events import Event
from tokenfloor.providers.formats import format_of
from tokenfloor.providers.headers import read_limits
from tokenfloor.providers.parsing import as_object, parse
from tokenfloor.providers.prices import read_price_modifiers

# What each error calls for, by words that it holds. Model-labelled, from reading the errors and not from the code.
ACTIONS = {
    "does not exist": "stop",
    "model: claude-sonet": "stop",
    "invalid x-api-key": "stop",
    "invalid subscription key": "stop",
    "Authentication Fails": "stop",
    "Invalid API": "stop",
    "Unauthorized": "stop",
    "Incorrect API key": "stop",
    "Missing Authentication": "stop",
    "rate-limited upstream": "wait",
    "have exceeded rate limit": "wait",
    "Tool call validation failed": "the model's failure",
    "model did not call a tool": "the model's failure",
    "does not support": "fail",
    "not supported": "fail",
    "No tool output found": "fail",
    "below minimum value": "fail",
    "without its required following item": "fail",
    "Token limit reached": "fail",
    "too long": "fail",
    "maximum context length": "fail",
    "exceeds the context window": "fail",
}


@pytest.fixture(scope="module")
def corpus(shared):
    with gzip.open(shared / "data/recorded/corpus.jsonl.gz") as lines:
        return [record for record in map(json.loads, lines) if record["format"] in ("chat", "responses", "messages")]


def keys_for(record):
    """A key on the vendor's own host, and one on a proxy in front of it."""
    host = re.sub(r"[^\w.-]", "", urlsplit(record["url"]).hostname or "localhost")
    provider = "anthropic" if record["format"] == "messages" else "openai"
    return [key(provider, f"https://{name}/v1", env="KEY") for name in (host, "proxy.example")]


def read(record):
    """The reply's document, and the error that it is or that its stream holds."""
    body = record.get("body", "").encode()
    if record["status"] != 200:
        return {}, body
    if not re.search(rb"^data:", body, re.MULTILINE):
        return as_object(parse(body)), None
    assembly = format_of(record["format"]).assembly()
    for raw in re.split(rb"\r?\n\r?\n", body):
        assembly.feed(Event.read(raw + b"\n\n"))
    return assembly.document, assembly.error


def test_every_limit_header_gives_a_reading(corpus):
    hosts = Counter()
    for record in corpus:
        shown = {
            ("requests" if "req" in name else "tokens", int(value))
            for name, value in record["headers"].items()
            if re.search("ratelimit.*-limit", name) and name != "anthropic-ratelimit-tokens-limit"  # a mere sum
        }
        for on in keys_for(record) if shown else ():
            readings = read_limits(on, record["headers"], 60).readings
            assert {(r.dimension.rpartition("_")[2], r.limit) for r in readings} == shown, record["source"]
            assert all(r.remaining is not None and r.period == "minute" for r in readings), record["source"]
            hosts[on.base_url] += 1
    assert len(hosts) >= 6 and hosts["https://proxy.example/v1"] >= 250


def test_every_error_gets_the_right_action(corpus):
    errors = [(record, error) for record in corpus if (error := read(record)[1]) is not None]
    assert len(errors) >= 41
    for record, error in errors:
        (expected,) = {action for words, action in ACTIONS.items() if words.encode() in error}
        for on in keys_for(record):
            refusal = classify_error(on, record["status"], record["headers"], error)
            action = "the model's failure" if refusal.malformed_output else refusal.action
            assert (action, refusal.reason != "Provider returned error") == (expected, True), record["source"]


def test_a_cost_that_a_reply_states_is_matched(corpus):
    def last(field, body):
        return Decimal(["0", *re.findall(rf'"{field}": ?(\d[\d.e-]*)', body)][-1])

    matched = 0
    for record in corpus:
        body = record.get("body", "")
        stated = last("cost", body) + last("total_cost", body) + last("cost_in_usd_ticks", body) / 10**10
        if re.search('"is_byok": ?true', body):
            stated += last("upstream_inference_cost", body)
        if stated:
            cost = read_price_modifiers(read(record)[0]).bill(None, Usage(input_tokens=1)).cost
            assert cost == pytest.approx(stated, rel=Decimal("0.05")), record["source"]
            matched += 1
    assert matched >= 180
