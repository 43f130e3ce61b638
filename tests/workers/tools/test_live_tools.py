import socket
import time
from decimal import Decimal

import pytest

from tests.support.in_process import load, play
from tests.support.mock_provider import RawResponse
from tests.support.project import config_for, suite_of
from tests.workers.tools.rig import asking, live_calls, obeying, problems, replies, serving, shop_suite
from tokenfloor.archive import folder_of
from tokenfloor.core.errors import InputError

LISBON = {"city": "Lisbon"}


@pytest.fixture
def config(sandbox):
    return config_for(sandbox(respond=obeying))


async def test_a_table_answers_by_arguments(redis_url, config):
    rows = [{"when": {"who": {"id": 7}}, "result": {"name": "Ada"}}, {"when": {"all": True}, "error": "Too many."}]
    calls = [("find", {"who": {"id": 7, "more": 1}}), ("find", {"all": True}), ("find", {"all": 1})]
    run = await play(
        redis_url, config, suite_of([asking("a", calls)], agent={"tools": [{"name": "find", "results": rows}]})
    )
    assert replies(run) == {"a": ['{"name": "Ada"} | Too many. | Nothing matches these arguments.']}


async def test_a_function_gets_arguments_clock_and_data_and_its_fee_is_billed_apart(redis_url, config, tmp_path):
    calls = [("fare", LISBON), ("fare", {"city": "Atlantis"}), ("book", LISBON), ("book", LISBON)]
    suite = shop_suite(tmp_path, [asking("a", calls, data={"tier": "gold"})], clock="2026-03-03T09:00:00Z")
    run = await play(redis_url, config, suite)
    fare = '{"price": 600, "day": "2026-03-03", "tier": "gold"}'
    assert replies(run) == {"a": [f"{fare} | LookupError: no such city | booked Lisbon | booked Lisbon"]}
    summary = run.summary
    assert (summary.usage.calls, summary.tools.calls, summary.tools.cost_usd) == (5, 4, Decimal("0.5"))
    assert summary.cost_usd == summary.roles["agent"].cost_usd + Decimal("0.5")
    assert summary.cost_usd == sum(row.cost_usd for row in run.ledger())


async def test_a_tool_that_is_out_of_reach_errors_its_conversation_alone(redis_url, config, tmp_path):
    with socket.socket() as closed, serving(lambda body: (body["arguments"]["status"], "so it goes")) as url:
        closed.bind(("127.0.0.1", 0))
        tools = [
            {"name": "web", "url": url},
            {"name": "down", "url": f"http://127.0.0.1:{closed.getsockname()[1]}/"},
            {"name": "stall", "python": "shop:stall", "timeout_seconds": 0.2},
        ]
        scenarios = [asking(str(status), [("web", {"status": status})]) for status in (200, 422, 404, 503)]
        scenarios += [asking(name, [(name, {})]) for name in ("down", "stall")]
        run = await play(redis_url, config, shop_suite(tmp_path, scenarios, tools))
    assert replies(run) == {"200": ["so it goes"], "422": ['"so it goes"']}
    causes = {"404": "HTTP 404", "503": "HTTP 503", "down": "be reached", "stall": "in 0.2 s"}
    assert problems(run).keys() == causes.keys()
    for name, problem in problems(run).items():
        assert problem.startswith("errored") and causes[name] in problem
    assert (run.summary.tools.calls, run.summary.attempts.unconfirmed) == (2, 1)


async def test_workers_share_one_cap(redis_url, config, tmp_path):
    with serving(lambda _: (200, "ok")) as url:
        tools = [{"name": "web", "url": url, "calls_per_second": 20}]
        suite = shop_suite(tmp_path, [asking(f"s{n}", [("web", {"n": n})] * 2) for n in range(9)], tools)
        started = time.monotonic()
        run = await play(redis_url, config, suite, workers=3, capacity=3)
    sent = sorted(row.at.timestamp() for row in run.ledger() if row.role == "tool")
    assert len(sent) == 18
    assert time.monotonic() - started >= 17 / 20
    assert sent[-1] - sent[0] >= 17 / 20 - 0.25


async def test_a_resumed_turn_does_not_book_again(redis_url, sandbox, tmp_path):
    refusal = RawResponse(400, body={"error": {"message": "not now"}})
    config = config_for(sandbox(respond=obeying, intercept=lambda number, _: refusal if number == 4 else None))
    suite = shop_suite(tmp_path, [asking("a", [("book", LISBON)], [("book", LISBON)])], cassettes={"mode": "record"})
    assert (await play(redis_url, config, suite)).summary.conversations.errored == 1
    run = await play(redis_url, config)
    assert (run.summary.conversations.passed, run.summary.tools.cost_usd) == (1, Decimal("0.5"))
    assert len(live_calls(tmp_path)) == 2
    again = await play(redis_url, config, suite | {"cassettes": {}}, run_id="again")
    assert (replies(again), live_calls(tmp_path)) == (replies(run), [])


async def test_a_write_whose_answer_was_lost_is_sent_again_only_if_idempotent(redis_url, config, tmp_path):
    seen = {"pay": [], "put": []}

    def hang_up_once(body):
        seen[body["tool"]].append(body["call_id"])
        return (200, "done") if len(seen[body["tool"]]) > 1 else None

    with serving(hang_up_once) as url:
        tools = [{"name": "pay", "url": url}, {"name": "put", "url": url, "idempotent": True}]
        await play(redis_url, config, shop_suite(tmp_path, [asking(name, [(name, {})]) for name in seen], tools))
        run = await play(redis_url, config)
    assert (len(seen["pay"]), seen["put"]) == (1, [seen["put"][0]] * 2)
    assert list(problems(run)) == ["pay"]
    assert "may have taken effect" in problems(run)["pay"]


async def test_a_secret_header_is_sent_and_never_kept(redis_url, config, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_AUTH", "Bearer shop-secret-1")
    heard, variables = [], {"sent": "SHOP_AUTH", "unset": "NO_SUCH_VARIABLE", "providers": "SANDBOX_KEY"}
    with serving(lambda _: (200, "Welcome, shop-secret-1"), heard) as url:
        tools = [{"name": n, "url": url, "headers": {"Authorization": {"env": v}}} for n, v in variables.items()]
        run = await play(redis_url, config, shop_suite(tmp_path, [asking(n, [(n, {})]) for n in variables], tools))
    assert [headers["Authorization"] for headers in heard] == ["Bearer shop-secret-1"]
    assert replies(run) == {"sent": ["Welcome, [secret]"]}
    assert "not set" in problems(run)["unset"] and "must not be sent to this address" in problems(run)["providers"]
    assert not any(b"shop-secret" in file.read_bytes() for file in folder_of("trial").iterdir())


async def test_a_write_in_flight_when_its_process_is_killed_is_not_made_again(redis_url, config, tmp_path):
    suite = shop_suite(tmp_path, [asking("a", [("pay", {})])], [{"name": "pay", "python": "shop:pay_and_die"}])
    await play(redis_url, config, suite)
    run = await play(redis_url, config)
    assert (len(live_calls(tmp_path)), run.summary.attempts.unconfirmed) == (1, 1)
    assert "may have taken effect" in problems(run)["a"]


@pytest.mark.parametrize(
    ("tool", "cause"),
    [
        ({"url": "http://127.0.0.1:1/", "headers": {"Authorization": "Bearer abc"}}, "write {env: VARIABLE}"),
        ({"result": 1, "fee_usd": 1}, "would do nothing"),
        ({"python": "a:b", "results": [{"when": {}, "result": 1}]}, "keep one"),
        ({"results": [{"when": {}}]}, "needs a `result`"),
        ({"parameters": {"properties": {"city": {}}}, "results": [{"when": {"citty": 1}, "result": 1}]}, "'city'"),
    ],
)
def test_a_tool_that_cannot_mean_what_it_says_is_refused(config, tool, cause):
    with pytest.raises(InputError, match=cause):
        load(config, suite_of(agent={"tools": [{"name": "t", **tool}]}))
