from decimal import Decimal

import pytest

from tests.workers.gateway.rig import PURPOSE, rigged
from tokenfloor.core.errors import AgentFailed, CallFailed
from tokenfloor.core.usage import Usage

BUDGET = Usage(input_tokens=5000, output_tokens=500)


async def test_the_agents_word_is_billed_or_else_its_budget(redis_url):
    async with rigged(redis_url, key={"limits": {"max_in_flight": 1}}) as rig:
        async with rig.metered.report("agent", PURPOSE, BUDGET, requests=3) as report:
            report.usage = Usage(input_tokens=1000, output_tokens=100)
        with pytest.raises(AgentFailed):
            async with rig.metered.report("agent", PURPOSE, BUDGET):
                raise AgentFailed("it broke")
        assert [(row.status, row.reported, row.estimated, row.cost_usd) for row in await rig.ledger()] == [
            ("ok", True, False, Decimal("0.0028")),
            ("ok", True, True, Decimal("0.014")),
        ]


async def test_a_budget_draws_on_the_allowance(redis_url):
    async with rigged(redis_url, key={"limits": {"tokens_per_minute": 4000}}) as rig:
        with pytest.raises(CallFailed, match="5,000 tokens"):
            async with rig.metered.report("agent", PURPOSE, BUDGET):
                pass
        async with rig.metered.report("agent", PURPOSE, BUDGET, requests=2):  # each of its calls fits
            pass
        assert len(await rig.ledger()) == 1
