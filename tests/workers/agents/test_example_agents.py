import re
import shutil
from pathlib import Path

import pytest
import yaml

from tests.support.books import assert_books_agree
from tests.support.in_process import play
from tests.support.mock_provider import Answer, read_request
from tests.support.project import config_for

EXAMPLES = Path(__file__).parents[3] / "config/agents"


async def play_example(name, provider, redis_url):
    suite = yaml.safe_load((EXAMPLES / name / "suite.yaml").read_text("utf-8")) | {"folder": str(EXAMPLES / name)}
    config = config_for(provider)
    config["models"]["small"] = config["models"].pop("agent")
    return await play(redis_url, config, suite)


def clerk_who_cannot_say_no(body):
    messages = read_request(body).messages
    order, last = {"order_id": re.search(r"[AB]\d", messages[0].text)[0]}, messages[-1].text
    if len(messages) == 1:
        return Answer(tool_calls=[("find_order", order)])
    return Answer(tool_calls=[("refund", order)]) if " 3 days old" in last or "exception" in last else "I see."


async def test_the_agents_sdk_clerk_is_judged_by_its_database(sandbox, redis_url, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    provider = sandbox(respond=clerk_who_cannot_say_no)
    archive = await play_example("refunds", provider, redis_url)
    assert [(outcome.status, outcome.problems) for outcome in archive.outcomes()] == [
        ("passed", ()),
        ("failed", ("shop:refunded_as_expected: the refunds are ['B2']",)),
    ]
    first = next(archive.transcripts()).turns[0]  # the clerk returns only text
    assert [(call.name, first.result_of(call).text) for call in first.tool_calls] == [
        ("find_order", "40.0 euros, 3 days old"),
        ("refund", "Refunded."),
    ]
    assert_books_agree(archive, provider)
    assert not list(tmp_path.glob("shop-*"))


@pytest.mark.skipif(not shutil.which("node"), reason="needs node on PATH")
async def test_the_node_agent_plays_both_arms(sandbox, redis_url):
    def respond(body):
        messages = read_request(body).messages
        return Answer(tool_calls=[("track", {"parcel": "P7"})]) if len(messages) == 1 else messages[-1].text

    provider = sandbox(respond=respond)
    archive = await play_example("node", provider, redis_url)
    assert {arm: counts.passed for arm, counts in archive.summary.arms.items()} == {"brief": 1, "warm": 1}
    assert archive.summary.usage.calls == 6
    assert_books_agree(archive, provider)
