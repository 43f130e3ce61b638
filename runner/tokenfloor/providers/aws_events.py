"""AWS's binary event streams, in which Bedrock sends a streamed reply.

A frame is its length and that of its headers, a checksum of those, the headers, a payload, and a checksum of it all.
"""

import struct
from zlib import crc32

from tokenfloor.core.record import Json
from tokenfloor.providers.events import Event, Splitter
from tokenfloor.providers.parsing import as_object, as_text, parse, serialise

CONTENT_TYPE = "application/vnd.amazon.eventstream"

_PRELUDE, _CHECKSUM = struct.Struct(">III"), struct.Struct(">I")
_BYTES, _STRING = 6, 7  # the two types of a header's value that state their length
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


def frame(message_type: str, name: str, payload: Json) -> bytes:
    """Write a frame. `message_type` is "event" or "exception"."""
    headers = {f":{message_type}-type": name, ":content-type": "application/json", ":message-type": message_type}
    packed = b"".join(
        struct.pack(f">B{len(header)}sBH", len(header), header.encode(), _STRING, len(value)) + value.encode()
        for header, value in headers.items()
    )
    return _framed(packed, serialise(payload))


def _framed(headers: bytes, payload: bytes) -> bytes:
    lengths = struct.pack(">II", _PRELUDE.size + len(headers) + len(payload) + _CHECKSUM.size, len(headers))
    message = lengths + _CHECKSUM.pack(crc32(lengths)) + headers + payload
    return message + _CHECKSUM.pack(crc32(message))


def _split(raw: bytes) -> tuple[bytes, bytes]:
    """Return a frame's headers and its payload."""
    end = _PRELUDE.size + _PRELUDE.unpack_from(raw)[1]
    return raw[_PRELUDE.size : end], raw[end : -_CHECKSUM.size]


def _read_headers(packed: bytes) -> dict[str, str]:
    headers, at = {}, 0
    while at < len(packed) and (end := at + 1 + packed[at]) < len(packed):
        name, kind, at = packed[at + 1 : end], packed[end], end + 1
        if kind in (_BYTES, _STRING):
            start, at = at + 2, at + 2 + int.from_bytes(packed[at : at + 2])
            headers[name.decode(errors="replace")] = packed[start:at].decode(errors="replace")
        else:
            at += _FIXED_SIZES.get(kind, len(packed))
    return headers


class _Frame(Event):
    """An event whose `data` is its payload, with the event's name as `type`."""

    def rewrite(self, text: str) -> None:
        if self.text_at:
            self.text_at[0][self.text_at[1]] = self.text = text
            self.payload = serialise({name: value for name, value in self.data.items() if name != "type"})
            self.raw = _framed(_split(self.raw)[0], self.payload)


class FrameSplitter(Splitter):
    """Cuts a stream into frames. After a damaged one it gives an exception, since the rest cannot be trusted."""

    def read(self, raw: bytes) -> Event:
        packed, payload = _split(raw)
        if _PRELUDE.unpack_from(raw)[0] != len(raw):  # a secret has been taken out of it
            raw = _framed(packed, payload)
        headers, data = _read_headers(packed), as_object(parse(payload))
        if headers.get(":message-type") != "event":
            message = as_text(data.get("message") or data.get("Message")) or headers.get(":error-message")
            error = {
                "error": {"type": headers.get(":exception-type") or headers.get(":error-code"), "message": message}
            }
            return _Frame(raw, serialise({**error, "message": message}), error, None, "")
        delta = as_object(data.get("delta"))
        holder = as_object(delta.get("toolUse") or delta.get("reasoningContent")) or delta
        at = next(((holder, name) for name in ("text", "input") if as_text(holder.get(name))), None)
        return _Frame(raw, payload, data | {"type": headers.get(":event-type")}, at, at[0][at[1]] if at else "")

    def end(self) -> list[bytes]:
        return []

    def feed(self, chunk: bytes) -> list[bytes]:
        self.rest += chunk
        frames: list[bytes] = []
        start = 0
        while len(self.rest) - start >= _PRELUDE.size:
            length, _, checksum = _PRELUDE.unpack_from(self.rest, start)
            sound = crc32(self.rest[start : start + 8]) == checksum and length >= _PRELUDE.size + _CHECKSUM.size
            if sound and len(self.rest) - start < length:
                break
            raw = bytes(self.rest[start : start + length])
            if not sound or _CHECKSUM.pack(crc32(raw[: -_CHECKSUM.size])) != raw[-_CHECKSUM.size :]:
                self.rest.clear()
                return [*frames, frame("exception", "internalServerException", {"message": "the stream is damaged"})]
            frames.append(raw)
            start += length
        del self.rest[:start]
        return frames
