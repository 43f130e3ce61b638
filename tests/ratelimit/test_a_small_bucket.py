"""A provider whose bucket holds far less than a minute, behind a config that does not say so."""

from tests.support.in_process import play
from tests.support.project import config_for, suite_of


async def test_it_is_not_taken_for_other_traffic(redis_url, sandbox):
    provider = sandbox(tokens_per_minute=600_000, burst_seconds=1)
    suite = suite_of(scenarios=20, turns=3, agent={"max_tokens": 500})
    summary = (await play(redis_url, config_for(provider), suite)).summary
    assert summary.conversations.passed == 20 and not summary.allowances[0].other_traffic
    assert summary.attempts.refused <= 3 and summary.allowances[0].burst_seconds < 2
