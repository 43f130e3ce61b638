"""Streams take turns on the event loop, and lose nothing by it."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tokenfloor.metering.network import Exchange, NoAnswer, Transport

PIECES = [b"%d;" % number for number in range(30)]
LARGE = b"data: 0\n\n" * 400_000  # far more than aiohttp buffers before it pauses reading


@pytest.fixture
async def post():
    ports = set()

    async def stream(request):
        ports.add(request.transport.get_extra_info("peername")[1])
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        if request.path == "/large-gzip":
            response.enable_compression()
        await response.prepare(request)
        if request.path.startswith("/large"):
            await response.write(LARGE)
        for piece in PIECES:
            await response.write(piece)
            await asyncio.sleep(0)
        if request.path == "/broken":
            request.transport.close()
        elif request.path == "/hung":
            await asyncio.sleep(60)
        return response

    app = web.Application()
    app.router.add_post("/{how}", stream)
    async with TestServer(app, handler_cancellation=True) as server, Transport() as transport:

        async def post(path, on_chunk, seconds=30):
            await transport.post(str(server.make_url(path)), {}, b"{}", seconds, Exchange(), on_chunk)

        post.ports = ports
        yield post


async def test_many_streams_arrive_whole_and_their_connections_are_used_again(post):
    for _ in range(2):
        bodies = [bytearray() for _ in range(40)]
        await asyncio.gather(*(post("/whole", body.extend) for body in bodies))
        assert bodies == [b"".join(PIECES)] * 40
    assert len(post.ports) == 40


async def test_what_came_before_a_break_is_handed_on(post):
    bodies = [bytearray() for _ in range(40)]
    ends = await asyncio.gather(*(post("/broken", body.extend) for body in bodies), return_exceptions=True)
    assert {type(end) for end in ends} == {NoAnswer}
    assert bodies == [b"".join(PIECES)] * 40


async def test_a_stream_that_hangs_times_out_unless_its_last_chunk_has_come(post):
    with pytest.raises(NoAnswer, match=r"no answer in 0\.3 s"):
        await post("/hung", lambda chunk: False, seconds=0.3)
    await post("/hung", lambda chunk: chunk.endswith(PIECES[-1]))


async def test_a_fault_in_the_handler_reaches_the_caller(post):
    def handler(chunk):
        if PIECES[20] in chunk:
            raise KeyError("ours")

    with pytest.raises(KeyError, match="ours"):
        await post("/hung", handler)


@pytest.mark.parametrize("path", ["/large", "/large-gzip"])
async def test_a_large_fast_stream_arrives_whole(post, path):
    bodies = [bytearray() for _ in range(3)]
    await asyncio.gather(*(post(path, body.extend) for body in bodies))
    assert all(body == LARGE + b"".join(PIECES) for body in bodies)


async def test_a_cancelled_stream_hands_on_no_more_and_spoils_no_other(post):
    cut, whole = bytearray(), bytearray()

    def cancel(chunk):
        cut.extend(chunk)
        task.cancel()

    task = asyncio.create_task(post("/hung", cancel))
    await asyncio.wait([task])
    before = bytes(cut)
    await post("/whole", whole.extend)
    assert (task.cancelled(), cut, whole) == (True, before, b"".join(PIECES))
