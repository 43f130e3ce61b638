"""A conversation's session with the gateway, and the record of the calls that its agent made in each turn."""

import asyncio
import heapq
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from itertools import chain
from secrets import token_urlsafe

from tokenfloor.core.errors import CallFailed, Halted
from tokenfloor.core.transcript import Finish, Message
from tokenfloor.metering.client import MeteredClient, Purpose
from tokenfloor.metering.proxied_call import ProxiedReply, Rejected
from tokenfloor.providers.formats import format_of
from tokenfloor.vendors import Vendor
from tokenfloor_workers.gateway.in_flight import InFlightCall
from tokenfloor_workers.gateway.request import GatewayRequest, refusal_of

# A provider's time is not the agent's doing. But an agent that calls its model in an endless loop must run out of time.
MAX_UNCOUNTED_CALLS = 50


def _covered_seconds(spans: Iterable[tuple[float, float]]) -> float:
    """The length of the union of spans, each a start and an end."""
    total = reached = 0.0
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


class TurnCalls:
    """The model calls of one turn, and what they show of the agent. It may be read while calls are in flight."""

    def __init__(self, client: MeteredClient, purpose: Purpose, earlier_words: str = "", replay: bool = False) -> None:
        """`earlier_words` are the user's in the turn before. In a `replay`, only the journal answers."""
        self._client, self._purpose, self._earlier_words, self._replay = client, purpose, earlier_words, replay
        self.carried_history: bool | None = None  # whether a request held those words, once one could have
        self.models: set[str] = set()  # those that were called, by their names in the config
        self.offered_tools: set[str] = set()
        self.all_tools_listed = True  # no request gave the model tools that it did not name
        self._errors: list[CallFailed | Halted] = []
        self._calls: list[InFlightCall] = []
        self._by_request: defaultdict[bytes, list[InFlightCall]] = defaultdict(list)
        self._results: dict[tuple[InFlightCall, str], Message] = {}

    @property
    def calls(self) -> int:
        """The number of calls, with those answered from the journal and without an SDK's retries."""
        return len(self._calls)

    @property
    def waited_seconds(self) -> float:
        """The time during which at least one call was waiting, for the rate limit or for our retries."""
        return _covered_seconds(sent.cancel_scope.wait for sent in self._calls)

    @property
    def uncounted_seconds(self) -> float:
        """The time that does not count towards the turn's limit: all waits, and the whole of the slowest calls."""
        now = time.monotonic()
        spans = ((sent.cancel_scope.wait[0], sent.ended_at or now) for sent in self._calls)
        slowest = heapq.nlargest(MAX_UNCOUNTED_CALLS, spans, key=lambda span: span[1] - span[0])
        return _covered_seconds(chain(slowest, (sent.cancel_scope.wait for sent in self._calls)))

    @property
    def model_seconds(self) -> float:
        return sum(sent.outcome.seconds for sent in self._calls if isinstance(sent.outcome, ProxiedReply))

    @property
    def tool_messages(self) -> list[Message]:
        """Each reply's tool calls, followed by those of their results that a later request carried."""
        messages = []
        for sent, reply in self._tool_replies():
            for message in reply.messages:
                if message.tool_calls:
                    messages.append(Message(role="assistant", tool_calls=message.tool_calls))
                elif message.role == "tool":  # a hosted tool's result
                    messages.append(message)
            messages += filter(None, (self._results.get((sent, call.id)) for call in reply.tool_calls))
        return messages

    @property
    def replies(self) -> list[tuple[str, Finish | None]]:
        """What the model said each time, and why it stopped."""
        return [
            ("".join(m.text for m in reply.messages if m.role == "assistant"), reply.finish)
            for _, reply in self._replies()
        ]

    @property
    def fault(self) -> Halted | CallFailed | None:
        """The first error that is not the agent's fault. A request that later succeeded does not count."""
        halted = (sent.outcome for sent in self._calls if isinstance(sent.outcome, Halted))
        failed = (same_request[-1].fault for same_request in self._by_request.values())
        unread = (
            CallFailed(f"a reply to the agent cannot be read: {why}", "a reply that cannot be read")
            for why in self._unread()
        )
        others = (refusal_of(error) if isinstance(error, Rejected) else error for error in self._errors)
        return next(halted, None) or next(filter(None, chain(others, failed, unread)), None)

    @property
    def all_answered(self) -> bool:
        return all(isinstance(sent.outcome, ProxiedReply) for sent in self._calls)

    @property
    def not_found(self) -> Rejected | None:
        """The provider's 404 or 405 for the last call or for a side call, if there was one."""
        errors = [*self._errors, *(sent.outcome for sent in self._calls[-1:])]
        return next((error for error in errors if isinstance(error, Rejected) and error.status in (404, 405)), None)

    def note_error(self, error: CallFailed | Halted) -> None:
        """Record the error of a call that was not metered: one that the gateway refused, or a side call."""
        self._errors.append(error)

    def call_for(self, incoming: GatewayRequest) -> InFlightCall:
        """Start a call for the request, or return the call that it is a retry of.

        A request is a retry when the SDK says so, or when the reply to an identical one never reached its client.
        """
        same_request = self._by_request[incoming.identity]
        if orphan := next((sent for sent in same_request if sent.orphaned and sent.joinable), None):
            return orphan
        if incoming.retries and same_request and same_request[-1].joinable:
            return same_request[-1]
        self._note_results(incoming)
        self._note_request(incoming)
        same_request.append(InFlightCall(self._client, self._purpose, incoming))
        if self._replay:
            same_request[-1].cancel_scope.send_no_more()
        self._calls.append(same_request[-1])
        return same_request[-1]

    async def close(self, at_once: bool) -> None:
        """Send nothing more, and wait until each call in flight has its ledger row."""
        for sent in self._calls:
            sent.cancel_scope.send_no_more()
        try:
            if not at_once:
                await self._wait_for_calls()
        finally:
            for sent in self._calls:
                sent.cancel_scope.abandon()
            await self._wait_for_calls()

    async def _wait_for_calls(self) -> None:
        if pending := [sent.task for sent in self._calls if not sent.task.done()]:
            await asyncio.wait(pending)

    def _tool_replies(self) -> list[tuple[InFlightCall, ProxiedReply]]:
        return [(sent, reply) for sent, reply in self._replies() if reply.tool_calls]

    def _replies(self) -> list[tuple[InFlightCall, ProxiedReply]]:
        delivered = sorted((f for f in self._calls if f.delivered_at), key=lambda sent: sent.delivered_at or 0)
        return [
            (f, f.outcome)
            for f in delivered
            if isinstance(f.outcome, ProxiedReply) and (f.outcome.messages or f.outcome.finish)
        ]

    def _unread(self) -> list[str]:
        """The parts of replies that could not be read. Any of them may be a tool call."""
        outcomes = (same_request[-1].outcome for same_request in self._by_request.values())
        return [each.unknown for each in outcomes if isinstance(each, ProxiedReply) and each.unknown and not each.cut]

    def _note_request(self, incoming: GatewayRequest) -> None:
        wire = format_of(incoming.api)
        self.models.add(incoming.model)
        offered = wire.offered_tools(incoming.document)
        self.offered_tools.update(offered or ())
        self.all_tools_listed &= offered is not None
        if self._earlier_words and not self.carried_history and wire.generates:
            self.carried_history = incoming.refers_to(self._earlier_words)

    def _note_results(self, incoming: GatewayRequest) -> None:
        calls = [(sent, call) for sent, reply in self._tool_replies() for call in reply.tool_calls if not call.hosted]
        if any((sent, call.id) not in self._results for sent, call in calls):
            wire = format_of(incoming.api)
            found = wire.results_in(incoming.document, [call for _, call in calls])
            for (sent, call), result in zip(calls, found, strict=True):
                if result:
                    self._results.setdefault((sent, call.id), result)


class GatewaySession:
    """One conversation's access to the gateway: its API key, its model, and the turn under way."""

    def __init__(self, client: MeteredClient, url: str) -> None:
        self.client, self.url = client, url
        self.api_key = f"tf-{token_urlsafe(32)}"
        manifest = client.manifest
        self.model = manifest.suite.arm(manifest.slot(client.claim.number).arm).agent.model  # in the config
        self.shared_key: str | None = None  # what the agent's process sends when a call belongs to no conversation
        self.seen: TurnCalls | None = None  # of the turn under way

    def base_url(self, vendor: Vendor) -> str:
        """The gateway's address, in the form that this vendor's SDK takes."""
        return f"{self.url}/v1" if vendor.url_form in ("as_given", "deployments") else self.url

    @asynccontextmanager
    async def turn(self, purpose: Purpose, earlier_words: str = "", replay: bool = False) -> AsyncIterator[TurnCalls]:
        """Accept calls for one turn. The end of the block waits for those in flight, unless it was cancelled."""
        seen = self.seen = TurnCalls(self.client, purpose, earlier_words, replay)
        cancelled = False
        try:
            yield seen
        except BaseException as error:
            cancelled = not isinstance(error, Exception)
            raise
        finally:
            self.seen = None
            await seen.close(at_once=cancelled)
