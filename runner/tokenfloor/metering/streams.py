"""Reads streamed responses, so that hundreds of open streams do not hold up a call that is just starting.

A call needs about twenty turns of the event loop to reach its first chunk. If each turn also handled every chunk that
had come, a busy process would make it wait twenty times for all the other streams. So streams take turns, one in each
turn of the loop. A stream that has to wait then hands on several chunks at once, which costs less.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import cast

import aiohttp

MAX_WAIT_SECONDS = 0.1  # a stream that has waited this long goes at once, so that an overload starves none
LAST_BYTES_SECONDS = 0.1
MAX_STREAM_BYTES = 128 * 2**20

ChunkHandler = Callable[[bytes], bool]  # takes a chunk of a stream, and says whether it was the last


class Streams:
    """A process's open streams, and the queue of those that have unread chunks."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._ready: deque[tuple[float, _Stream]] = deque()  # each with the time by which it must have its turn

    async def read(self, response: aiohttp.ClientResponse, on_chunk: ChunkHandler) -> None:
        """Give the response's body to `on_chunk`, until the body ends or `on_chunk` has had enough."""
        await _Stream(response, on_chunk, self._enqueue).read()

    def _enqueue(self, stream: "_Stream") -> None:
        if not self._ready:
            self._loop.call_soon(self._serve)
        self._ready.append((time.monotonic() + MAX_WAIT_SECONDS, stream))

    def _serve(self) -> None:
        due, now = [self._ready.popleft()], time.monotonic()
        while self._ready and self._ready[0][0] < now:
            due.append(self._ready.popleft())
        if self._ready:
            self._loop.call_soon(self._serve)
        for _, stream in due:
            stream.take_turn()


class _Stream(asyncio.Protocol):
    """One stream. It stands between the socket and aiohttp's protocol, to learn of a chunk without waking a task."""

    def __init__(
        self, response: aiohttp.ClientResponse, on_chunk: ChunkHandler, enqueue: Callable[["_Stream"], None]
    ) -> None:
        self._content, self._on_chunk, self._enqueue = response.content, on_chunk, enqueue
        self._transport = response.connection and response.connection.transport
        self._begun = self._queued = self._over = False

    async def read(self) -> None:
        if self._transport:  # there is none when the whole body came with the headers
            self._protocol = cast(asyncio.Protocol, self._transport.get_protocol())
            self._transport.set_protocol(self)
            self._content.on_eof(self._step_aside)  # the connection goes back to the pool then
        try:
            self._hand_on()
            await self._content.wait_eof()
            self._hand_on()
        except (aiohttp.ClientError, TimeoutError):
            if not self._over:
                raise
        finally:
            self._over = True
            self._step_aside()

    def take_turn(self) -> None:
        self._queued = False
        try:
            self._hand_on()
        except Exception as error:
            self._content.set_exception(error)

    def data_received(self, data: bytes) -> None:
        self._protocol.data_received(data)
        if not self._begun:
            self.take_turn()
        elif not self._queued:
            self._queued = True
            self._enqueue(self)

    def eof_received(self) -> bool | None:
        return self._protocol.eof_received()

    def connection_lost(self, error: Exception | None) -> None:
        self.take_turn()  # aiohttp gives out nothing more once it has an error
        self._transport = None
        self._protocol.connection_lost(error)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()

    def _hand_on(self) -> None:
        while not self._over and (chunk := self._content.read_nowait()):
            if self._content.total_bytes > MAX_STREAM_BYTES:
                raise aiohttp.ClientPayloadError(f"the stream is longer than {MAX_STREAM_BYTES // 2**20} MB")
            self._begun, self._over = True, self._on_chunk(chunk)
            if self._over:  # wait a moment for the body's end, so that the connection can be used again
                asyncio.get_running_loop().call_later(LAST_BYTES_SECONDS, self._content.set_exception, TimeoutError())

    def _step_aside(self) -> None:
        if self._transport:
            self._transport.set_protocol(self._protocol)
            self._transport = None
