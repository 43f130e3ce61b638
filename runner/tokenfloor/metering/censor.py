"""Keeps a secret out of a stream even when it comes a few characters to an event."""

import re

from tokenfloor.core.redaction import HIDDEN
from tokenfloor.providers.events import Event

_TELLING = 4  # fewer of a secret's first characters than this are in ordinary words, and tell nothing


class Censor:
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
