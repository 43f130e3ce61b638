"""How rate limit headers correct the meters."""

import pytest

from tests.ratelimit.skipping_clock import on_a_skipping_clock
from tests.support.bucket import amounts, client, config_with
from tokenfloor.core.limits import LimitReading, LimitReport
from tokenfloor.ratelimit.status import allowances_of
from tokenfloor.ratelimit.ticket import KeyUnusable, Settlement

# So slow a refill that the level stands still for the length of a test.
LIMITS = {"tokens_per_minute": 100, "burst_seconds": 60_000}


def left(tokens, limit=100):
    return LimitReading("tokens", limit=limit, remaining=tokens)


async def level(worker, pool="all"):
    return (await worker.pools())[pool]["meters"]["tokens"]["level"]


async def test_a_timeline_of_reservations_settlements_and_headers(redis_url):
    timeline = [
        # reserved, charged, header, level afterwards
        (1_000, 1_000, left(60_000), 60_000),  # the first reply sets the level
        (5_000, 2_000, left(58_000), 58_000),  # settling refunds
        (1_000, 4_000, None, 54_000),  # or takes more
        (1_000, 1_000, left(70_000), 53_000),  # one high header raises nothing
        (1_000, 1_000, left(30_000), 30_000),  # someone else has drawn
        (1_000, 1_000, left(9_000, limit=50), 9_000),  # a new limit
    ]
    async with client(redis_url, config_with(LIMITS)) as worker:
        for reserved, charged, header, expected in timeline:
            await worker.call(reserved, *filter(None, [header]), charged=charged)
            assert await level(worker) == pytest.approx(expected, abs=20)
            assert (await allowances_of(worker.claim.run))[0].other_traffic is False  # one header is no evidence
        (allowance,) = await allowances_of(worker.claim.run)
    assert (allowance.limit, allowance.stated, allowance.source) == (50, 100, "provider")


async def test_a_stall_of_ours_is_not_taken_for_other_traffic(redis_url):
    async with client(redis_url, config_with(LIMITS)) as worker:
        await worker.call(0, left(100_000))
        async with worker.reserve(1_000) as lease:
            shown, sent_late = LimitReport(readings=(left(80_000),)), lease.granted_at + 7
            await worker.bucket.settle(lease, Settlement("answered", amounts(1_000), shown, sent_at=sent_late))
        assert await level(worker) == pytest.approx(80_000, abs=20)
        assert not (await allowances_of(worker.claim.run))[0].other_traffic


async def test_a_header_does_not_give_back_what_later_calls_hold(redis_url):
    async with client(redis_url, config_with(LIMITS)) as worker:
        await worker.call(0, left(100_000))
        async with worker.reserve(30_000):
            await worker.call(10_000, left(90_000))  # it overtook the other on the way
            assert await level(worker) == pytest.approx(60_000, abs=20)


@pytest.mark.parametrize(("second", "pools"), [(left(99_000), 2), (left(30_000, limit=200), 2), (left(39_000), 1)])
async def test_models_share_a_pool_until_their_headers_differ(redis_url, second, pools):
    async with client(redis_url, config_with(LIMITS)) as worker:
        for _ in range(3):
            await worker.call(1_000, left(40_000))
            await worker.call(1_000, second, model="b")
        assert len(await worker.pools()) == pools
        assert await level(worker) < 40_020


async def test_a_model_leaves_a_pool_that_a_much_lighter_one_leads(redis_url):
    async with client(redis_url, config_with(LIMITS)) as worker:
        for turn in range(1, 9):
            await worker.call(100, left(100_000 - 100 * turn))
            await worker.call(10_000, left(100_000 - 10_000 * turn), model="b")
        assert len(await worker.pools()) == 2


@on_a_skipping_clock
async def test_high_headers_raise_the_level_once_they_have_agreed_for_a_while(redis_url):
    async with client(redis_url, config_with({"tokens_per_minute": 60_000})) as worker:
        await worker.call(0, left(20_000, 60_000))
        levels = []
        for _ in range(18):
            await worker.call(1_000, left(45_000, 60_000), seconds=1)
            levels.append(await level(worker))
    assert max(levels[:14]) < 21_000 and 42_000 < levels[-1] <= 46_000


async def test_a_spent_day_is_an_error_and_not_a_wait(redis_url):
    async with client(redis_url, config_with({"requests_per_day": 2})) as worker:
        await worker.call(1)
        await worker.call(1)
        with pytest.raises(KeyUnusable, match=r"daily limit of 2 requests is used up .*fully restored in 24\.0 hours"):
            await worker.call(1)


async def test_a_fixed_window_gives_nothing_back_until_its_end(redis_url):
    config = config_with({"tokens_per_minute": 6_000, "burst_seconds": 30}, "azure")
    async with client(redis_url, config) as worker:
        shown_at = await worker.call(
            2_900, LimitReading("tokens", limit=6_000, remaining=100, window_ends_in_seconds=0.4)
        )
        granted_at = await worker.call(2_900)
    assert 0.4 <= granted_at - shown_at < 20  # a bucket would have taken 28 s
