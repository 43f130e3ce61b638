"""One attempt's stream on its way to a client, event by event."""

from collections.abc import Callable

from tokenfloor.metering.censor import Censor
from tokenfloor.metering.credentials import Credentials
from tokenfloor.providers.assembly import Assembly
from tokenfloor.providers.events import Event, Splitter
from tokenfloor.providers.request import Api


class Relay:
    """Two things wait. The opening waits for the first content, so that an early error can be retried unseen.

    The closing event waits in `unsent` for the journal, so that no client acts on a reply that could be lost.
    """

    def __init__(
        self, api: Api, send: Callable[[bytes], None], hide_usage: bool, credentials: Credentials | None
    ) -> None:
        self._send, self._hide_usage, self._credentials = send, hide_usage, credentials
        self._splitter = Splitter()
        self._censor = Censor(credentials.long_secrets if credentials else [])
        self.assembly = Assembly(api)
        self.whole = bytearray()
        self.unsent = bytearray()
        self.under_way = False

    def feed(self, chunk: bytes) -> bool:
        """Whether the stream is over."""
        events = []
        for raw in self._splitter.feed(chunk):
            events += self._censor.feed(Event.read(self._credentials.scrub_body(raw) if self._credentials else raw))
        self._take(events)
        return self.assembly.closed or self.assembly.error is not None

    def end(self) -> None:
        """Some servers leave out the last blank line. Half an event is dropped."""
        last = Event.read(bytes(self._splitter.rest))
        if last.data or last.payload == b"[DONE]":
            self.feed(b"\n\n")
        self._take(self._censor.flush())

    def _take(self, events: list[Event]) -> None:
        """What came together leaves in one write, so a gateway that falls behind does less for each event."""
        assembly, ready = self.assembly, 0
        for event in events:
            if assembly.error is not None:
                break
            assembly.feed(event)
            if assembly.error is not None:
                break
            self.whole += event.raw
            if not (self._hide_usage and event.data.get("usage") and not event.data.get("choices")):
                self.unsent += event.raw
            if assembly.begun and not assembly.closed:
                ready = len(self.unsent)
        if ready:
            self.under_way = True
            self._send(bytes(self.unsent[:ready]))
            del self.unsent[:ready]
