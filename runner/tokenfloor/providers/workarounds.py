"""Changes to a request that get it accepted after a 400. None of them alters what the model is asked."""

import re

from tokenfloor.providers.errors import read_provider_error

NEW_CAP_NAME = "max_completion_tokens"
OLD_CAP_NAME = "max_tokens"
NO_SCHEMA = "no_schema"
NO_CACHE_MARKS = "no_cache_marks"
NO_STREAM_USAGE = "no_stream_usage"
# Each wire format recognises the refusals that call for these.
USE_RESPONSES = "use_responses"
USE_CHAT = "use_chat"
NO_ENCRYPTED_REASONING = "no_encrypted_reasoning"
NO_EARLIER_THINKING = "no_earlier_thinking"
NO_EMPTY_MESSAGES = "no_empty_messages"

# For the run's notices, after "calls to model M".
DESCRIPTIONS = {
    NEW_CAP_NAME: "send their output cap as max_completion_tokens",
    OLD_CAP_NAME: "send their output cap as max_tokens",
    NO_SCHEMA: "ask for JSON in the prompt alone, with no schema",
    NO_CACHE_MARKS: "carry no marks for the prompt cache",
    NO_STREAM_USAGE: "do not ask for a stream's usage",
    USE_RESPONSES: "go to the Responses API, as with `api: responses`",
    USE_CHAT: "go to Chat Completions, as with `api: chat`",
    NO_ENCRYPTED_REASONING: "do not ask for encrypted reasoning",
    NO_EARLIER_THINKING: "leave out the signed thinking of earlier turns",
    NO_EMPTY_MESSAGES: "carry a placeholder for each earlier reply that was empty",
}

_UNWANTED = re.compile(
    r"unsupported|not support|n't support|only supported|enabled only|unrecogni[sz]ed|unknown|unexpected|unavailable"
    r"|not (?:permitted|allowed|available|implemented)|extra_forbidden|must be one of|input should be"
)


def workaround_for(status: int, body: bytes) -> str | None:
    """Return the workaround that answers this error, if there is one. `build_request` then takes it."""
    if status not in (400, 422):
        return None
    error = read_provider_error(body)
    words = " ".join((error.parameter, error.message, *sorted(error.labels))).lower()
    if not _UNWANTED.search(words):
        return None
    if re.search(r"stream_options|include_usage", words):
        return NO_STREAM_USAGE
    if re.search(r"prompt_cache_|cache_control", words):
        return NO_CACHE_MARKS
    if re.search(
        r"response_format|json_schema|output_config(?!\.effort)|(?:output|text).format|structured output", words
    ):
        return NO_SCHEMA
    # The name that is refused comes first: "'max_tokens' is not supported. Use 'max_completion_tokens' instead."
    refused = re.search(r"max_(completion_)?tokens", words)
    if not refused or error.says("too large", "at most", "less than", "greater than"):
        return None
    return OLD_CAP_NAME if refused[1] else NEW_CAP_NAME
