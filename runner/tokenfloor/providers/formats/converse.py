"""Amazon Bedrock's Converse API."""

from collections import defaultdict
from urllib.parse import quote

from tokenfloor.core.prompt import Api, Prompt
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Finish, Message
from tokenfloor.core.usage import Usage
from tokenfloor.providers import aws_events
from tokenfloor.providers import workarounds as workaround
from tokenfloor.providers.errors import ProviderError
from tokenfloor.providers.events import Event, Splitter
from tokenfloor.providers.formats.content import SILENCE, attachment_part, text_in
from tokenfloor.providers.formats.protocol import Assembly, Outline, Output, Recipient, WireFormat
from tokenfloor.providers.formats.reasoning import SIGNED_AFTER, outdated
from tokenfloor.providers.parsing import as_object, as_objects, as_text, serialise
from tokenfloor.providers.prices import FAST_MODE, HOSTED_TOOLS, ONE_HOUR_WRITE, PriceModifiers
from tokenfloor.providers.tool_calls import arguments_to_send
from tokenfloor.providers.usage import count_of

_CACHE_POINT: Json = {"cachePoint": {"type": "default"}}
_FINISHED = ("", "end_turn", "tool_use", "stop_sequence")
_MALFORMED = ("malformed_model_output", "malformed_tool_use")
_STOPPED: dict[str, Finish] = {
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("guardrail_intervened", "content_filtered", "refusal"), "refusal"),
}
_MEDIA = ("image", "document", "video", "audio")
_BOOKKEEPING = ("cachePoint", "toolAddition", "toolRemoval")
_OWN_BLOCKS = frozenset(
    {*_MEDIA, *_BOOKKEEPING, "toolUse", "toolResult", "reasoningContent", "citationsContent"}
    | {"guardContent", "searchResult"}
)
_ERROR_TYPES = {400: "Validation", 401: "AccessDenied", 403: "AccessDenied", 404: "ResourceNotFound", 413: "Validation"}


class Converse(WireFormat):
    api: Api = "converse"
    title = "Converse"
    path = "converse"
    counter_path = "count-tokens"
    names_model_in_url = True
    streamed = False
    flex_fields = (("serviceTier", {"type": "flex"}),)
    stream_content_type = aws_events.CONTENT_TYPE
    stream_keep_alive = aws_events.frame("event", "keepAlive", {})  # AWS's SDKs skip an event that they do not know

    def path_for(self, model_name: str, operation: str) -> str:
        return f"model/{quote(model_name, safe=':')}/{operation}"

    def path_pattern(self, operation: str) -> str:
        return rf"(?:/v1)?/model/(?P<model>.+)/{operation}"

    def body(self, prompt: Prompt, to: Recipient) -> Json:
        params = prompt.params
        marked = to.model.cache and to.vendor.cache_writes_billed(to.model.name)
        marked = marked and workaround.NO_CACHE_MARKS not in to.workarounds
        body: Json = {"inferenceConfig": as_object(params.get("inferenceConfig")) | {"maxTokens": prompt.max_tokens}}
        if prompt.temperature is not None:
            body["inferenceConfig"]["temperature"] = prompt.temperature
        if prompt.schema and workaround.NO_SCHEMA not in to.workarounds:
            schema = {"name": "answer", "schema": serialise(prompt.schema).decode()}
            text_format = {"type": "json_schema", "structure": {"jsonSchema": schema}}
            body["outputConfig"] = as_object(params.get("outputConfig")) | {"textFormat": text_format}
        tools: list[Json] = [
            {
                "toolSpec": {
                    "name": t.name,
                    "description": t.description or t.name,
                    "inputSchema": {"json": t.parameters},
                }
            }
            for t in prompt.tools
        ]
        system: list[Json] = [{"text": prompt.system}] if prompt.system.strip() else []
        if marked and (prefix := system or tools):
            prefix.append(_CACHE_POINT)
        if tools:
            body["toolConfig"] = as_object(params.get("toolConfig")) | {"tools": tools}
        if system:
            body["system"] = system
        return params | body | {"messages": _messages(prompt, to, marked)}

    def native(self, output: Output, message: Message) -> Json | None:
        """Keep a reply with signed reasoning, which must go back unchanged. Models refuse any other reasoning."""
        if not any(map(_is_signed, output.written)) or not (message.tool_calls or message.text.strip()):
            return None
        blocks = [block for block in output.written if "text" not in block or as_text(block["text"]).strip()]
        return {"converse": blocks, SIGNED_AFTER: ""}

    def workaround_for(self, status: int, error: ProviderError) -> str | None:
        if status in (400, 403) and error.says("cachepoint", "prompt caching"):
            return workaround.NO_CACHE_MARKS
        if status == 400 and error.says("outputconfig", "textformat", "output_config.format"):  # the last is Claude's
            return workaround.NO_SCHEMA
        return workaround.NO_EARLIER_THINKING if status == 400 and error.says("invalid `signature`") else None

    def outline(self, request: Json) -> Outline:
        messages, tools = as_objects(request.get("messages")), as_object(request.get("toolConfig")).get("tools")
        markable = [request.get("system"), tools, *(message.get("content") for message in messages)]
        return Outline(
            conversation=[item for message in messages for item in translate(message)],
            system=[block for written in as_objects(request.get("system")) for block in _read_block(written)],
            tools=tools,
            schema=as_object(request.get("outputConfig")).get("textFormat"),
            cap=count_of(as_object(request.get("inferenceConfig")), "maxTokens"),
            streamed=self.streamed,
            has_cache_mark=lambda: any("cachePoint" in block for blocks in markable for block in as_objects(blocks)),
        )

    def forwarded(self, request: Json, model_name: str, workarounds: frozenset[str]) -> Json:
        return request

    def offered_tools(self, request: Json) -> frozenset[str] | None:
        blocks = (b for message in as_objects(request.get("messages")) for b in as_objects(message.get("content")))
        if "promptVariables" in request or any("toolAddition" in block for block in blocks):
            return None
        tools = as_objects(as_object(request.get("toolConfig")).get("tools"))
        names = (as_text(as_object(tool.get("toolSpec") or tool.get("systemTool")).get("name")) for tool in tools)
        return frozenset(filter(None, names))

    def output(self, document: Json) -> Output | None:
        said = as_object(as_object(document.get("output")).get("message"))
        reason = as_text(document.get("stopReason"))
        if not isinstance(said.get("content"), list) and reason in _FINISHED:
            return None
        return Output(
            translate({"role": "assistant", "content": said.get("content") or []}),
            _STOPPED.get(reason),
            malformed=reason if reason in _MALFORMED else "",
            unknown_ending="" if reason in (*_FINISHED, *_STOPPED, *_MALFORMED) else reason,
            written=as_objects(said.get("content")),
        )

    def ran_into_cap(self, document: Json, cap: int) -> bool:
        """A tool call that the cap cuts in two may be reported as malformed."""
        written = count_of(as_object(document.get("usage")), "outputTokens")
        return document.get("stopReason") in _MALFORMED and 0 < cap <= written

    def usage(self, document: Json) -> Usage | None:
        counts = as_object(document.get("usage"))
        read, written = count_of(counts, "cacheReadInputTokens"), count_of(counts, "cacheWriteInputTokens")
        usage = Usage(
            input_tokens=count_of(counts, "inputTokens") + read + written,
            cache_read_tokens=read,
            cache_write_tokens=written,
            output_tokens=count_of(counts, "outputTokens"),
        )
        # A guardrail that blocks the prompt does so before the model is called, so its zeros are true.
        return (
            usage if usage.input_tokens or (counts and document.get("stopReason") == "guardrail_intervened") else None
        )

    def price_modifiers(self, document: Json) -> PriceModifiers:
        counts = as_object(document.get("usage"))
        lasting = (each for each in as_objects(counts.get("cacheDetails")) if each.get("ttl") == "1h")
        tier = as_text(as_object(document.get("serviceTier")).get("type"))
        unpriced = {
            FAST_MODE: as_object(document.get("performanceConfig")).get("latency") == "optimized",
            HOSTED_TOOLS: any(as_object(counts.get("serverToolUsage")).values()),
            "guardrails": "guardrail" in as_object(document.get("trace")),
        }
        return PriceModifiers(
            tier="" if tier == "default" else tier[:20],
            lasting_write_tokens=sum(count_of(each, "inputTokens") for each in lasting),
            lasting_write_factor=ONE_HOUR_WRITE,
            unpriced=tuple(what for what, applies in unpriced.items() if applies),
        )

    def splitter(self) -> Splitter:
        return aws_events.FrameSplitter()

    def assembly(self) -> Assembly:
        return _ConverseAssembly()

    def error_document(self, message: str, kind: str) -> Json:
        return {"message": message}

    def error_headers(self, status: int) -> dict[str, str]:
        """AWS's SDKs choose the class of an exception by this header."""
        return {"x-amzn-errortype": f"{_ERROR_TYPES.get(status, 'ModelError')}Exception"}

    def error_event(self, document: Json) -> bytes:
        message = as_object(document.get("error")).get("message") or document.get("message")
        return aws_events.frame("exception", "modelStreamErrorException", {"message": message})


class ConverseStream(Converse):
    api: Api = "converse_stream"
    path = "converse-stream"
    streamed = True


def _is_signed(block: Json) -> bool:
    reasoning = as_object(block.get("reasoningContent"))
    return bool(reasoning.get("redactedContent") or as_object(reasoning.get("reasoningText")).get("signature"))


def _messages(prompt: Prompt, to: Recipient, marked: bool) -> list[Json]:
    """Write the history. Converse wants roles to alternate, and the user to begin."""
    sent: list[Json] = []
    stale, lasting = outdated(prompt, to.workarounds), len(prompt.messages) - prompt.passing_messages
    for position, message in enumerate(prompt.messages):
        role, blocks = "assistant" if message.role == "assistant" else "user", _blocks(message, to.model.name)
        if position in stale:
            blocks = [block for block in blocks if "reasoningContent" not in block]
        if not prompt.tools:  # a request without tools may hold no block about one
            blocks = [{"text": serialise(b).decode()} if b.keys() & {"toolUse", "toolResult"} else b for b in blocks]
        if blocks and not sent and role == "assistant":
            sent.append({"role": "user", "content": [{"text": SILENCE}]})
        if sent and sent[-1]["role"] == role:
            sent[-1]["content"] += blocks
        elif blocks:
            sent.append({"role": role, "content": blocks})
        if marked and position + 1 == lasting and sent and "reasoningContent" not in sent[-1]["content"][-1]:
            sent[-1]["content"].append(_CACHE_POINT)
    return sent


def _blocks(message: Message, model_name: str) -> list[Json]:
    words: list[Json] = [{"text": message.text}] if message.text.strip() else []
    if message.role == "user":
        return words or [{"text": SILENCE}]
    if message.role == "tool":
        result: Json = {"toolUseId": message.tool_call_id, "content": words or [{"text": SILENCE}]}
        takes_status = "claude" in model_name or "nova" in model_name
        return [{"toolResult": result | {"status": "error"} if message.is_error and takes_status else result}]
    if message.native and "converse" in message.native:
        return list(message.native["converse"])
    return words + [
        {"toolUse": {"toolUseId": call.id, "name": call.name, "input": arguments_to_send(call)}}
        for call in message.tool_calls
    ]


def recognises(message: Json) -> bool:
    """Whether a message has blocks that only Converse has. One with text alone reads the same in any format."""
    blocks = as_objects(message.get("content"))
    fields = {name for block in blocks for name in block}
    return "type" not in fields and not _OWN_BLOCKS.isdisjoint(fields)


def translate(message: Json) -> list[Json]:
    """Turn one message into items for `read_messages`."""
    if not isinstance(content := message.get("content"), list):
        return [message]
    by_model = message.get("role") == "assistant"
    return [message | {"content": [block for written in content for block in _read_block(written, by_model)]}]


def _read_block(written: object, by_model: bool = False) -> list[Json]:
    if not as_object(written):
        return [{}]
    present = ((kind, value) for kind, value in as_object(written).items() if value is not None)
    return [_block(kind, value, by_model) for kind, value in present if kind not in _BOOKKEEPING]


def _block(kind: str, value: object, by_model: bool) -> Json:
    fields = as_object(value)
    match kind:
        case "text":
            return {"type": "text", "text": value}
        case "citationsContent" | "searchResult":
            return {"type": "text", "text": text_in(fields.get("content"))}
        case "guardContent" if "text" in fields:
            return {"type": "text", "text": as_object(fields["text"]).get("text")}
        case "guardContent" if "image" in fields:
            return attachment_part("image")
        case "reasoningContent":
            return {"type": "thinking", "text": as_object(fields.get("reasoningText")).get("text")}
        case "toolUse":
            use = "server_tool_use" if fields.get("type") == "server_tool_use" else "tool_use"
            return {
                "type": use,
                "id": fields.get("toolUseId"),
                "name": fields.get("name"),
                "input": fields.get("input"),
            }
        case "toolResult":
            content = [_result_part(part) for part in as_objects(fields.get("content"))]
            result = {"tool_use_id": fields.get("toolUseId"), "content": content or None}
            flag = {"is_error": fields["status"] == "error"} if "status" in fields else {}
            return {"type": "hosted_tool_result" if by_model else "tool_result"} | result | flag
        case _ if kind in _MEDIA:
            source = as_object(fields.get("source"))
            return attachment_part(kind, source.get("bytes") or source.get("text"))
    return {"type": f"converse.{kind}"}


def _result_part(part: Json) -> Json:
    """A tool may return anything, so a block that is neither text nor media is kept as JSON."""
    if part.keys() & {"text", *_MEDIA} and len(blocks := _read_block(part)) == 1:
        return blocks[0]
    return {"type": "text", "text": serialise(part.get("json", part)).decode()}


class _ConverseAssembly(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._fields: Json = {}
        self._starts: defaultdict[int, Json] = defaultdict(dict)
        self._deltas: defaultdict[int, list[Json]] = defaultdict(list)

    def _take(self, event: Event) -> None:
        data, kind = event.data, event.data["type"]
        index = count_of(data, "contentBlockIndex")
        if kind == "contentBlockStart":
            self._starts[index] = as_object(data.get("start"))
        elif kind == "contentBlockDelta":
            self._deltas[index].append(as_object(data.get("delta")))
        elif kind in ("messageStop", "metadata"):
            self._fields |= data
        self.begun |= kind != "messageStart"
        self.model_finished = "stopReason" in self._fields
        self.closed = self.model_finished and "usage" in self._fields

    def _document(self) -> Json:
        indexes = sorted(self._starts.keys() | self._deltas.keys())
        content = [block for at in indexes for block in _assembled(self._starts[at], self._deltas[at])]
        return self._fields | {"output": {"message": {"role": "assistant", "content": content}}}


def _assembled(start: Json, deltas: list[Json]) -> list[Json]:
    """Join the pieces of one block. Those of a kind that we do not know are kept, so that the reader reports them."""
    blocks = []
    for kind in dict.fromkeys(kind for each in (start, *deltas) for kind in each if kind != "citation"):
        pieces = [delta[kind] for delta in deltas if kind in delta]
        value: object = start.get(kind) or {}
        if kind == "text":
            value = "".join(map(as_text, pieces))
        elif kind == "toolUse":
            value = as_object(value) | {"input": "".join(as_text(as_object(piece).get("input")) for piece in pieces)}
        elif kind == "toolResult":
            value = as_object(value) | {"content": [part for piece in pieces for part in as_objects(piece)]}
        elif kind == "reasoningContent":
            value = {"reasoningText": {"text": "".join(as_text(as_object(piece).get("text")) for piece in pieces)}}
        blocks.append({kind: value})
    return blocks
