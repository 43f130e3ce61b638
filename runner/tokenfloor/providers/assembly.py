"""Follows a stream's events, and builds as much of the whole reply as metering and the checks read."""

from tokenfloor.core.record import Json
from tokenfloor.providers.documents import as_object, as_objects, as_text
from tokenfloor.providers.events import Event
from tokenfloor.providers.request import Api
from tokenfloor.providers.usage import StreamUsage, count_of

_OPENING = ("message_start", "ping", "response.created", "response.queued", "response.in_progress")
_CLOSING = ("message_stop", "response.completed", "response.incomplete")


class Assembly:
    def __init__(self, api: Api) -> None:
        self._api: Api = api
        self._usage = StreamUsage()
        self._fields: Json = {}
        self._calls: list[tuple[Json, list[str]]] = []  # each with the pieces of its arguments
        self._open: dict[int, tuple[Json, list[str]]] = {}
        self.written_bytes = 0
        self.begun = False  # something has come that is more than an opening
        self.said_all = False  # the model has stopped, though its usage may be still to come
        self.closed = False
        self.error: bytes | None = None

    def feed(self, event: Event) -> None:
        data, kind = event.data, event.data.get("type")
        if b'usage"' in event.payload:
            self._usage.feed(data)
        self.written_bytes += len(event.text.encode())
        if data.get("error") or kind in ("error", "response.failed"):
            self.error = event.payload
        elif event.payload.startswith(b"[DONE]") or kind in _CLOSING:
            self.closed = self.said_all = True
            self._fields |= as_object(data.get("response"))
        elif self._api == "chat":
            self._chat(data)
        elif data and kind not in _OPENING:
            self.begun = True
            self._typed(data)

    def _chat(self, data: Json) -> None:
        if tier := data.get("service_tier"):
            self._fields["service_tier"] = tier
        for choice in as_objects(data.get("choices")):
            self.begun = True
            self.said_all = bool(choice.get("finish_reason"))
            if not choice.get("index") and "tool_calls" in as_object(choice.get("delta")):
                for piece in as_objects(choice["delta"]["tool_calls"]):
                    self._chat_call(piece)

    def _chat_call(self, piece: Json) -> None:
        index, function = count_of(piece, "index"), as_object(piece.get("function") or piece.get("custom"))
        # Gemini gives every call the index 0, so a new id also starts a new call.
        if index not in self._open or (function.get("name") and piece.get("id") != self._open[index][0]["id"]):
            self._start(index, {"id": piece.get("id"), "name": function.get("name")})
        self._open[index][1].append(as_text(function.get("arguments") or function.get("input")))

    def _typed(self, data: Json) -> None:
        index, delta = count_of(data, "index"), as_object(data.get("delta"))
        started = as_object(data.get("content_block"))
        if started.get("type") == "tool_use":
            self._start(index, started)
        elif "partial_json" in delta and index in self._open:
            self._open[index][1].append(as_text(delta["partial_json"]))
        elif delta.get("stop_reason"):
            self._fields["stop_reason"], self.said_all = delta["stop_reason"], True
        elif data.get("type") == "response.output_item.done":
            self._fields.setdefault("output", []).append(data.get("item"))

    def _start(self, index: int, call: Json) -> None:
        self._open[index] = (call, [])
        self._calls.append(self._open[index])

    @property
    def document(self) -> Json:
        calls = [call | ({"input": "".join(pieces)} if any(pieces) else {}) for call, pieces in self._calls]
        document = self._fields | {"usage": self._usage.counts}
        if self._api == "chat":
            listed = [{"id": call["id"], "function": call} for call in calls]
            return document | {"choices": [{"message": {"tool_calls": listed}}]}
        return document | {"content": calls}
