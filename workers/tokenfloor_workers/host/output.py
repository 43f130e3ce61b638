"""Keeps what users' code prints: its start and its end, without secrets."""

import sys
from collections.abc import Iterable

from tokenfloor.core.redaction import WHOLE_WORD_BELOW, hide, possible_secrets_in_environment

HEAD_BYTES, TAIL_BYTES = 2_000, 6_000
_MARGIN_BYTES = 4_096  # kept beside each cut, where half a secret may have to be dropped


class Output:
    """What one conversation's processes have printed since it was last taken. With `echo`, it is shown as well."""

    def __init__(self, secrets: Iterable[str], echo: bool = False) -> None:
        self.secrets, self._echo = set(secrets), echo
        self._head, self._tail, self._size = b"", b"", 0

    def write(self, data: bytes) -> None:
        if self._echo:
            sys.stderr.buffer.write(self._hidden(data))
            sys.stderr.buffer.flush()
        room = HEAD_BYTES + _MARGIN_BYTES - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-(TAIL_BYTES + _MARGIN_BYTES) :]
        self._size += len(data)

    def text(self) -> str:
        if not self._size:
            return ""
        if self._size == len(self._head) + len(self._tail):
            head = tail = self._hidden(self._head + self._tail)
            if len(head) <= HEAD_BYTES + TAIL_BYTES:
                return head.decode(errors="replace")
        else:
            longest = max(map(len, self._all_secrets()), default=0) * 3  # as it would be in a URL
            head, tail = self._hidden(self._head), self._hidden(self._tail)[longest:]
            head = head[: max(0, len(head) - longest)]
        cut = f"\n[cut: it printed {self._size:,} bytes]\n".encode()
        return (head[:HEAD_BYTES] + cut + tail[-TAIL_BYTES:]).decode(errors="replace")

    def take(self) -> str:
        text = self.text()
        self._head, self._tail, self._size = b"", b"", 0
        return text

    def _hidden(self, data: bytes) -> bytes:
        return hide(data, self._all_secrets(), shortest=WHOLE_WORD_BELOW)

    def _all_secrets(self) -> set[str]:
        return self.secrets | possible_secrets_in_environment()
