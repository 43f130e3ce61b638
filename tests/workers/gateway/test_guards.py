import io
import json

import anthropic
import openai
import pytest
from aiohttp import web

from tests.support.mock_provider import RawResponse
from tests.support.project import SECRET
from tests.workers.gateway.rig import HELLO, rigged, say
from tokenfloor_workers.gateway.request import MAX_BODY_BYTES


async def test_only_a_live_token_in_a_turn_gets_through(redis_url):
    async with rigged(redis_url) as rig:
        assert rig.gateway.url.startswith("http://127.0.0.1:")
        with rig.gateway.admit(rig.metered) as over:
            pass
        with pytest.raises(openai.PermissionDeniedError, match="only while"):
            await say(rig.client())
        async with rig.turn():
            for token in (over.api_key, SECRET, rig.session.api_key[:-1]):
                with pytest.raises(openai.AuthenticationError):
                    await say(rig.client(api_key=token))
        assert not rig.books.calls


async def test_an_added_route_needs_a_token_too(redis_url):
    async def echo(session, request):
        return web.Response(text=session.client.conversation + await request.text())

    async with rigged(redis_url) as rig:
        rig.gateway.add_route("/echo", echo)
        async with rig.post("/echo", data="!") as let_in, rig.post("/echo", {"api-key": "no"}) as kept_out:
            assert (await let_in.text(), kept_out.status) == ("case-0!", 401)


async def test_a_bad_request_is_explained_and_not_sent(redis_url):
    chat, good = "/v1/chat/completions", {"model": "agent", "messages": HELLO}
    cases = [
        (chat, b"[", 400, "JSON object"),
        (chat, good | {"model": "other"}, 404, "judge (grader-2)"),
        (chat, good | {"stream": 1}, 400, "true or false"),
        (chat, b" " * (MAX_BODY_BYTES + 1), 413, "32 MB"),
        ("/v1/messages", good, 400, "does not support the Messages API"),
        ("/v1/responses", good | {"background": True}, 400, "cannot be metered"),
        ("/v1/files", good, 404, "POST /v1/files is not forwarded"),
    ]
    async with rigged(redis_url) as rig, rig.turn() as seen:
        for path, body, status, words in cases:
            data = io.BytesIO(body if isinstance(body, bytes) else json.dumps(body).encode())
            async with rig.post(path, data=data) as response:
                assert response.status == status
                assert words in (await response.json())["error"]["message"]
                assert (seen.fault is None) == (body == b"["), "only what any provider refuses is left to the agent"
        assert "'other' is not in the config" in str(seen.fault)
        assert rig.books.calls == []


@pytest.mark.parametrize(("api", "status"), [("chat", 400), ("messages", 400), ("responses", 404)])
async def test_the_providers_complaint_comes_back_without_the_secret(redis_url, api, status):
    error = {"type": "invalid_request_error", "param": "tools", "message": f"Bad for {SECRET},\nsk-te***c7e2"}
    async with rigged(redis_url, api, intercept=lambda *_: RawResponse(status, body={"error": error})) as rig:
        async with rig.turn() as seen:
            with pytest.raises((openai.APIStatusError, anthropic.APIStatusError)) as raised:
                await say(rig.client(api), api)
        assert raised.value.status_code == status
        assert raised.value.response.json() == {"error": error | {"message": "Bad for [secret],\n[secret]"}}
        assert (seen.fault, len(rig.books.calls), await rig.store.state()) == (None, 1, "running")


@pytest.mark.parametrize("step", [1, 3, 7, 100])
async def test_a_secret_in_pieces_is_kept_out_of_a_stream(redis_url, step):
    text = f"A task-test: sk-te, then {SECRET}. Ask-t"
    chunks = [{"delta": {"content": text[at : at + step]}} for at in range(0, len(text), step)]
    chunks.append({"delta": {}, "finish_reason": "stop"})
    body = "".join(f"data: {json.dumps({'choices': [chunk]})}\r\n\r\n" for chunk in chunks) + "data: [DONE]"
    async with rigged(
        redis_url, intercept=lambda *_: RawResponse(200, {"content-type": "text/event-stream"}, body)
    ) as rig:
        for _ in ("live", "replayed"):
            async with rig.turn():
                said = await say(rig.client(), stream=True)
            before, _, after = said.partition("[secret]")
            assert before.startswith("A task-test: sk-te, then ") and "A task-test: sk-te, then sk-".startswith(before)
            assert after == ". Ask-t"
            await rig.admit()
