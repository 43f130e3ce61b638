import pytest

from tests.providers.builders import ANTHROPIC, AZURE, GEMINI, GROQ, LOCAL, OPENAI, encoded, error
from tokenfloor.core.limits import LimitReading
from tokenfloor.core.redaction import scrub
from tokenfloor.providers.errors import classify_error

THROTTLED = "Rate limit reached for m on tokens per min (TPM): Limit 450000, Used 379102, Requested 89741."
DAILY = "Rate limit reached for m on tokens per day (TPD): Limit 100000, Used 99000, Requested 2000."


def routed(upstream):
    return error("Provider returned error", metadata={"raw": upstream.decode()})


def gemini(quota, value="15"):
    details = [{"violations": [{"quotaId": quota, "quotaValue": value}]}, {"retryDelay": "48s"}]
    problem = {"message": "You exceeded your current quota", "status": "RESOURCE_EXHAUSTED", "details": details}
    return encoded([{"error": problem}])


@pytest.mark.parametrize(
    ("key", "status", "body", "action"),
    [
        (OPENAI, 429, error(THROTTLED, code="rate_limit_exceeded"), "wait"),
        (OPENAI, 429, error(f"{THROTTLED} Please try again in 114h18m0s."), "stop"),
        (OPENAI, 429, error("Request too large for m", code="rate_limit_exceeded"), "fail"),
        (OPENAI, 429, error("You exceeded your current quota", type="insufficient_quota"), "stop"),
        (OPENAI, 429, error(code="credit_balance_exhausted"), "stop"),
        (OPENAI, 429, error(code="organization_usage_limit_exceeded"), "stop"),
        (OPENAI, 429, error(code="organization_spend_limit_exceeded"), "stop"),
        (OPENAI, 429, error(code="project_spend_limit_exceeded"), "stop"),
        (OPENAI, 429, error(code="slow_down"), "wait"),
        (OPENAI, 503, error(code="slow_down"), "wait"),
        (OPENAI, 503, error(code="server_is_overloaded"), "retry"),
        (OPENAI, 400, error(code="context_length_exceeded"), "fail"),
        (OPENAI, 401, error("Incorrect API key provided"), "stop"),
        (OPENAI, 404, error("The model does not exist"), "stop"),
        (OPENAI, 429, error("Resource Unavailable", code="resource_unavailable"), "retry"),
        (LOCAL, 422, error("Budget has been exceeded! Current cost: 52.9", type="budget_exceeded", code="422"), "stop"),
        (LOCAL, 429, error("litellm.BudgetExceededError: Budget has been exceeded! Current cost: 1.2"), "stop"),
        (LOCAL, 400, error("/chat/completions: Invalid model name passed in model=gtp"), "stop"),
        (LOCAL, 400, encoded({"code": "invalid-argument", "error": "Incorrect API key provided: ab***cd."}), "stop"),
        (LOCAL, 429, error("Insufficient balance or no resource package."), "stop"),
        (LOCAL, 422, error("Input should be a string, not ['My budget has been exceeded']"), "fail"),
        (LOCAL, 402, error("Insufficient credits", code=402), "stop"),
        (LOCAL, 402, error("Over your credits", metadata={"reason": "in_flight_budget_exhausted"}), "wait"),
        (LOCAL, 200, error("Over your credits", code=402, metadata={"reason": "in_flight_budget_exhausted"}), "wait"),
        (LOCAL, 502, routed(error("prompt is too long")), "fail"),
        (LOCAL, 429, routed(error(type="insufficient_quota")), "stop"),
        (GROQ, 400, error(code="model_decommissioned"), "stop"),
        (OPENAI, 307, b"", "stop"),
        (OPENAI, 200, error(THROTTLED, code="rate_limit_exceeded"), "wait"),
        (ANTHROPIC, 429, error(type="rate_limit_error"), "wait"),
        (ANTHROPIC, 429, error(details={"error_code": "enforced_spend_limit_reached"}), "stop"),
        (ANTHROPIC, 400, error("You have reached your specified workspace API usage limits."), "stop"),
        (ANTHROPIC, 400, error("Your credit balance is too low"), "stop"),
        (ANTHROPIC, 402, error(type="billing_error"), "stop"),
        (ANTHROPIC, 400, error("prompt is too long"), "fail"),
        (ANTHROPIC, 413, b"", "fail"),
        (ANTHROPIC, 529, error(type="overloaded_error"), "retry"),
        (ANTHROPIC, 504, error(type="timeout_error"), "retry"),
        (ANTHROPIC, 200, error(type="overloaded_error"), "retry"),
        (AZURE, 429, error(code="RateLimitReached"), "wait"),
        (AZURE, 429, error("The system is experiencing high demand"), "retry"),
        (AZURE, 400, error("The response was filtered", code="content_filter"), "fail"),
        (GEMINI, 429, gemini("GenerateRequestsPerMinutePerProjectPerModel"), "wait"),
        (GEMINI, 429, gemini("GenerateRequestsPerDayPerProjectPerModel"), "stop"),
        (GEMINI, 429, gemini("GenerateRequestsPerMinutePerProjectPerModel", "0"), "stop"),
        (GEMINI, 400, error(details=[{"reason": "API_KEY_INVALID"}]), "stop"),
        (GROQ, 413, error("Request too large", code="rate_limit_exceeded"), "fail"),
        (GROQ, 429, error(f"{DAILY} Please try again in 4m2.5s."), "wait"),
        (GROQ, 429, error(DAILY), "stop"),
        (LOCAL, 402, error("Insufficient credits"), "stop"),
        (LOCAL, 403, encoded({"message": "The security token is invalid"}), "stop"),
        (LOCAL, 429, encoded({"message": "Too many tokens"}), "wait"),
        (LOCAL, 500, error(type="exceed_context_size_error"), "fail"),
        (LOCAL, 502, b"<html>Bad gateway</html>", "retry"),
        (LOCAL, 200, encoded({"choices": [{"finish_reason": "error", "error": {"code": 429}}]}), "wait"),
    ],
)
def test_decisions(key, status, body, action):
    refusal = classify_error(key, status, {}, body)
    assert refusal.action == action
    assert refusal.reason


@pytest.mark.parametrize(
    ("headers", "message", "seconds"),
    [
        ({"Retry-After": "12"}, "", 12),
        ({"retry-after": "1", "retry-after-ms": "40"}, "", 0.04),
        ({"retry-after": "30", "retry-after-ms": "40"}, "", 30),
        ({"retry-after": "Tue, 03 Mar 2026 09:00:20 GMT", "date": "Tue, 03 Mar 2026 09:00:00 GMT"}, "", 20),
        ({}, "Please try again in 2.512s. Visit", 2.512),
        ({}, "Please retry after 6 seconds.", 6),
        *(({"retry-after": rubbish}, "", None) for rubbish in ("-1", "nan", "inf", "soon", "")),
    ],
)
def test_how_long_to_wait(headers, message, seconds):
    assert classify_error(OPENAI, 429, headers, error(message)).retry_after_seconds == seconds


@pytest.mark.parametrize(("seconds", "action"), [("120", "wait"), ("86400", "stop")])
def test_a_402_with_a_short_wait_passes(seconds, action):
    assert classify_error(LOCAL, 402, {"Retry-After": seconds}, error("Over your credits")).action == action


def test_the_cause_is_taken_from_the_error_that_a_router_wraps():
    assert classify_error(LOCAL, 400, {}, routed(error("Bad schema"))).reason == "Provider returned error: Bad schema"


@pytest.mark.parametrize(
    ("status", "body", "is_the_models"),
    [
        (400, error("Failed to call a function.", code="tool_use_failed"), True),
        (200, error("Tool call validation failed", code="tool_use_failed", status_code=400), True),
        (400, routed(error("Parsing failed.", code="output_parse_failed")), True),
        (500, error("error parsing tool call: raw='credit balance is too low', err=invalid character"), True),
        (500, error("error parsing tool call: raw='{', err=unexpected end of JSON input"), False),
        (400, error(code="tool_use_failed", failed_generation='{"name": "find", "arguments": {"q": 1]}'), True),
        (400, error(code="tool_use_failed", failed_generation='{"name": "find", "arguments": {"q": "Par'), False),
        (400, error("Invalid schema for function 'find'"), False),
    ],
)
def test_output_that_the_server_cannot_parse_is_the_models_fault_unless_cut_off(status, body, is_the_models):
    refusal = classify_error(LOCAL, status, {}, body)
    assert (refusal.action, refusal.malformed_output) == ("fail", is_the_models)


def test_a_wait_of_hours_stops_the_run_and_says_when_it_ends():
    refusal = classify_error(OPENAI, 429, {"retry-after": "28800"}, error(DAILY))
    assert (refusal.action, refusal.retry_after_seconds) == ("stop", 28800)
    assert refusal.reason == f"{DAILY} (resets in 8 h 0 min)"


def test_the_limit_that_a_refusal_names():
    assert classify_error(OPENAI, 429, {}, error(THROTTLED)).reading == LimitReading("tokens", "minute", 450000)
    assert classify_error(GROQ, 429, {}, error(DAILY)).reading == LimitReading("tokens", "day", 100000)
    refusal = classify_error(GEMINI, 429, {}, gemini("GenerateContentInputTokensPerModelPerMinute", "250000"))
    assert (refusal.reading, refusal.retry_after_seconds) == (LimitReading("tokens", "minute", 250000), 48)


def test_a_reason_is_one_short_line_that_holds_no_half_of_a_secret():
    secret = "0123456789abcdef" * 2
    for padding in range(250, 310):
        reason = scrub(
            classify_error(OPENAI, 401, {}, error(f"\x1b[2J\n{'a' * padding} {secret} end")).reason, [secret]
        )
        assert reason.isprintable()
        assert len(reason) <= 302
        assert "012" not in reason


def test_secrets_are_scrubbed_whole_escaped_and_masked():
    text = "key sk-proj-****************wxyz, ab/cd+ef12 or ab%2Fcd%2Bef12; x exceeds max"
    assert scrub(text, ["ab/cd+ef12", "x", ""]) == "key [secret], [secret] or [secret]; [secret] exceeds max"
