"""Reads a provider's error, and decides what to do: wait (a 429), retry, fail the call or stop the run."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Literal, cast

from pydantic_core import from_json

from tokenfloor.core.errors import ErrorKind
from tokenfloor.core.limits import Dimension, LimitReading
from tokenfloor.core.record import Json
from tokenfloor.providers.parsing import (
    DURATION,
    as_object,
    as_objects,
    as_text,
    duration_seconds,
    number,
    parse,
    parse_count,
    serialise,
)
from tokenfloor.spec.config import Key
from tokenfloor.vendors import vendor_of

_MAX_CHARACTERS = 4000

Action = Literal["wait", "retry", "fail", "stop"]

MAX_WAIT_SECONDS = 15 * 60
_REASON_CHARACTERS = 300
_GROQ_FLEX_IS_FULL = 498
_TRANSIENT_STATUSES = (408, 409, _GROQ_FLEX_IS_FULL)

_ACCOUNT_LABELS = (
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_usage_limit_exceeded",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "enforced_spend_limit_reached",
    "billing_hard_limit_reached",
    "billing_not_active",
    "billing_error",
    "budget_exceeded",
    "exceeded_current_quota_error",
    "blocked_api_access",
    "organization_restricted",
    "account_deactivated",
    "access_terminated",
    "expired_key",
    "token_not_found_in_db",
    "authentication_error",
    "permission_error",
    "invalid_api_key",
    "api_key_invalid",
    "model_not_found",
    "unknown_model",
    "invalid_model",
    "model_decommissioned",
    "model_terms_required",
    "deploymentnotfound",
)
_ACCOUNT_PHRASES = (
    "reached your specified",
    "credit balance is too low",
    "api key not valid",
    "not a valid model",
    "provided model identifier is invalid",
    "with on-demand throughput isn",  # Bedrock serves this model only through an inference profile
    "prepayment credits are depleted",
)
# Looked for only before any quotation, since an error may quote a request whose user talks of budgets or keys.
_ACCOUNT_OPENING = re.compile(
    r"[^'\"{\[]{0,200}?(?:"
    r"(?:incorrect|invalid) api key|api key (?:has )?expired|budget has been exceeded|exceededbudget"
    r"|insufficient (?:balance|credits)|used all available credits|organization has been disabled"
    r"|location is not supported|invalid model name|model not (?:found|exist)"
    r"|project has exceeded its (?:monthly )?spending cap)",
    re.IGNORECASE,
)
# The server could not parse what its own model wrote: Groq's codes, then Ollama's, llama.cpp's and Nova's words.
_MALFORMED_LABELS = ("tool_use_failed", "output_parse_failed", "json_validate_failed")
_MALFORMED_OPENING = re.compile(
    r"[^'\"{\[]{0,200}?(?:(?:error parsing|failed to parse) tool call|invalid sequence as part of tooluse)",
    re.IGNORECASE,
)
_CUT_OFF_PHRASES = ("max completion tokens", "unexpected end of", "missing closing quote")
_THIS_CALL_LABELS = ("context_length_exceeded", "exceed_context_size_error", "request_too_large", "content_filter")
_THIS_CALL_PHRASES = (
    "request too large",
    "prompt is too long",
    "context size",
    "maximum context length",
    "input was flagged",
    "permission to access the file",  # Gemini's 403s for what one request refers to
    "cachedcontent not found",
)
_THROTTLE_LABELS = (
    "rate_limit_exceeded",
    "rate_limit_error",
    "ratelimitreached",
    "resource_exhausted",
    "throttlingexception",
)

_METER = r"(?P<what>requests|(?:(?:input|output)[ _])?tokens) per (?P<period>min|day)"
_NAMED_LIMITS = (
    re.compile(rf"on {_METER}[^:]{{0,20}}: limit:? (?P<limit>\d[\d,]*)"),
    re.compile(rf"limit of (?P<limit>\d[\d,]*) {_METER}"),
)
_WAIT_IN_UNITS = re.compile(rf"(?:try again|retry) in ({DURATION.pattern})\b", re.IGNORECASE)
_WAIT_IN_SECONDS = re.compile(r"(?:try again in|retry after|wait) ([\d.]+) seconds?", re.IGNORECASE)
_ABOUT_ONE_PROMPT = re.compile(
    r"filter|flagged|content.{0,12}policy|refused to|too (long|large)|context (length|size)", re.I
)


@dataclass(frozen=True)
class ProviderError:
    """The error in a reply's body, in one shape for every provider."""

    message: str
    labels: frozenset[str]  # its type, code, status and the like, in lower case
    parameter: str
    details: list[Json]
    generation: str  # what the model wrote, where the error is that it could not be parsed

    def says(self, *phrases: str) -> bool:
        lower = self.message.lower()
        return any(phrase in lower for phrase in phrases)

    def labelled(self, *labels: str) -> bool:
        return not self.labels.isdisjoint(labels)


def read_provider_error(body: bytes) -> ProviderError:
    """Parse an error. OpenRouter says only "Provider returned error", with the real one in `metadata.raw`."""
    outer, raw = _read(body)
    if not raw:
        return outer
    inner, _ = _read(raw.encode() if isinstance(raw, str) else serialise(raw))
    return ProviderError(
        message=f"{outer.message}: {inner.message}"[:_MAX_CHARACTERS],
        labels=outer.labels | {label for label in inner.labels if not label.isdigit()},
        parameter=outer.parameter or inner.parameter,
        details=outer.details + inner.details,
        generation=outer.generation or inner.generation,
    )


def _read(body: bytes) -> tuple[ProviderError, object]:
    parsed = parse(body)
    document = as_object(next(reversed(as_objects(parsed)), parsed))  # Gemini's may end a list of chunks
    replies = as_objects(document.get("choices") or document.get("candidates"))
    holder = next(iter(replies), None) or as_object(document.get("response"))
    found = document.get("error") or holder.get("error")
    error = as_object(found) or document
    message = as_text(found) or as_text(error.get("message")) or as_text(error.get("Message"))
    if not message and (found or not holder):  # never quote a model's own words as an error
        message = as_text(error.get("detail")) or body[: 2 * _MAX_CHARACTERS].decode(errors="replace")
    details = as_objects(error.get("details")) or [as_object(error.get("details"))]
    metadata = as_object(error.get("metadata"))
    labels = [error.get(name) for name in ("type", "code", "status", "status_code")]
    labels += [detail.get(name) for detail in (*details, metadata) for name in ("error_code", "reason")]
    read = ProviderError(
        message=message[:_MAX_CHARACTERS],
        labels=frozenset(str(label).lower() for label in labels if isinstance(label, str | int)),
        parameter=as_text(error.get("param")),
        details=details,
        generation=as_text(error.get("failed_generation")),
    )
    return read, metadata.get("raw")


@dataclass(frozen=True)
class ErrorDecision:
    """What to do about an error. "wait" pauses every worker that shares the rate limit."""

    action: Action
    reason: str  # the provider's words, which may echo a secret: `scrub` them before they are kept or shown
    retry_after_seconds: float | None = None
    reading: LimitReading | None = None  # the limit that the text names
    malformed_output: bool = False  # the fault is in what the model wrote, and not in the request
    flex_is_full: bool = False


def kind_of_rejection(status: int, reason: str) -> ErrorKind | None:
    """Tell from a provider's error whether the fault is in one prompt, or in a setting that every call shares."""
    will_recur = status in (400, 413, 422)
    if _ABOUT_ONE_PROMPT.search(reason):
        return "rejected_prompt" if will_recur else "one_prompt"
    return "setting" if will_recur else None


def classify_error(key: Key, status: int, headers: Mapping[str, str], body: bytes) -> ErrorDecision:
    """Decide what to do about an error. Status 200 stands for a body that held no reply."""
    lowered = {name.lower(): value for name, value in headers.items()}
    error = read_provider_error(body)
    reason = _one_line(error.message) or f"HTTP {status} with no explanation"
    if 300 <= status < 400:  # following it would carry the secret to wherever it points
        return ErrorDecision("stop", f"HTTP {status}: the server redirects, so base_url is not the API's address")
    if status == 200:
        status = _status_meant(error)
        lowered.pop("retry-after", None)  # Anthropic has sent one with good replies too
    if is_malformed_output(error):
        return ErrorDecision("fail", reason, malformed_output=True)
    if _could_not_parse_output(error):
        return ErrorDecision("fail", f"the reply broke off, perhaps at `max_tokens`: {reason}")
    wait, reading = _retry_after(lowered, error), _named_limit(error)
    action = _action(key, status, lowered.get("x-should-retry", "").lower(), error, wait)
    if action in ("wait", "retry") and wait and wait > MAX_WAIT_SECONDS:
        hours, minutes = divmod(math.ceil(wait / 60), 60)
        return ErrorDecision("stop", f"{reason} (resets in {hours} h {minutes} min)", wait, reading)
    # Gemini's delay is a few seconds even when it is the day's quota that is spent.
    if action == "wait" and reading and reading.period == "day" and (wait is None or _violations(error)):
        return ErrorDecision("stop", f"{reason} (the daily limit is spent)", None, reading)
    flex_is_full = action == "retry" and (status == _GROQ_FLEX_IS_FULL or (status == 429 and _flex_is_full(error)))
    return ErrorDecision(action, reason, wait, reading, flex_is_full=flex_is_full)


def _status_meant(error: ProviderError) -> int:
    """The status that an error inside a 200 would have had on its own."""
    if coded := next((label for label in sorted(error.labels) if re.fullmatch(r"[45]\d\d", label)), None):
        return int(coded)
    if error.labelled(*_THROTTLE_LABELS):
        return 429
    return 400 if error.labelled("invalid_request_error", "invalid_prompt", "validationexception") else 502


def _action(key: Key, status: int, should_retry: str, error: ProviderError, wait: float | None) -> Action:
    # OpenRouter holds credit for each call in flight, and frees it as they end.
    if status == 402 and (wait or error.labelled("in_flight_budget_exhausted")):
        return "wait"
    if _is_account_error(error):
        return "stop"
    if status == 413 or error.labelled(*_THIS_CALL_LABELS) or error.says(*_THIS_CALL_PHRASES):
        return "fail"
    if status in (401, 402, 403, 404, 405, 407, 410):
        return "stop"
    if any(str(violation.get("quotaValue")) == "0" for violation in _violations(error)):
        return "stop"
    # For a call larger than the whole limit, this header is all that Anthropic changes.
    if should_retry == "false" and not (status == 429 and wait):
        return "fail"
    if status == 429 and _is_about_capacity(key, error):
        return "retry"
    if status == 429 or error.labelled("slow_down"):
        return "wait"
    if status == 424 and error.says("try your request again"):  # Bedrock's model had a fault
        return "retry"
    return "retry" if status >= 500 or status in _TRANSIENT_STATUSES or should_retry == "true" else "fail"


def is_malformed_output(error: ProviderError) -> bool:
    """Whether the model wrote something that its server could not parse, though nothing cut it off."""
    if not _could_not_parse_output(error):
        return False
    return not (error.says(*_CUT_OFF_PHRASES) or _is_unfinished_json(error.generation))


def _could_not_parse_output(error: ProviderError) -> bool:
    return error.labelled(*_MALFORMED_LABELS) or _MALFORMED_OPENING.match(error.message) is not None


def _is_unfinished_json(text: str) -> bool:
    """Whether a text is valid JSON as far as it goes, as a tool call is when the output cap ends it."""
    try:
        from_json(text)
    except ValueError as error:
        return text.lstrip().startswith("{") and str(error).startswith("EOF while parsing")
    return False


def _is_account_error(error: ProviderError) -> bool:
    worded = error.says(*_ACCOUNT_PHRASES) or _ACCOUNT_OPENING.match(error.message) is not None
    return worded or error.labelled(*_ACCOUNT_LABELS)


def _is_about_capacity(key: Key, error: ProviderError) -> bool:
    return _flex_is_full(error) or error.says(*vendor_of(key).capacity_phrases)


def _flex_is_full(error: ProviderError) -> bool:
    return error.labelled("resource_unavailable") or error.says("resource unavailable")


def _retry_after(lowered: Mapping[str, str], error: ProviderError) -> float | None:
    milliseconds, header = number(lowered.get("retry-after-ms")), lowered.get("retry-after")
    seconds = number(header) if number(header) is not None else _seconds_until(header, lowered.get("date"))
    # The milliseconds are the finer figure when the seconds are only their rounding. Azure has sent 0 beside 1.
    if milliseconds and (seconds is None or seconds - 1 < milliseconds / 1000):
        return milliseconds / 1000
    if seconds:
        return seconds
    hints = [duration_seconds(as_text(detail.get("retryDelay"))) for detail in error.details]
    hints += map(duration_seconds, _WAIT_IN_UNITS.findall(error.message))
    hints += map(number, _WAIT_IN_SECONDS.findall(error.message))
    return max(filter(None, hints), default=None)


def _seconds_until(date: str | None, sent: str | None) -> float | None:
    if not date:
        return None
    try:
        now = parsedate_to_datetime(sent) if sent else datetime.now(UTC)
        return max(0, (parsedate_to_datetime(date) - now).total_seconds())
    except (ValueError, TypeError, OverflowError):
        return None


def _violations(error: ProviderError) -> list[Mapping[str, object]]:
    return [violation for detail in error.details for violation in as_objects(detail.get("violations"))]


def _named_limit(error: ProviderError) -> LimitReading | None:
    for pattern in _NAMED_LIMITS:
        if (found := pattern.search(error.message.lower())) and (limit := parse_count(found["limit"].replace(",", ""))):
            dimension = cast(Dimension, found["what"].replace(" ", "_"))
            return LimitReading(dimension, "day" if found["period"] == "day" else "minute", limit)
    if error.says("too many tokens per day"):
        return LimitReading("tokens", "day", None)
    quotas = [(as_text(v.get("quotaId")), parse_count(str(v.get("quotaValue"))) or None) for v in _violations(error)]
    for name, limit in sorted(quotas, key=lambda quota: "PerDay" not in quota[0]):
        if "PerDay" in name or "PerMinute" in name:
            return LimitReading(
                "tokens" if "Token" in name else "requests", "day" if "PerDay" in name else "minute", limit
            )
    return None


def _one_line(text: str) -> str:
    line = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    if len(line) <= _REASON_CHARACTERS:
        return line
    # Cut between words, because `scrub` would not know half a secret.
    return f"{line[:_REASON_CHARACTERS].rpartition(' ')[0]} …".lstrip()
