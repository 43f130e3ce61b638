import pytest

from tests.providers.builders import ANTHROPIC, AZURE, GEMINI, GROQ, LOCAL, OPENAI
from tokenfloor.core.limits import LimitReading
from tokenfloor.core.prompt import Size
from tokenfloor.core.usage import Usage
from tokenfloor.providers.headers import read_limits
from tokenfloor.vendors import rules_for


def meter(name, limit, remaining, reset="0s"):
    values = {"limit": limit, "remaining": remaining, "reset": reset}
    return {f"X-RateLimit-{part}-{name}": str(value) for part, value in values.items()}


def anthropic(**meters):
    return {
        f"anthropic-ratelimit-{name.replace('_', '-')}-{part}": str(value)
        for name, values in meters.items()
        for part, value in zip(("limit", "remaining"), values, strict=True)
    }


@pytest.mark.parametrize(
    ("key", "text_bytes", "cap", "tokens"),
    [
        (OPENAI, 100, 1024, 6000),
        (OPENAI, 32000, 1024, 8000),
        (LOCAL, 100, 9000, 9000),
        (AZURE, 100, 1024, 7024),
        (AZURE, 32000, 1024, 9024),
        (ANTHROPIC, 32000, 9000, 550),
        (GROQ, 100, 1024, 1524),
        (GEMINI, 32000, 9000, 6000),
    ],
)
def test_each_provider_charges_in_its_own_way(key, text_bytes, cap, tokens):
    usage = Usage(input_tokens=6000, cache_read_tokens=5500, cache_write_tokens=100, output_tokens=50)
    rules = rules_for(key, api="chat")
    assert rules.charge(Size(text_bytes, text_bytes, cap, 0), usage) == {
        "requests": 1,
        "tokens": tokens,
        "input_tokens": 500 if key in (ANTHROPIC, GROQ) else 6000,
        "output_tokens": 50,
    }


@pytest.mark.parametrize(("key", "output", "tokens"), [(OPENAI, 50, 1500), (OPENAI, 2400, 3400), (LOCAL, 50, 9000)])
def test_openai_charges_a_responses_call_its_input_and_output_whatever_the_cap(key, output, tokens):
    usage = Usage(input_tokens=1000, output_tokens=output)
    assert rules_for(key, api="responses").charge(Size(4000, 4000, 9000, 0), usage)["tokens"] == tokens


def test_haiku_3_5_counts_cache_reads():
    assert not rules_for(ANTHROPIC, "claude-3-5-haiku-20241022").cache_reads_are_free
    assert rules_for(ANTHROPIC, "claude-haiku-4-5").cache_reads_are_free


@pytest.mark.parametrize(
    ("key", "values", "period"),
    [
        (OPENAI, (5000, 4999, "12ms"), "minute"),
        (OPENAI, (10000, 9999, "8.64s"), "day"),
        (LOCAL, (200, 197, "20m52.666s"), "day"),
        (LOCAL, (5000, 4996, "59s"), "minute"),  # a sliding window, though the arithmetic gives about a day
        (GROQ, (14400, 14397, "17.399999999s"), "day"),
    ],
)
def test_daily_meters(key, values, period):
    assert read_limits(key, meter("requests", *values), 60).readings[0].period == period


def test_organisation_and_project_limit():
    report = read_limits(OPENAI, meter("project-tokens", 100, 90) | {"OpenAI-Organization": "acme"}, 60)
    assert report.organisation == "acme"
    assert report.readings == (LimitReading("tokens", limit=100, remaining=90, coarseness=1, for_key=True),)


@pytest.mark.parametrize(("tokens", "kept"), [((480, 478), []), ((400, 399), []), ((100, 99), [(100, True)])])
def test_anthropics_tokens_is_a_meter_only_for_a_tighter_workspace(tokens, kept):
    headers = anthropic(input_tokens=(400, 399), output_tokens=(80, 79), tokens=tokens)
    assert [
        (r.limit, r.for_key) for r in read_limits(ANTHROPIC, headers, 60).readings if r.dimension == "tokens"
    ] == kept


@pytest.mark.parametrize(
    ("values", "window", "shape"),
    [
        ((120000, 119986, "7"), 60, (True, None)),
        ((120, 119, "500"), 60, (True, None)),
        ((50, 49, "1"), 60, (True, None)),
        ((120000, 119986, "37"), 60, (False, 37)),
        ((120000, 119986, "37500"), 60, (False, 37.5)),
        ((16000000, 390000, "1.2s"), 1.5, (False, 1.2)),
        ((120000, 120000, "0"), 60, (False, None)),
        ((120000, 119986, "9999999"), 60, (False, None)),
    ],
)
def test_azures_reset_tells_a_window_from_a_bucket(values, window, shape):
    (reading,) = read_limits(AZURE, meter("tokens", *values), window).readings
    assert (reading.refills, reading.window_ends_in_seconds) == shape


def test_a_half_used_window_at_half_time_is_no_bucket():
    headers = meter("tokens", 120000, 60000, "30s") | meter("requests", 720, 700, "30s")
    assert [reading.refills for reading in read_limits(AZURE, headers, 60).readings] == [False, False]


@pytest.mark.parametrize("key", [OPENAI, AZURE, ANTHROPIC])
@pytest.mark.parametrize("limit", ["0", "-1", "nan", "1e999", "", "²", "9" * 5000])
def test_rubbish_is_dropped(key, limit):
    assert read_limits(key, meter("tokens", limit, 0, limit) | anthropic(tokens=(limit, 0)), 60).readings == ()
