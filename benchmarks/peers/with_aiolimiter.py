"""The openai SDK on its faster transport, under limiters that mirror the provider's buckets and charging rule."""

import json
from typing import Any

import uvloop
from aiolimiter import AsyncLimiter
from conversation import JOB, RETRIES, Json, play_all
from openai import AsyncOpenAI, DefaultAioHttpClient

BUCKET_SHARE = 0.98  # a margin for the time between the limiter and the provider; it is paid once


def limiter(per_minute: float) -> AsyncLimiter:
    seconds = JOB["burst_seconds"] * BUCKET_SHARE
    return AsyncLimiter(per_minute * JOB["allowance_share"] / 60 * seconds, seconds)


def charge(request: Json) -> float:
    """The larger of max_tokens and the prompt, at four characters a token."""
    messages = request["messages"]
    characters = sum(len(message["role"]) + len(message.get("content", "")) for message in messages)
    structured = [request.get("tools"), *(message.get("tool_calls") for message in messages)]
    characters += sum(len(json.dumps(part)) for part in structured if part)
    return max(characters / 4 + 2, request["max_tokens"])


async def main() -> None:
    tokens, requests = limiter(JOB["tokens_per_minute"]), limiter(JOB["requests_per_minute"])
    client = AsyncOpenAI(
        base_url=JOB["base_url"], api_key=JOB["api_key"], max_retries=RETRIES, http_client=DefaultAioHttpClient()
    )

    async def call(**request: Any) -> Json:
        await requests.acquire()
        await tokens.acquire(charge(request))
        return (await client.chat.completions.create(**request)).choices[0].message.to_dict()

    async with client:
        await play_all(call)


uvloop.run(main())
