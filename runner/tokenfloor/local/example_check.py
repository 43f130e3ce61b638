"""`evaluators check`, on the Redis that runs would use."""

import asyncio
from collections.abc import Sequence

from tokenfloor.grading.evaluators import Evaluator, Selection
from tokenfloor.grading.evaluators.listing import ExamplesChecked
from tokenfloor.local.redis_choice import redis_for
from tokenfloor.runs.example_check import check_rubrics
from tokenfloor.spec.config import Config
from tokenfloor.spec.secrets import require_secrets
from tokenfloor.store.connection import connected


def check_on_the_bucket(
    config: Config, selection: Selection, rubrics: Sequence[Evaluator], max_cost_usd: float | None
) -> ExamplesChecked:
    require_secrets(config, list(filter(None, [selection.model])))

    async def check(url: str) -> ExamplesChecked:
        async with connected(url, lease_seconds=config.lease_seconds) as db:
            return await check_rubrics(config, db, selection, rubrics, max_cost_usd)

    with redis_for(config) as url:
        return asyncio.run(check(url))
