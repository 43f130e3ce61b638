"""One attempt's stream on its way to a client, event by event."""

import re
from collections.abc import Callable

from tokenfloor.core.record import Json
from tokenfloor.core.redaction import HIDDEN
from tokenfloor.metering.credentials import Credentials
from tokenfloor.providers.events import Event
from tokenfloor.providers.formats import WireFormat

_TELLING = 4  # fewer of a secret's first characters than this are in ordinary words, and tell nothing


class StreamRedactor:
    """Holds events back only while their words read like the start of a secret."""

    def __init__(self, secrets: list[str]) -> None:
        self._secrets = secrets
        self._starts = re.compile("|".join(re.escape(secret[:_TELLING]) for secret in secrets)) if secrets else None
        self._held: list[Event] = []
        self._passed = ""  # the last few characters that have gone out

    def feed(self, event: Event) -> list[Event]:
        text = self._passed + event.text
        if not self._held and not (self._starts and self._starts.search(text)):
            self._passed = text[1 - _TELLING :]
            return [event]
        self._held.append(event)
        if len(self._held) > 1 and not event.text:
            return []
        words = "".join(held.text for held in self._held)
        for secret in self._secrets:
            if secret in self._passed + words:
                for gone in range(_TELLING):
                    words = words.replace(secret[gone:], HIDDEN)
                for place, held in enumerate([held for held in self._held if held.text]):
                    held.rewrite("" if place else words)
        text = self._passed + words
        if any(_ends_in_start_of(secret, text) for secret in self._secrets):
            return []
        self._passed = text[1 - _TELLING :]
        return self.flush()

    def flush(self) -> list[Event]:
        held, self._held = self._held, []
        return held


def _ends_in_start_of(secret: str, text: str) -> bool:
    at = text.find(secret[:_TELLING], max(0, len(text) - len(secret)))
    while at >= 0 and not secret.startswith(text[at:]):
        at = text.find(secret[:_TELLING], at + 1)
    return at >= 0


class StreamRelay:
    """Two things wait. The opening waits for the first content, so that an early error can be retried unseen.

    The closing event waits in `unsent` for the journal, so that no client acts on a reply that could be lost.
    """

    def __init__(
        self, wire: WireFormat, request: Json, send: Callable[[bytes], None], credentials: Credentials | None
    ) -> None:
        self._wire, self._request, self._send, self._credentials = wire, request, send, credentials
        self._splitter = wire.splitter()
        self._censor = StreamRedactor(credentials.long_secrets if credentials else [])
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
