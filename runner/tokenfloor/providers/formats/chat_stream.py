"""Assembles a Chat Completions stream, in the many shapes that compatible servers give it."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from tokenfloor.core.record import Json
from tokenfloor.providers.events import Event
from tokenfloor.providers.formats.content import reasoning_of
from tokenfloor.providers.formats.protocol import Assembly
from tokenfloor.providers.parsing import as_object, as_objects, as_text, parse, serialise
from tokenfloor.providers.usage import count_of

_TEXT_FIELDS = ("refusal", "reasoning_content", "reasoning")


class ChatAssembly(Assembly):
    """Keeps the first choice, where there are several."""

    needs_closing_event = False  # some servers send no [DONE]

    def __init__(self) -> None:
        super().__init__()
        self._fields: Json = {}
        self._finish_reasons: dict[int, object] = {}
        self._content: list[object] = []
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._images: list[Json] = []
        self._hosted: dict[int, Json] = {}
        self._calls = _Calls()

    def _take(self, event: Event) -> None:
        if tier := event.data.get("service_tier"):
            self._fields["service_tier"] = tier
        for choice in as_objects(event.data.get("choices")):
            index, reason = count_of(choice, "index"), choice.get("finish_reason")
            if choice.get("error") or reason == "error":
                self.error = event.payload
            self.begun = True
            self._finish_reasons[index] = reason or self._finish_reasons.get(index)
            self.said_all = all(self._finish_reasons.values())
            if index == 0:
                self._delta(as_object(choice.get("delta")))

    def _delta(self, delta: Json) -> None:
        for name, value in delta.items():
            if not value:
                continue
            if name == "content":
                self._content += value if isinstance(value, list) else [value]
            elif name in _TEXT_FIELDS:
                self._texts[name].append(as_text(value))
            elif name == "tool_calls":
                for piece in as_objects(value):
                    self._calls.add(piece)
            elif name == "function_call" and any(as_object(value).values()):
                self._calls.add({"id": value.get("name"), "function": value})
            elif name == "reasoning_details":
                self._texts["thinking"] += map(reasoning_of, as_objects(value))
            elif name == "audio":
                self._texts["transcript"].append(as_text(as_object(value).get("transcript")))
            elif name == "images":
                self._images += as_objects(value)
            elif name == "executed_tools":
                for tool in as_objects(value):
                    self._hosted.setdefault(count_of(tool, "index"), {}).update(tool)

    def _document(self) -> Json:
        message: Json = {name: "".join(pieces) for name, pieces in self._texts.items()}
        texts = [piece for piece in self._content if isinstance(piece, str)]
        message |= {
            "content": "".join(texts) if len(texts) == len(self._content) else self._content,
            "audio": {"transcript": message.pop("transcript", "")},
            "images": self._images,
            "executed_tools": list(self._hosted.values()),
            "tool_calls": [call.written() for call in self._calls.made],
        }
        return self._fields | {"choices": [{"message": message, "finish_reason": self._finish_reasons.get(0)}]}


@dataclass
class _Call:
    id: str
    name: str = ""
    pieces: list[str] = field(default_factory=list)  # of its arguments

    @property
    def is_complete(self) -> bool:
        return bool(self.pieces) and self.pieces[-1].rstrip()[-1:] in ("}", "") and _is_object("".join(self.pieces))

    def written(self) -> Json:
        return {"id": self.id, "function": {"name": self.name, "arguments": self._arguments()}}

    def _arguments(self) -> str:
        whole = "".join(self.pieces)
        if len(self.pieces) < 2 or _is_object(whole):
            return whole
        first, last = self.pieces[0], self.pieces[-1]
        if first == "{}" and _is_object(whole[2:]):  # a placeholder came before the real ones
            return whole[2:]
        repeated = whole == last * 2 or all(later.startswith(earlier) for earlier, later in pairwise(self.pieces))
        return last if repeated else whole


class _Calls:
    """Sorts the pieces into calls. A server may repeat or leave out the index, the id and the name in any piece."""

    def __init__(self) -> None:
        self.made: list[_Call] = []
        self._by_index: dict[int, _Call] = {}
        self._by_id: dict[tuple[int, str], _Call] = {}

    def add(self, piece: Json) -> None:
        function = as_object(piece.get("function") or piece.get("custom"))
        index, call_id, name = count_of(piece, "index"), as_text(piece.get("id")), as_text(function.get("name"))
        given = function.get("arguments", function.get("input"))
        arguments = serialise(given).decode() if isinstance(given, dict) else as_text(given)
        call = self._by_id.get((index, call_id)) or self._by_index.get(index)
        if call is None and not name and not call_id:  # its index counts the chunks, or it is an empty one
            if not arguments:
                return
            call = self.made[-1] if self.made else None
        if call is None or _starts_another(call, call_id, name, arguments):
            call = _Call(call_id)
            self.made.append(call)
        call.id = call.id or call_id
        self._by_index[index] = call
        if call_id:
            self._by_id[index, call_id] = call
        if name != call.name:
            call.name += name
        if arguments:
            call.pieces.append(arguments)


def _starts_another(call: _Call, call_id: str, name: str, arguments: str) -> bool:
    if not name or not call.name:
        return False
    new_id = bool(call_id and call.id and call_id != call.id)
    if name != call.name:  # before any arguments, it may be the rest of the name
        return new_id or bool(call.pieces) or not call.id
    if new_id:  # a few servers make up an id for each chunk of one call
        return not call.pieces or not arguments or call.is_complete
    if call_id or call.pieces == ["{}"]:
        return False
    return arguments.lstrip().startswith("{") and call.is_complete


def _is_object(text: str) -> bool:
    return isinstance(parse(text), dict)
