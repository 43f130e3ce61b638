import asyncio
import json
import shutil

import anthropic
import openai
import pytest

from tests.support import eventually
from tests.support.mock_provider import Cut, Hang, RawResponse
from tests.workers.gateway.rig import APIS, PURPOSE, create, rigged, say
from tokenfloor.core.errors import CallFailed, Halted
from tokenfloor.core.usage import Usage
from tokenfloor_workers.gateway import delivery, in_flight

ONE_AT_ONCE = {"limits": {"max_in_flight": 1}}
BAD = RawResponse(400, body={"error": {"message": "No such tool."}})


async def hold_the_only_place(rig, seconds):
    taken = asyncio.Event()

    async def claim():
        async with rig.metered.report("user", PURPOSE, Usage(input_tokens=1)):
            taken.set()
            await asyncio.sleep(seconds)

    holder = asyncio.create_task(claim())
    await taken.wait()
    return holder


@pytest.mark.parametrize("api", APIS)
async def test_throttling_and_faults_never_reach_the_client(redis_url, api):
    overloaded = f"event: error\ndata: {json.dumps({'type': 'error', 'error': {'type': 'overloaded_error'}})}\n\n"
    script = {
        1: RawResponse(429, {"retry-after-ms": "20"}),
        2: RawResponse(502),
        3: RawResponse(200, {"content-type": "text/event-stream"}, overloaded),
    }
    async with rigged(redis_url, api, intercept=lambda number, _: script.get(number)) as rig:
        async with rig.turn() as seen:
            assert await say(rig.client(api, max_retries=0), api, stream=True)
        assert [row.status for row in await rig.ledger()] == ["refused", "error", "error", "ok"]
        assert (seen.calls, seen.fault) == (1, None)
        assert seen.waited_seconds >= rig.books.calls[2].at - rig.books.calls[0].at


@pytest.mark.parametrize(("api", "stream"), [("chat", False), ("chat", True), ("messages", False)])
async def test_a_wait_outlasts_a_short_timeout(redis_url, api, stream):
    async with rigged(redis_url, api, ONE_AT_ONCE) as rig, rig.turn() as seen:
        client = rig.client(api, timeout=0.6, max_retries=0)
        await say(client, api)
        holder = await hold_the_only_place(rig, 0.9)
        assert await say(client, api, stream)
        assert holder.done()
        assert len(rig.books.calls) == seen.calls == 2


async def test_a_complaint_after_keep_alives_keeps_its_status(redis_url, monkeypatch):
    monkeypatch.setattr(delivery, "KEEP_ALIVE_SECONDS", 0.02)
    async with rigged(redis_url, key=ONE_AT_ONCE, intercept=lambda *_: BAD) as rig, rig.turn():
        # The second client is padded with spaces, and learns the status from its retry.
        for options in ({"max_retries": 0}, {"default_headers": {"X-Stainless-Lang": "js"}}):
            client = rig.client(**options)
            holder = await hold_the_only_place(rig, 0.2)
            with pytest.raises(openai.BadRequestError, match="No such tool"):
                await say(client)
            await holder
        assert len(rig.books.calls) == 2


@pytest.mark.parametrize("stream", [False, True])
async def test_any_client_can_read_a_padded_reply(redis_url, monkeypatch, stream):
    monkeypatch.setattr(delivery, "KEEP_ALIVE_SECONDS", 0.02)
    async with rigged(redis_url, latency_seconds=0.1, respond=lambda _: "Late.") as rig, rig.turn():
        assert await say(rig.client(default_headers={"X-Stainless-Lang": "js"}), stream=stream) == "Late."


NODE_CLIENT = """
const [url, key] = process.argv.slice(1), headers = {authorization: `Bearer ${key}`}, bodies = [];
const agent = new http.Agent({keepAlive: true, maxSockets: 1}), reused = [];
const body = (stream) => JSON.stringify({model: "agent", stream, messages: [{role: "user", content: "Hi"}]});
const post = (stream) => new Promise((resolve, reject) => {
  const request = http.request(url, {method: "POST", headers, agent}, (response) => {
    reused.push(request.reusedSocket);
    require("stream/consumers").text(response).then(resolve, reject);
  });
  request.on("error", reject).end(body(stream));
});
const fetched = async (stream) => (await fetch(url, {method: "POST", headers, body: body(stream)})).text();
(async () => {
  for (const send of [post, fetched]) for (const stream of [true, false, true]) bodies.push(await send(stream));
  console.log(JSON.stringify({bodies, reused}));
  agent.destroy();
})();
"""


@pytest.mark.skipif(not shutil.which("node"), reason="needs node on PATH")
async def test_node_reads_padded_replies_on_one_kept_connection(redis_url, monkeypatch):
    monkeypatch.setattr(delivery, "KEEP_ALIVE_SECONDS", 0.02)
    async with rigged(redis_url, latency_seconds=0.08, respond=lambda _: "Late.") as rig:
        async with rig.turn():
            arguments = ("-e", NODE_CLIENT, f"{rig.gateway.url}/v1/chat/completions", rig.session.api_key)
            node = await asyncio.create_subprocess_exec("node", *arguments, stdout=asyncio.subprocess.PIPE)
            seen = json.loads((await node.communicate())[0])
        assert (seen["reused"], len(rig.books.calls)) == ([False, True, True], 6)
        await rig.assert_books_agree()
    for body in seen["bodies"][1::3]:
        assert body.startswith(" ") and json.loads(body)["choices"][0]["message"]["content"] == "Late."
    for body in seen["bodies"][0::3] + seen["bodies"][2::3]:
        assert body.startswith(": waiting") and body.endswith("data: [DONE]\n\n")


async def test_a_retry_joins_its_call_and_a_repeat_does_not(redis_url):
    async with rigged(redis_url, intercept=lambda number, _: Hang(0.3) if number == 1 else None) as rig:
        client = rig.client()
        async with rig.turn() as seen:
            impatient = asyncio.create_task(say(client))
            await eventually(lambda: rig.books.calls)
            impatient.cancel()
            await eventually(lambda: rig.books.answered)
            await say(client)
            async with rig.post(headers={"x-stainless-retry-count": "1"}, data=compact(rig)) as response:
                assert (await response.json())["id"] == "chatcmpl-1"
            assert len(rig.books.calls) == 1
            await asyncio.gather(say(client), say(client))
        assert len(rig.books.calls) == seen.calls == 3
        await rig.assert_books_agree()


def compact(rig):
    return json.dumps(rig.books.calls[0].body, separators=(",", ":"))


@pytest.mark.parametrize("api", APIS)
async def test_hanging_up_on_a_stream_frees_its_place(redis_url, api):
    async with rigged(redis_url, api, ONE_AT_ONCE, intercept=lambda n, _: Cut(4, hang=True) if n == 1 else None) as rig:
        client = rig.client(api)
        async with rig.turn() as seen:
            async with await create(client, api, stream=True) as stream:
                await anext(stream)
            assert await say(client, api, stream=True)
        cut, whole = await rig.ledger()
        assert (cut.status, cut.estimated, whole.estimated, seen.fault) == ("ok", True, False, None)
        assert cut.usage.input_tokens and cut.usage.output_tokens and cut.cost_usd


async def test_a_call_that_nobody_comes_back_for_is_given_up(redis_url, monkeypatch):
    monkeypatch.setattr(in_flight, "LINGER_SECONDS", 0)
    async with rigged(redis_url, key=ONE_AT_ONCE, intercept=lambda n, _: Hang() if n == 1 else None) as rig:
        client = rig.client()
        async with rig.turn() as seen:
            calls = [asyncio.create_task(say(client)) for _ in range(2)]
            await eventually(lambda: rig.books.calls and seen.calls == 2)
            for call in calls:
                call.cancel()
        async with rig.turn():
            await say(client)
        assert [row.status for row in await rig.ledger()] == ["unconfirmed", "ok"]
        assert len(rig.books.calls) == 2


@pytest.mark.parametrize("api", APIS)
async def test_a_stream_that_the_provider_cuts_is_an_error_and_is_not_replayed(redis_url, api):
    async with rigged(redis_url, api, intercept=lambda number, _: Cut(4) if number == 1 else None) as rig:
        async with rig.turn() as seen:
            with pytest.raises((openai.APIError, anthropic.APIError), match="cut short"):
                await say(rig.client(api), api, stream=True)
        assert isinstance(seen.fault, CallFailed)
        await rig.admit()
        async with rig.turn():
            assert await say(rig.client(api), api, stream=True)
        assert [(row.status, row.estimated) for row in await rig.ledger()] == [("ok", True), ("ok", False)]


async def test_leaving_a_turn_waits_for_its_calls(redis_url):
    async with rigged(redis_url, latency_seconds=0.2) as rig:
        async with rig.turn() as seen:
            background = asyncio.create_task(say(rig.client()))
            await eventually(lambda: rig.books.calls)
        await rig.assert_books_agree()
        assert await background
        assert seen.model_seconds == pytest.approx((await rig.ledger())[0].seconds, abs=0.001)


async def test_a_spent_quota_halts_the_turn(redis_url):
    spent = RawResponse(429, body={"error": {"type": "insufficient_quota", "message": "Out of credit."}})
    async with rigged(redis_url, intercept=lambda *_: spent) as rig, rig.turn() as seen:
        with pytest.raises(openai.APIStatusError, match="Out of credit"):
            await say(rig.client())
        assert isinstance(seen.fault, Halted)
        assert len(rig.books.calls) == 1


async def test_choices_count_against_the_allowance_and_an_images_bytes_do_not(redis_url):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 200_000}}
    async with rigged(redis_url, key={"limits": {"tokens_per_minute": 6000}}) as rig, rig.turn() as seen:
        with pytest.raises(openai.APIStatusError, match="at least 8,000 tokens"):
            await say(rig.client(), n=4, max_tokens=2000)
        assert isinstance(seen.fault, CallFailed)
        assert await say(rig.client(), messages=[{"role": "user", "content": [image]}])
