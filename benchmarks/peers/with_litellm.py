"""The LiteLLM Router: retries in one process, and in several its dynamic queue as well, shared through Redis.

Its tpm and rpm settings are left out: they count each model apart, and the provider has one allowance for all three.
"""

import asyncio
from typing import Any

import litellm
import uvloop
from conversation import JOB, RETRIES, Json, play_all

litellm.suppress_debug_info = True
SHARED = {
    "redis_url": JOB["redis_url"],
    "default_priority": 0,
    "dynamic_queue": {"enabled": True, "queue_timeout": 900, "max_waiting": 64},  # the longest that it allows
}


async def main() -> None:
    address = {"api_base": JOB["base_url"], "api_key": JOB["api_key"]}
    router = litellm.Router(
        model_list=[
            {"model_name": name, "litellm_params": {"model": f"openai/{name}", **address}, "model_info": {"id": name}}
            for name in ("agent", "user", "judge")
        ],
        num_retries=RETRIES,
        disable_cooldowns=True,  # a model has one deployment, so there is none to move to
        **(SHARED if JOB["redis_url"] else {}),
    )

    async def call(**request: Any) -> Json:
        for _ in range(RETRIES):
            try:
                return (await router.acompletion(**request)).choices[0].message.model_dump(exclude_none=True)
            except litellm.ServiceUnavailableError:  # a full queue, which the Router does not retry
                await asyncio.sleep(1)
        raise RuntimeError("the Router's queue stayed full")

    await play_all(call)


uvloop.run(main())
