"""Tests can bend the sandbox while it runs, and read its books."""

import asyncio

import aiohttp
import pytest

from tests.support import eventually
from tests.support.mock_provider import Hang, MockProvider, RawResponse, Settings, serve_in_thread

BODY = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}


async def post(provider, body=BODY):
    async with aiohttp.request("POST", f"{provider.url}/v1/chat/completions", json=body) as response:
        return response.status, response.headers, await response.text()


async def test_an_intercepted_call_gets_the_raw_response_and_costs_nothing():
    async with MockProvider() as provider:
        provider.intercept = lambda number, body: (
            RawResponse(503, {"retry-after": "2"}, "busy") if number == 1 else None
        )
        status, headers, text = await post(provider)
        assert (status, headers["retry-after"], text) == (503, "2", "busy")
        provider.respond = lambda body: "Scripted."
        assert "Scripted." in (await post(provider))[2]
    assert [call.number for call in provider.books.answered] == [2]


async def test_hung_calls_are_in_flight_until_their_clients_leave(sandbox):
    provider = sandbox(intercept=lambda number, body: Hang())
    calls = [asyncio.create_task(post(provider)) for _ in range(3)]
    await eventually(lambda: provider.books.in_flight == 3)
    for call in calls:
        call.cancel()
    await eventually(lambda: provider.books.in_flight == 0)
    assert provider.books.peak_in_flight == 3
    assert [call.status for call in provider.books.calls] == [None] * 3


async def test_a_crowd_gets_no_more_than_the_bucket_holds(sandbox):
    provider = sandbox(requests_per_minute=1, burst_seconds=300, headers=False, latency_seconds=0.01)
    replies = await asyncio.gather(*(post(provider) for _ in range(20)))
    assert (len(provider.books.answered), len(provider.books.refused), provider.books.answered_twice) == (5, 15, 4)
    assert not [name for _, headers, _ in replies for name in headers if "ratelimit" in name.lower()]


@pytest.mark.parametrize("body", [[], {"model": "m"}, BODY | {"messages": [1]}, BODY | {"max_tokens": "many"}])
async def test_a_body_of_the_wrong_shape_is_a_bad_request(sandbox, body):
    assert (await post(sandbox(), body))[0] == 400


def test_a_port_in_use_is_reported_to_the_caller(sandbox):
    port = int(sandbox().url.rpartition(":")[2])
    with pytest.raises(OSError, match="in use"), serve_in_thread(Settings(port=port)):
        pass
