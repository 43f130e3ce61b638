"""One metered call, which outlives the connection that asked for it so that a retry can join it."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tokenfloor.core.errors import CallFailed, Halted, TokenfloorError
from tokenfloor.metering.adapter import HUNG_UP, Abandoned
from tokenfloor.metering.client import MeteredClient, Purpose
from tokenfloor.metering.proxied_call import ProxiedCall, ProxiedReply, Rejected
from tokenfloor_workers.gateway.request import GatewayRequest, refusal_of

log = logging.getLogger(__name__)

MAX_BACKOFF_SECONDS = 8  # the SDKs' own backoff is 0.5 s, doubling to this
LINGER_SECONDS = 1.5  # beyond that backoff


class Listener:
    """One HTTP connection that is waiting for a call's reply."""

    def __init__(self) -> None:
        self.changed = asyncio.Event()
        self.got_events = False
        self.write: Callable[[bytes], None] | None = None  # once it has caught up with the stream


class InFlightCall:
    """Runs the call as a task, and keeps its stream events and outcome for every connection that listens."""

    def __init__(
        self, client: MeteredClient, purpose: Purpose, incoming: GatewayRequest, journalled: bool = True
    ) -> None:
        self.events: list[bytes] = []
        self.outcome: ProxiedReply | TokenfloorError | None = None
        self.delivered_at: float | None = None  # when a client was first given any of the outcome
        self.ended_at: float | None = None
        self._listeners: list[Listener] = []
        self._abandon_timer: asyncio.TimerHandle | None = None
        adapter = ProxiedCall(incoming.api, incoming.body, incoming.document, incoming.headers, self._add)
        adapter.journalled = journalled
        self._adapter: ProxiedCall | None = adapter
        self.cancel_scope = adapter.cancel_scope
        self.task = asyncio.create_task(self._run(client, incoming.model, adapter, purpose))

    @property
    def joinable(self) -> bool:
        """Whether a retry can be given this call's reply."""
        if self.outcome is None:
            return self.cancel_scope.may_send
        return not isinstance(self.outcome, Abandoned) and not (
            isinstance(self.outcome, ProxiedReply) and self.outcome.cut
        )

    @property
    def orphaned(self) -> bool:
        return not self._listeners and self.delivered_at is None

    @property
    def fault(self) -> Halted | CallFailed | None:
        """The call's error, if the agent is not to blame for it."""
        outcome = self.outcome
        if isinstance(outcome, ProxiedReply):
            ours = outcome.cut and outcome.cut != HUNG_UP and not outcome.model_error
            return CallFailed(f"the provider's stream was cut short: {outcome.cut}") if ours else None
        if isinstance(outcome, Rejected):
            return refusal_of(outcome)
        return outcome if isinstance(outcome, Halted | CallFailed) else None

    def mark_delivered(self) -> None:
        self.delivered_at = self.delivered_at or time.monotonic()

    @contextmanager
    def listen(self, retries: int) -> Iterator[Listener]:
        listener = Listener()
        self._listeners.append(listener)
        if self._abandon_timer:
            self._abandon_timer.cancel()
        try:
            yield listener
        finally:
            self._listeners.remove(listener)
            if self._adapter and not self._listeners:
                # No SDK retries a stream that it has begun to read. But once the model has stopped, its usage is near.
                if listener.got_events and not self._adapter.model_finished:
                    self.cancel_scope.abandon()
                else:
                    seconds = LINGER_SECONDS + min(MAX_BACKOFF_SECONDS, 0.5 * 2**retries)
                    self._abandon_timer = asyncio.get_running_loop().call_later(seconds, self.cancel_scope.abandon)

    async def _run(self, client: MeteredClient, model: str, adapter: ProxiedCall, purpose: Purpose) -> None:
        try:
            self.outcome = await client.call(model, adapter, purpose)
        except TokenfloorError as error:
            self.outcome = error.with_traceback(None)
        except Exception as error:
            log.exception("A call of conversation %s broke", client.conversation)
            self.outcome = CallFailed(f"a bug in tokenfloor: {type(error).__name__}")
        finally:
            self.outcome = self.outcome or Halted("the worker is stopping")
            self._adapter = None  # a turn's requests together grow with the square of its calls
            self.cancel_scope.end_wait()
            self.ended_at = time.monotonic()
            for listener in self._listeners:
                listener.changed.set()

    def _add(self, events: bytes) -> None:
        self.events.append(events)
        for listener in self._listeners:
            if listener.write:
                listener.write(events)
            else:
                listener.changed.set()
