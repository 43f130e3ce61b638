"""The viewer in `serve`. tests/reports/test_report_page.py has what does not depend on where its data is from."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.browser import page  # noqa: F401
from tests.support.in_process import play, playing
from tests.support.mock_provider import RawResponse
from tests.support.project import config_for, scripted, suite_of
from tests.support.service import standing
from tests.support.waiting import eventually
from tests.web.rig import TOKEN, leave_waiting, read, served
from tokenfloor.archive import HEAD_FILE, folder_of
from tokenfloor.spec.config import Config
from tokenfloor.web.server import service_app, serving_in_thread
from tokenfloor.web.token import Token

REFUSED = RawResponse(400, body={"error": {"message": "not now"}})
# As Anthropic sends a call: its arguments are an object inside the reply.
PAYS = RawResponse(
    200,
    body='{"type": "message", "role": "assistant", "stop_reason": "tool_use", "usage": {"input_tokens": 9, '
    '"output_tokens": 9}, "content": [{"type": "tool_use", "id": "c", "name": "pay", '
    '"input": {"order": 1234567890123456789, "fee": 1.10, "to": "\\u202e610"}}]}',
)
TOOLS = [{"name": "pay", "description": "Pays.", "parameters": {"type": "object"}, "result": "paid"}]


def said_last(body):
    return json.dumps(body["messages"][-1])


async def test_a_run_reads_the_same_from_redis_and_its_archive_and_damage_is_named(redis_url, sandbox):
    provider = sandbox(intercept=lambda _, body: REFUSED if "broken says 2" in said_last(body) else None)
    config, suite = config_for(provider), suite_of([scripted("fine", 2), scripted("broken", 2), scripted("last")])
    paths = ["conversation?name=broken", "search?q=NOW+broken", "search?q=forbidden", "search?q=turn-1", "results"]

    async def answers(client):
        *found, results = [await read(client, f"/live/runs/trial/{path}") for path in paths]
        return [*found, results["rows"], results["gate"], results["notices"]]

    async with served(redis_url) as client:
        async with playing(redis_url, config, suite) as run:
            await run.ended()
            from_redis = await answers(client)
        assert await answers(client) == from_redis
        broken, *hits, rows, gate, notices = from_redis
        assert [sorted(each["numbers"]) for each in hits] == [[1], [0, 2], []]
        assert [row["status"] for row in rows] == ["passed", "errored", "passed"]
        assert (gate["word"], notices) == ("Incomplete", [])
        last = broken["turns"][-1]
        assert (last["unanswered"], last["steps"][0]["text"]) == (True, "broken says 2")
        assert broken["problems"][0]["at"] == "turn-2"

        provider.intercept = None
        await play(redis_url, config)
        resumed = await read(client, "/live/runs/trial/conversation?name=broken")
        assert resumed["status"] == "passed" and "unanswered" not in resumed["turns"][-1]

        transcripts = folder_of("trial") / "transcripts.jsonl"
        whole = transcripts.read_text().splitlines(keepends=True)
        for damaged in ([*whole[:2], whole[2][:40]], whole[:2]):
            transcripts.write_text("".join(damaged))
            assert "1 transcript cannot be read" in (await read(client, "/live/runs/trial/results"))["notices"][0]
            assert "damaged" in (await read(client, "/live/runs/trial/conversation?name=last"))["missing"]
            assert len((await read(client, "/live/runs/trial/conversation?name=fine"))["turns"]) == 2


@pytest.mark.slow
def test_the_page_follows_a_run_to_its_gate_and_keeps_the_readers_place(page, redis_url, sandbox):  # noqa: F811
    provider = sandbox(intercept=lambda _, body: PAYS if "payer says 1" in said_last(body) else None)
    payer = scripted("payer", checks=[{"tool": "pay", "argument": "fee", "at_most": 1}])
    scenarios = [payer, *(scripted(f"case-{number}") for number in range(55))]
    config = config_for(provider, "anthropic")
    suite = suite_of(scenarios, agent={"tools": TOOLS}, gate={"pass_rate": 0.5, "max_cost_usd": 0.000001})

    async def finish():
        async with standing(redis_url, config):
            await eventually((folder_of("trial") / HEAD_FILE).exists)

    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    server = Config(keys={}, models={}, redis_url=redis_url)
    with ThreadPoolExecutor() as thread, serving_in_thread(service_app, server, 0, Token(TOKEN, True)) as address:
        thread.submit(asyncio.run, leave_waiting(redis_url, config, suite)).result()
        page.goto(f"{address}/?token={TOKEN}")
        page.goto(f"{address}/#/runs/trial?sort=name&page=2")
        page.focus(".rows a:text-is('case-52')")
        thread.submit(asyncio.run, finish()).result()
        page.wait_for_selector(".gate.failed")
        assert "$" in page.inner_text(".gate") and "Page 2 of 2" in page.inner_text(".pager")
        assert page.inner_text(":focus") == "case-52" and page.locator(".rows .pill.passed").count() == 5

        page.click(".rows a:text-is('payer')")
        assert '{"order": 1234567890123456789, "fee": 1.10, "to": "\\u202e610"}' in page.inner_text(".call.broke:focus")
        page.go_back()
        page.wait_for_selector(".rows a:text-is('payer'):focus")
        assert "Page 2 of 2" in page.inner_text(".pager")

        page.fill("[name=q]", "1.10 PAID")
        page.wait_for_selector(".total:text-is('1 of 56')")
        page.reload()
        page.click(".rows tbody a")
        assert page.inner_text("mark:focus") == "1.10"
        page.goto(f"{address}/#/runs/trial/conversations/3")  # as 0.1.0 linked to it
        page.wait_for_selector("h2:has-text('case-2')")
        page.goto(f"{address}/#/runs/trial/conversations/nobody")
        page.wait_for_selector("[role=alert]:has-text('no conversation named nobody')")
        assert not complaints

        page.route("**/conversation?*", lambda route: route.abort(), times=1)
        page.evaluate("window.watch = new MutationObserver(() => (window.shown += results.innerText))")
        page.evaluate("watch.observe(results, {childList: true})")
        page.goto(f"{address}/#/runs/trial/conversations/case-7")
        page.wait_for_selector("h2:has-text('case-7')")
        assert "does not answer" not in page.evaluate("window.shown")
        page.goto("about:blank")
