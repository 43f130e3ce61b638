"""Chat Completions, as OpenAI, Azure and compatible servers speak it, and the many shapes of its stream."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from tokenfloor.core.prompt import Api, Prompt
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Finish, Message
from tokenfloor.core.usage import Usage
from tokenfloor.providers import workarounds as workaround
from tokenfloor.providers.errors import ProviderError
from tokenfloor.providers.events import Event
from tokenfloor.providers.formats.content import ANTHROPIC_CACHE_MARK, OPENAI_CACHE_MARK, SILENCE, kind_of, reasoning_of
from tokenfloor.providers.formats.protocol import Assembly, Outline, Output, Recipient, WireFormat
from tokenfloor.providers.formats.reasoning import SIGNED_AFTER, outdated
from tokenfloor.providers.parsing import as_object, as_objects, as_text, parse, serialise
from tokenfloor.providers.tool_calls import arguments_to_send
from tokenfloor.providers.usage import count_of, openai_usage

# DeepSeek, OpenRouter, Gemini and LiteLLM want these back.
_REASONING_FIELDS = ("reasoning_content", "reasoning_details", "extra_content", "thinking_blocks")
_SIGNED_FIELDS = ("reasoning_details", "thinking_blocks")
_FAILED = ("error", "network_error", "insufficient_system_resource", "abort")
_STOPPED: dict[str, Finish] = {
    **dict.fromkeys(("length", "model_length", "max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "safety", "sensitive", "recitation"), "refusal"),
}
_NEEDS_RESPONSES = re.compile(r"v1/responses|responses (?:api|endpoint)|not a chat model|chatcompletion operation does")
_REFUSES_SILENCE = re.compile(r"assistant.*(?:must have either content|must not be empty|cannot be empty)")

_TEXT_FIELDS = ("refusal", "reasoning_content", "reasoning")


class ChatCompletions(WireFormat):
    api: Api = "chat"
    title = "Chat Completions"
    path = "chat/completions"

    def body(self, prompt: Prompt, to: Recipient) -> Json:
        body: Json = {"model": to.model.name, _cap_field(to): prompt.max_tokens}
        if prompt.tools:
            functions = (
                {"name": t.name, "description": t.description, "parameters": t.parameters} for t in prompt.tools
            )
            body["tools"] = [{"type": "function", "function": function} for function in functions]
        if prompt.schema and workaround.NO_SCHEMA not in to.workarounds:
            schema = {"name": "answer", "strict": True, "schema": prompt.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        may_mark = workaround.NO_CACHE_MARKS not in to.workarounds
        breakpoints = may_mark and to.vendor.cache_writes_billed(to.model.name) and not _caches_as_claude(to)
        if breakpoints:  # the automatic breakpoint would pay to store endings that nothing reads
            body["prompt_cache_options"] = {"mode": "explicit"}
        lasting = max(0, len(prompt.messages) - prompt.passing_messages)
        body["messages"] = _messages(prompt, to, _marks(prompt, to, lasting, breakpoints) if may_mark else None)
        if prompt.temperature is not None:
            body["temperature"] = prompt.temperature
        return prompt.params | body

    def native(self, output: Output, message: Message) -> Json | None:
        said = output.items[0]
        fields = {name: said[name] for name in _REASONING_FIELDS if said.get(name)}
        if said.get("reasoning_content") == "":  # DeepSeek asks for the field even where it did not think
            fields["reasoning_content"] = ""
        written = as_objects(said.get("tool_calls"))
        signed = {
            call.id: {"extra_content": as_written["extra_content"]}
            for call, as_written in zip(message.tool_calls, written, strict=False)
            if as_written.get("extra_content")
        }
        # Thinking inside the content goes back in place: Mistral's chunks always, and tags beside a tool call.
        content = said.get("content")
        in_chunks = any(kind_of(part) == "thinking" for part in as_objects(content))
        in_tags = bool(message.tool_calls and message.reasoning) and as_text(content) not in ("", message.text)
        kept = {"fields": fields, "calls": signed} | ({"content": content} if in_chunks or in_tags else {})
        if not any(kept.values()):
            return None
        return {"chat": kept} | ({SIGNED_AFTER: ""} if fields.keys() & _SIGNED_FIELDS else {})

    def workaround_for(self, status: int, error: ProviderError) -> str | None:
        words = error.message.lower()
        if status in (400, 404, 422) and _NEEDS_RESPONSES.search(words):
            return workaround.USE_RESPONSES
        return workaround.NO_EMPTY_MESSAGES if status in (400, 422) and _REFUSES_SILENCE.search(words) else None

    def outline(self, request: Json) -> Outline:
        return Outline(
            conversation=request.get("messages"),
            tools=request.get("tools") or request.get("functions"),
            schema=request.get("response_format"),
            cap=max(count_of(request, "max_tokens"), count_of(request, "max_completion_tokens")),
            choices=max(1, count_of(request, "n"), count_of(request, "best_of")),
            streamed=request.get("stream") is True,
        )

    def forwarded(self, request: Json, model_name: str, workarounds: frozenset[str]) -> Json:
        sent = request | {"model": model_name}
        if request.get("stream") is True and workaround.NO_STREAM_USAGE not in workarounds:
            sent["stream_options"] = as_object(request.get("stream_options")) | {"include_usage": True}
        return sent

    def output(self, document: Json) -> Output | None:
        """Read the first choice, where there are several."""
        choices = as_objects(document.get("choices"))
        if document.get("error") or not choices or any(choice.get("error") for choice in choices):
            return None
        said = as_object(choices[0].get("message"))
        reason = as_text(choices[0].get("finish_reason")).partition(":")[0].lower()  # Gemini adds a detail
        if reason in _FAILED or not (said or reason):
            return None
        item = {"content": None} | said | {"role": "assistant"}
        return Output([item], _STOPPED.get(reason), declined=bool(said.get("refusal")))

    def usage(self, document: Json) -> Usage | None:
        return openai_usage(document, "prompt", "completion")

    def assembly(self) -> Assembly:
        return ChatAssembly()

    def is_unasked(self, request: Json, event: Event) -> bool:
        only_usage = event.data.get("usage") and not event.data.get("choices")
        return bool(only_usage) and not as_object(request.get("stream_options")).get("include_usage")

    def error_event(self, document: Json) -> bytes:
        return b"data: " + serialise(document) + b"\n\n"


def _cap_field(to: Recipient) -> str:
    if workaround.NEW_CAP_NAME in to.workarounds:
        return "max_completion_tokens"
    return "max_tokens" if workaround.OLD_CAP_NAME in to.workarounds else to.vendor.cap_field


def _caches_as_claude(to: Recipient) -> bool:
    return to.vendor.passes_cache_control and "claude" in to.model.name


def _marks(prompt: Prompt, to: Recipient, lasting: int, breakpoints: bool) -> dict[int, Json] | None:
    """The cache mark of each message that gets one, by position. The system prompt is at -1."""
    if to.model.cache and breakpoints:  # an entry is looked for only at a breakpoint, so earlier ones stay in place
        return dict.fromkeys(range(-1, lasting), OPENAI_CACHE_MARK)
    if to.model.cache and _caches_as_claude(to):  # it allows four, and looks back from each
        last = max((at for at in range(lasting) if prompt.messages[at].role != "assistant"), default=-1)
        return dict.fromkeys((-1, last), ANTHROPIC_CACHE_MARK)
    return None


def _messages(prompt: Prompt, to: Recipient, marks: dict[int, Json] | None) -> list[Json]:
    blank, stale = SILENCE if _caches_as_claude(to) else "", outdated(prompt, to.workarounds)

    def content(texts: list[tuple[int, str]]) -> str | list[Json]:
        if marks is None:
            return "\n\n".join(text for _, text in texts)
        return [{"type": "text", "text": text or blank} | marks.get(at, {}) for at, text in texts]

    sent: list[Json] = [{"role": "system", "content": content([(-1, prompt.system)])}] if prompt.system else []
    for role, run in groupby(enumerate(prompt.messages), lambda item: item[1].role):
        if role == "user":  # joined, because many chat templates insist that roles alternate
            sent.append({"role": "user", "content": content([(at, m.text) for at, m in run])})
        elif role == "tool":
            sent += [
                {"role": "tool", "tool_call_id": m.tool_call_id, "content": content([(at, m.text)])} for at, m in run
            ]
        else:
            sent += [_assistant(message, prompt, to, at in stale) for at, message in run]
    return sent


def _assistant(message: Message, prompt: Prompt, to: Recipient, stale: bool) -> Json:
    native = as_object(message.native and message.native.get("chat"))
    fields = native.get("fields", {}) if prompt.tools or message.tool_calls else {}  # only tool use needs them
    fields = {name: value for name, value in fields.items() if not (stale and name in _SIGNED_FIELDS)}
    sent: Json = {"role": "assistant", "content": native.get("content", message.text), **fields}
    if message.tool_calls:
        sent["content"] = sent["content"] or None
        sent["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": serialise(arguments_to_send(call)).decode()},
                **native.get("calls", {}).get(call.id, {}),
            }
            for call in message.tool_calls
        ]
    elif not message.text and (to.vendor.refuses_empty_messages or workaround.NO_EMPTY_MESSAGES in to.workarounds):
        sent["content"] = SILENCE
    return sent


class ChatAssembly(Assembly):
    """Assembles a stream. It keeps the first choice, where there are several."""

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
            self.model_finished = all(self._finish_reasons.values())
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
