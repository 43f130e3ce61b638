"""One attempt's stream on its way to a client, event by event."""

from collections.abc import Callable

from tokenfloor.core.record import Json
from tokenfloor.metering.censor import Censor
from tokenfloor.metering.credentials import Credentials
from tokenfloor.providers.events import Event
from tokenfloor.providers.formats import WireFormat


class Relay:
    """Two things wait. The opening waits for the first content, so that an early error can be retried unseen.

    The closing event waits in `unsent` for the journal, so that no client acts on a reply that could be lost.
    """

    def __init__(
        self, wire: WireFormat, request: Json, send: Callable[[bytes], None], credentials: Credentials | None
    ) -> None:
        self._wire, self._request, self._send, self._credentials = wire, request, send, credentials
        self._splitter = wire.splitter()
        self._censor = Censor(credentials.long_secrets if credentials else [])
        self.assembly = wire.assembly()
        self.whole = bytearray()
        self.unsent = bytearray()
        self.under_way = False

    def feed(self, chunk: bytes) -> bool:
        """Whether the stream is over."""
        self._take(self._censored(self._splitter.feed(chunk)))
        return self.assembly.closed or self.assembly.error is not None

    def end(self) -> None:
        self._take(self._censored(self._splitter.end()) + self._censor.flush())

    def _censored(self, raw_events: list[bytes]) -> list[Event]:
        events = []
        for raw in raw_events:
            scrubbed = self._credentials.scrub_body(raw) if self._credentials else raw
            events += self._censor.feed(self._splitter.read(scrubbed))
        return events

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
            if not self._wire.is_unasked(self._request, event):
                self.unsent += event.raw
            if assembly.begun and not assembly.closed:
                ready = len(self.unsent)
        if ready:
            self.under_way = True
            self._send(bytes(self.unsent[:ready]))
            del self.unsent[:ready]
