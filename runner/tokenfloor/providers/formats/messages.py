"""Anthropic's Messages API."""

from collections import defaultdict

from tokenfloor.core.prompt import Api, Prompt
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Finish, Message
from tokenfloor.core.usage import Usage
from tokenfloor.providers import workarounds as workaround
from tokenfloor.providers.errors import ProviderError
from tokenfloor.providers.events import Event
from tokenfloor.providers.formats.content import ANTHROPIC_CACHE_MARK, SILENCE, kind_of
from tokenfloor.providers.formats.items import tool_names
from tokenfloor.providers.formats.protocol import Assembly, Outline, Output, Recipient, WireFormat
from tokenfloor.providers.formats.reasoning import SIGNED_AFTER, outdated
from tokenfloor.providers.parsing import as_object, as_objects, as_text
from tokenfloor.providers.tool_calls import arguments_to_send
from tokenfloor.providers.usage import count_of

_THINKING = ("thinking", "redacted_thinking")
_UNFINISHED = ("max_tokens", "model_context_window_exceeded", "schema_enforcement_failed")
_PAUSED = ("pause_turn", "server_timeout", "compaction")  # the model has more to say, in a further request
_STOPPED: dict[str, Finish] = {"refusal": "refusal", **dict.fromkeys((*_UNFINISHED, *_PAUSED), "length")}
_DELTA_FIELDS = {"text": "text", "thinking": "thinking", "partial_json": "input", "content": "content"}


class Messages(WireFormat):
    api: Api = "messages"
    title = "Messages"
    path = "messages"
    counter_path = "messages/count_tokens"

    def body(self, prompt: Prompt, to: Recipient) -> Json:
        marked = to.model.cache and workaround.NO_CACHE_MARKS not in to.workarounds
        body: Json = {"model": to.model.name, "max_tokens": prompt.max_tokens}
        if prompt.tools:
            body["tools"] = [
                {"name": t.name, "description": t.description, "input_schema": t.parameters} for t in prompt.tools
            ]
        if prompt.schema and workaround.NO_SCHEMA not in to.workarounds:
            schema = {"type": "json_schema", "schema": prompt.schema}
            body["output_config"] = as_object(prompt.params.get("output_config")) | {"format": schema}
        if prompt.system.strip():
            body["system"] = [{"type": "text", "text": prompt.system}]
        if marked:
            _mark(body.get("system") or body.get("tools") or [])
        body["messages"] = _messages(prompt, marked, outdated(prompt, to.workarounds))
        if prompt.temperature is not None:
            body["temperature"] = prompt.temperature
        return prompt.params | body

    def native(self, output: Output, message: Message) -> Json | None:
        """Keep thinking, hosted tools and compaction, which must go back unchanged and in their places."""
        blocks = [
            block
            for block in as_objects(output.items[0]["content"])
            if kind_of(block) != "text" or as_text(block.get("text")).strip()
        ]
        plain = all(kind_of(block) in ("text", "tool_use") for block in blocks)
        if plain or not (message.tool_calls or message.text.strip()):
            return None
        return {"messages": blocks, SIGNED_AFTER: ""}

    def workaround_for(self, status: int, error: ProviderError) -> str | None:
        return workaround.NO_EARLIER_THINKING if status == 400 and error.says("invalid `signature`") else None

    def outline(self, request: Json) -> Outline:
        return Outline(
            conversation=request.get("messages"),
            system=request.get("system"),
            tools=request.get("tools"),
            schema=as_object(request.get("output_config")).get("format"),
            cap=count_of(request, "max_tokens"),
            streamed=request.get("stream") is True,
            has_cache_mark=lambda: _has_cache_mark(request),
        )

    def offered_tools(self, request: Json) -> frozenset[str] | None:
        if request.get("mcp_servers"):
            return None
        blocks = (b for message in as_objects(request.get("messages")) for b in as_objects(message.get("content")))
        added = [block.get("tool") for block in blocks if kind_of(block) == "tool_addition"]
        return frozenset(tool_names(request.get("tools")) + tool_names(added))

    def output(self, document: Json) -> Output | None:
        if document.get("error") or not isinstance(document.get("content"), list):
            return None
        reason = as_text(document.get("stop_reason"))
        said = {"role": "assistant", "content": document["content"]}
        return Output([said], _STOPPED.get(reason), void=reason == "schema_enforcement_failed")

    def usage(self, document: Json) -> Usage | None:
        counts = as_object(document.get("usage"))
        usage = sum(map(_usage_of, _outside_the_totals(counts)), _usage_of(counts))
        return usage if usage.input_tokens else None

    def assembly(self) -> Assembly:
        return _MessagesAssembly()

    def error_document(self, message: str, kind: str) -> Json:
        return {"type": "error", "error": {"type": kind, "message": message}}


def _usage_of(counts: Json) -> Usage:
    read, written = count_of(counts, "cache_read_input_tokens"), count_of(counts, "cache_creation_input_tokens")
    return Usage(
        input_tokens=count_of(counts, "input_tokens") + read + written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=count_of(counts, "output_tokens"),
    )


def _outside_the_totals(counts: Json) -> list[Json]:
    """Return the iterations, such as compaction or an advisor, that the total counts leave out."""
    steps = as_objects(counts.get("iterations"))
    return [step for step in steps if kind_of(step) not in ("message", "fallback_message")]


def _has_cache_mark(value: object) -> bool:
    if isinstance(value, dict):
        return "cache_control" in value or any(map(_has_cache_mark, value.values()))
    return isinstance(value, list) and any(map(_has_cache_mark, value))


def _mark(blocks: list[Json]) -> None:
    """Asks for everything up to the end of these blocks to be cached."""
    if blocks and kind_of(blocks[-1]) not in _THINKING:
        blocks[-1] = blocks[-1] | ANTHROPIC_CACHE_MARK


def _messages(prompt: Prompt, marked: bool, stale: set[int]) -> list[Json]:
    sent: list[Json] = []
    lasting, previous_role = len(prompt.messages) - prompt.passing_messages, None
    for position, message in enumerate(prompt.messages):
        blocks = _blocks(message)
        if position in stale:
            blocks = [block for block in blocks if kind_of(block) not in _THINKING]
        if message.role == previous_role == "tool":  # the results of parallel calls belong in one message
            sent[-1]["content"] += blocks
        elif blocks:  # an assistant that said nothing is left out: the API refuses empty content
            sent.append({"role": "assistant" if message.role == "assistant" else "user", "content": blocks})
        if marked and position + 1 == lasting and sent:
            _mark(sent[-1]["content"])
        previous_role = message.role
    return sent


def _blocks(message: Message) -> list[Json]:
    has_words = bool(message.text) and not message.text.isspace()
    if message.role == "user":
        return [{"type": "text", "text": message.text if has_words else SILENCE}]
    if message.role == "tool":
        result: Json = {"type": "tool_result", "tool_use_id": message.tool_call_id}
        result["content"] = message.text if has_words else SILENCE
        return [result | {"is_error": True} if message.is_error else result]
    if message.native and "messages" in message.native:
        return list(message.native["messages"])
    text: list[Json] = [{"type": "text", "text": message.text}] if has_words else []
    return text + [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments_to_send(call)}
        for call in message.tool_calls
    ]


class _MessagesAssembly(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._fields: Json = {}
        self._blocks: list[tuple[Json, defaultdict[str, list[str]]]] = []  # each with the pieces of its fields
        self._open: dict[int, defaultdict[str, list[str]]] = {}

    def _take(self, event: Event) -> None:
        data, kind = event.data, event.data.get("type")
        if kind == "message_stop":
            self.closed = self.model_finished = True
        elif kind == "message_start":  # a call from inside hosted code comes whole in the opening
            message = as_object(data.get("message"))
            self._blocks += [(block, defaultdict(list)) for block in as_objects(message.get("content"))]
            self._fields["stop_reason"] = message.get("stop_reason")
        elif kind != "ping":
            self.begun = True
            self._content(data)

    def _content(self, data: Json) -> None:
        index, delta = count_of(data, "index"), as_object(data.get("delta"))
        if started := as_object(data.get("content_block")):
            self._start(index, started)
        elif delta.get("stop_reason"):
            self._fields |= delta
            self.model_finished = True
        for name in delta.keys() & _DELTA_FIELDS:
            if index not in self._open:
                self._start(index, {"type": "thinking" if name == "thinking" else "text", "text": ""})
            self._open[index][_DELTA_FIELDS[name]].append(as_text(delta[name]))

    def _start(self, index: int, block: Json) -> None:
        self._open[index] = defaultdict(list)
        self._blocks.append((block, self._open[index]))

    def _document(self) -> Json:
        content = [
            block | {name: as_text(block.get(name)) + "".join(parts) for name, parts in pieces.items() if any(parts)}
            for block, pieces in self._blocks
        ]
        return self._fields | {"content": content}
