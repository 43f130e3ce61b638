"""A plain script on the openai SDK, with its default settings and no limiter."""

import asyncio
from typing import Any

from conversation import JOB, Json, play_all
from openai import AsyncOpenAI


async def main() -> None:
    async with AsyncOpenAI(base_url=JOB["base_url"], api_key=JOB["api_key"]) as client:

        async def call(**request: Any) -> Json:
            return (await client.chat.completions.create(**request)).choices[0].message.to_dict()

        await play_all(call)


asyncio.run(main())
