"""A spend cap holds when an agent's own calls are on a tier that costs more than the listed price."""

from decimal import Decimal

import openai
import pytest

from tests.support.mock_provider import RawResponse
from tests.workers.gateway.rig import rigged, say
from tokenfloor.core.errors import Halted

PRIORITY = {"service_tier": "priority"}


@pytest.mark.parametrize(("asked", "monthly"), [(PRIORITY, False), ({"speed": "fast"}, True)])
async def test_under_a_cap_such_a_call_is_not_sent(redis_url, asked, monthly):
    key = {"monthly_cap_usd": 50} if monthly else None
    async with rigged(redis_url, key=key, listed_price=True) as rig, rig.turn() as seen:
        if not monthly:
            await rig.store.set_cap(Decimal(50))
        assert await say(rig.client(), service_tier="flex")
        with pytest.raises(openai.APIStatusError, match="that tier's `price`"):
            await say(rig.client(), extra_body=asked)
        assert isinstance(seen.fault, Halted)
        assert (len(rig.books.calls), await rig.store.state()) == (1, "stopped")


@pytest.mark.parametrize("listed_price", [False, True])
async def test_it_is_sent_with_a_stated_price_or_with_no_cap(redis_url, listed_price):
    async with rigged(redis_url, listed_price=listed_price) as rig, rig.turn():
        if not listed_price:
            await rig.store.set_cap(Decimal(50))
        assert await say(rig.client(), **PRIORITY)
        assert await rig.store.state() == "running"


async def test_a_reply_that_shows_the_tier_is_kept_and_is_the_last(redis_url):
    choice = {"index": 0, "message": {"role": "assistant", "content": "Quick."}, "finish_reason": "stop"}
    body = {"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 2}} | PRIORITY
    async with rigged(redis_url, listed_price=True, intercept=lambda *_: RawResponse(200, body=body)) as rig:
        await rig.store.set_cap(Decimal(50))
        async with rig.turn():
            assert await say(rig.client()) == "Quick."
        assert await rig.store.state() == "stopped"
        assert [(row.status, row.price_incomplete) for row in await rig.ledger()] == [("ok", True)]
