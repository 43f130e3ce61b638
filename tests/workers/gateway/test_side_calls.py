import openai
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support.project import SECRET
from tests.workers.gateway.rig import HELLO, rigged

USAGE = {"input_tokens": 900, "output_tokens": 40, "total_tokens": 940}


@pytest.fixture
async def provider():
    """Answers any path, after the statuses in `faults`."""

    async def answer(request):
        body = await request.json() if request.can_read_body else {}
        server.asked.append((request.method, request.path, body.get("model")))
        assert SECRET in (request.headers.get("x-api-key") or request.headers["authorization"])
        if server.faults:
            return web.json_response({"error": {"message": f"No, {SECRET}"}}, status=server.faults.pop(0))
        if request.path.endswith("/compact"):
            items = [{"type": "compaction", "id": "cmp_1", "encrypted_content": "x"}]
            return web.json_response({"id": "r", "object": "response.compaction", "output": items, "usage": USAGE})
        return web.json_response({"id": "x", "data": [], "input_tokens": 9, "results": [{"flagged": False}]})

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with TestServer(app) as server:
        server.asked, server.faults = [], []
        yield server


async def test_free_calls_pass_with_no_ledger_row_and_compaction_is_metered(redis_url, provider):
    async with rigged(redis_url, key={"base_url": str(provider.make_url("/v1"))}) as rig, rig.turn() as seen:
        client, provider.faults = rig.client(), [503]
        await client.models.list()
        await client.models.retrieve("judge")
        assert (await client.responses.input_tokens.count(model="judge", input="Hi")).input_tokens == 9
        assert not (await client.moderations.create(model="omni-moderation-latest", input="Hi")).results[0].flagged
        assert (seen.calls, await rig.ledger()) == (0, [])
        await client.responses.compact(model="agent", input=HELLO)
        [row] = await rig.ledger()
        assert (row.usage.input_tokens, row.usage.output_tokens, row.estimated, seen.fault) == (900, 40, False, None)
    assert provider.asked[1:] == [
        ("GET", "/v1/models", None),
        ("GET", "/v1/models/grader-2", None),
        ("POST", "/v1/responses/input_tokens", "grader-2"),
        ("POST", "/v1/moderations", "omni-moderation-latest"),
        ("POST", "/v1/responses/compact", "agent"),
    ]


async def test_anthropics_count_passes_and_the_other_sdk_is_refused(redis_url, provider):
    async with rigged(redis_url, "messages", {"base_url": str(provider.make_url(""))}) as rig, rig.turn() as seen:
        client = rig.client("messages")
        assert (await client.messages.count_tokens(model="judge", messages=HELLO)).input_tokens == 9
        await client.models.list()
        assert seen.fault is None
        with pytest.raises(openai.BadRequestError):
            await rig.client().moderations.create(input="Hi")
        assert "has no moderations" in str(seen.fault)
    assert provider.asked == [("POST", "/v1/messages/count_tokens", "grader-2"), ("GET", "/v1/models", None)]


@pytest.mark.parametrize(("status", "is_ours"), [(400, False), (401, True)])
async def test_a_side_call_that_fails_for_our_key_errors_the_turn(redis_url, provider, status, is_ours):
    async with rigged(redis_url, key={"base_url": str(provider.make_url("/v1"))}) as rig, rig.turn() as seen:
        provider.faults = [status]
        with pytest.raises(openai.APIStatusError) as raised:
            await rig.client().moderations.create(input="Hi")
        assert SECRET not in str(raised.value)
        assert (seen.fault is not None) == is_ours
