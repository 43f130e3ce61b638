"""The sandbox's server, extended with what only tests need."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tests.support.mock_provider.call_log import CallLog
from tests.support.mock_provider.embeddings import EmbeddingsWire
from tests.support.mock_provider.faults import Cut, Hang
from tokenfloor import sandbox
from tokenfloor.sandbox.openai_wire import ChatWire
from tokenfloor.sandbox.responses_wire import ResponsesWire
from tokenfloor.sandbox.wire import RawResponse


@dataclass(frozen=True)
class Settings(sandbox.Settings):
    secrets: Mapping[str, str] | None = None  # secret to account; None lets anyone in, on one account
    intercept: Callable[[int, dict], RawResponse | Hang | Cut | None] | None = None  # by call number and body


class MockProvider(sandbox.Sandbox):
    """A sandbox that logs calls in `books`, checks secrets, and also serves embeddings and Azure paths.

    `respond` and `intercept` may be set at any time.
    """

    def __init__(self, settings=None):
        super().__init__(settings or Settings())
        self.intercept = self.settings.intercept
        self.books = CallLog()
        self._cuts = {}  # by call number

    def routes(self):
        routes = super().routes()
        for root in ("/v1", "/openai/v1", "/openai/deployments/{deployment}", "/models"):
            routes |= {f"{root}/chat/completions": ChatWire(), f"{root}/embeddings": EmbeddingsWire()}
        return routes | {f"{root}/responses": ResponsesWire() for root in ("/openai/v1", "/openai")}

    async def answer(self, wire, http, call):
        if deployment := http.match_info.get("deployment"):
            call.body["model"] = deployment
        if self.settings.secrets is not None:
            call.account = self.settings.secrets.get(call.secret)
        books = self.books
        books.calls.append(call)
        books.in_flight += 1
        books.peak_in_flight = max(books.peak_in_flight, books.in_flight)
        try:
            match self.intercept(call.number, call.body) if self.intercept else None:
                case RawResponse() as response:
                    return response
                case Hang(seconds):
                    await (asyncio.Event().wait() if seconds is None else asyncio.sleep(seconds))
                case Cut() as cut:
                    self._cuts[call.number] = cut
            return await super().answer(wire, http, call)
        finally:
            books.in_flight -= 1
            call.ended_at = time.monotonic()

    async def stream(self, http, call, headers, events, gap_seconds):
        cut = self._cuts.pop(call.number, None)
        response = await super().stream(http, call, headers, events[: cut and cut.after_events], gap_seconds)
        if cut and cut.hang:
            await asyncio.Event().wait()
        if cut and http.transport:
            http.transport.close()
        return response


def serve_in_thread(settings=None):
    """Run a mock provider in a thread, for the length of a `with` block."""
    return MockProvider(settings).in_thread()
