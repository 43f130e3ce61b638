"""Gemini's own API, generateContent, as Google AI Studio and Vertex AI speak it."""

import re
from functools import lru_cache
from urllib.parse import quote

from tokenfloor.core.prompt import Api, Prompt
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Finish, Message, ToolCall
from tokenfloor.core.usage import Usage
from tokenfloor.providers import workarounds as workaround
from tokenfloor.providers.errors import ProviderError
from tokenfloor.providers.events import Event, Splitter
from tokenfloor.providers.formats.content import SILENCE, attachment_part
from tokenfloor.providers.formats.protocol import Assembly, Outline, Output, Recipient, WireFormat
from tokenfloor.providers.parsing import as_object, as_objects, as_text, parse_reply, serialise
from tokenfloor.providers.prices import AUDIO, HOSTED_TOOLS, PriceModifiers
from tokenfloor.providers.tool_calls import arguments_to_send
from tokenfloor.providers.usage import count_of

_FILTERED = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "ESCALATION", "MODEL_ARMOR"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"),
)
_STOPPED: dict[str, Finish] = {
    **dict.fromkeys(("MAX_TOKENS", "CONTINUATION", "TOO_MANY_TOOL_CALLS"), "length"),
    **dict.fromkeys(_FILTERED, "refusal"),
}
_MALFORMED = ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL")
# Fields of a part that only describe its content.
_ANNOTATIONS = re.compile(r"thought|thoughtSignature|mediaResolution|mediaProcessing|\w+Metadata")
_UNLISTED_TOOLS = ("mcpServers", "computerUse")  # each gives the model functions that the request does not name
_TIERS = {"flex": "flex", "priority": "priority", "standard": "", "unspecified": "", "on_demand": "", "": ""}
_CODE_EXECUTION = "code_execution"
_TOOL_IN_CODE = re.compile(r"print\((file_search|google_search)\.")  # how Gemini 2.5 may show a search in a stream
_ROOT = r"(?:/v1\w*){0,2}(?:/projects/[^/]+/locations/[^/]+)?(?:/publishers/google)?"


class Gemini(WireFormat):
    api: Api = "gemini"
    title = "Gemini"
    path = "generateContent"
    counter_path = "countTokens"
    names_model_in_url = True
    streamed = False
    flex_fields = (("serviceTier", "flex"),)
    stream_keep_alive = b"\n\n"  # Google's Python SDK would take a comment for JSON

    def path_for(self, model_name: str, operation: str) -> str:
        return f"models/{quote(model_name.removeprefix('models/'), safe='@')}:{operation}"

    def path_pattern(self, operation: str) -> str:
        return rf"{_ROOT}/models/(?P<model>.+):{operation}"

    def body(self, prompt: Prompt, to: Recipient) -> Json:
        params = _fields(prompt.params)
        config = _fields(params.get("generationConfig")) | {"maxOutputTokens": prompt.max_tokens}
        if prompt.temperature is not None:
            config["temperature"] = prompt.temperature
        if prompt.schema and workaround.NO_SCHEMA not in to.workarounds:
            config |= {"responseMimeType": "application/json", "responseJsonSchema": prompt.schema}
        body: Json = {"generationConfig": config}
        if prompt.tools:
            functions = [
                {"name": t.name, "description": t.description, "parametersJsonSchema": t.parameters}
                for t in prompt.tools
            ]
            body["tools"] = [{"functionDeclarations": functions}]
        if prompt.system.strip():
            body["systemInstruction"] = {"parts": [{"text": prompt.system}]}
        return params | body | {"contents": _contents(prompt)}

    def native(self, output: Output, message: Message) -> Json | None:
        """Keep the parts as they came, if one has a thought signature or a call has an id. Both must go back."""
        parts = [part for part in output.written if part != {"text": ""}]
        needed = any("thoughtSignature" in part or "id" in as_object(part.get("functionCall")) for part in parts)
        return {"gemini": parts} if needed and (message.tool_calls or message.text.strip()) else None

    def workaround_for(self, status: int, error: ProviderError) -> str | None:
        refused = error.says("json mode is not enabled", "response_json_schema", "response mime type")
        return workaround.NO_SCHEMA if status == 400 and refused else None

    def outline(self, request: Json) -> Outline:
        fields = _fields(request)
        config = _fields(fields.get("generationConfig"))
        return Outline(
            conversation=[item for content in _listed(fields.get("contents")) for item in translate(content)],
            system=system_of(fields),
            tools=fields.get("tools"),
            schema=config.get("responseJsonSchema") or config.get("responseSchema"),
            cap=count_of(config, "maxOutputTokens"),
            choices=max(1, count_of(config, "candidateCount")),
            continues="cachedContent" in fields,
            streamed=self.streamed,
        )

    def forwarded(self, request: Json, model_name: str, workarounds: frozenset[str]) -> Json:
        """Some clients repeat the model in the body, where it must agree with the URL."""
        named = {"model": f"models/{model_name.removeprefix('models/')}"}
        if counted := as_object(request.get("generateContentRequest")):
            return request | {"generateContentRequest": counted | named}
        return {name: value for name, value in request.items() if name != "model"}

    def results_in(self, request: Json, calls: list[ToolCall]) -> list[Message | None]:
        """Match calls by name and arguments, from the last. Gemini may give no id, and a client may make one up."""
        answered: list[tuple[ToolCall, Message]] = []
        latest: dict[str | None, ToolCall] = {}
        for message in self.history(request):
            latest |= {call.id: call for call in message.tool_calls}
            if message.tool_call_id in latest:
                answered.append((latest[message.tool_call_id], message))
        found: list[Message | None] = []
        for call in reversed(calls):
            same = [
                at
                for at, (made, _) in enumerate(answered)
                if (made.name, made.arguments) == (call.name, call.arguments)
            ]
            by_id = [at for at in same if answered[at][0].id == call.id]
            result = answered.pop((by_id or same)[-1])[1] if same else None
            found.append(result and result.model_copy(update={"tool_call_id": call.id}))
        return found[::-1]

    def offered_tools(self, request: Json) -> frozenset[str] | None:
        fields = _fields(request)
        tools = [_fields(tool) for tool in _listed(fields.get("tools"))]
        if "cachedContent" in fields or any(kind in tool for tool in tools for kind in _UNLISTED_TOOLS):
            return None
        declared = (function for tool in tools for function in _listed(tool.pop("functionDeclarations", None)))
        names = {as_text(function.get("name")) for function in declared}
        return frozenset(names | {_hosted_name(kind) for tool in tools for kind in tool})

    def output(self, document: Json) -> Output | None:
        """Read the first candidate, where there are several."""
        fields = _fields(document)
        if "error" in fields:
            return None
        candidate = _fields(next(iter(as_objects(fields.get("candidates"))), None))
        parts, reason = (
            _listed(as_object(candidate.get("content")).get("parts")),
            as_text(candidate.get("finishReason")),
        )
        if not parts and not reason:
            blocked = _fields(fields.get("promptFeedback")).get("blockReason")
            return Output([{"role": "assistant", "content": []}], "refusal") if blocked else None
        blocks = [block for part in parts for block in _blocks(part)]
        detail = ": ".join(filter(None, (reason, as_text(candidate.get("finishMessage"))[:300])))
        return Output(
            [{"role": "assistant", "content": _grounding(candidate, blocks) + blocks}],
            _STOPPED.get(reason),
            malformed=detail if reason in _MALFORMED else "",
            unknown_ending="" if reason in ("", "STOP", *_STOPPED, *_MALFORMED) else reason,
            written=parts,
        )

    def ran_into_cap(self, document: Json, cap: int) -> bool:
        """A function call that the cap cuts in two is reported as malformed."""
        output, usage = self.output(document), self.usage(document)
        return bool(cap and usage and output and output.malformed and usage.output_tokens >= 0.95 * cap)

    def usage(self, document: Json) -> Usage | None:
        counts = _fields(_fields(document).get("usageMetadata"))
        if not (prompt := count_of(counts, "promptTokenCount")):
            return None
        return Usage(
            input_tokens=prompt + count_of(counts, "toolUsePromptTokenCount"),
            cache_read_tokens=min(prompt, count_of(counts, "cachedContentTokenCount")),
            output_tokens=count_of(counts, "candidatesTokenCount") + count_of(counts, "thoughtsTokenCount"),
        )

    def price_modifiers(self, document: Json) -> PriceModifiers:
        counts = as_object(document.get("usageMetadata"))
        tier = as_text(counts.get("serviceTier") or counts.get("trafficType")).lower()
        tier = tier.removeprefix("traffic_type_").removeprefix("on_demand_")
        inward, outward = (
            {detail.get("modality") for detail in as_objects(counts.get(f"{side}TokensDetails"))}
            for side in ("prompt", "candidates")
        )
        searches = (as_object(each.get("groundingMetadata")) for each in as_objects(document.get("candidates")))
        unpriced = {
            HOSTED_TOOLS: any(each.get("webSearchQueries") or each.get("retrievalQueries") for each in searches),
            AUDIO: "AUDIO" in inward | outward,
            "generated images": "IMAGE" in outward,
        }
        return PriceModifiers(
            tier=_TIERS.get(tier, tier[:24]), unpriced=tuple(what for what, applies in unpriced.items() if applies)
        )

    def splitter(self) -> Splitter:
        return _ChunkSplitter()

    def assembly(self) -> Assembly:
        return _GeminiAssembly()

    def error_document(self, message: str, kind: str) -> Json:
        code, status = (400, "INVALID_ARGUMENT") if kind == "invalid_request_error" else (500, "INTERNAL")
        return {"error": {"code": code, "message": message, "status": status}}

    def error_event(self, document: Json) -> bytes:
        return b"data: " + serialise(document) + b"\n\n"


class GeminiArray(Gemini):
    """streamGenerateContent without `alt=sse`. Its reply is one JSON array of chunks, which is passed on whole."""

    api: Api = "gemini_array"
    path = "streamGenerateContent"

    def document(self, body: bytes) -> Json:
        assembly = self.assembly()
        for chunk in _listed(parse_reply(body)):
            assembly.feed(Event(b"", b"", chunk, None, ""))
        return assembly.document if assembly.model_finished and assembly.error is None else {}


class GeminiStream(GeminiArray):
    """streamGenerateContent, as server-sent events."""

    api: Api = "gemini_stream"
    query = (("alt", "sse"),)
    streamed = True


@lru_cache(maxsize=256)
def _camel(name: str) -> str:
    return re.sub(r"_([a-z])", lambda found: found[1].upper(), name)


def _fields(value: object) -> Json:
    """An object's fields in camelCase, without nulls. The API takes snake_case too, and SDKs save it."""
    return {_camel(name): item for name, item in as_object(value).items() if item is not None}


def _listed(value: object) -> list[Json]:
    """The API takes a lone object in place of a list of one."""
    return [value] if isinstance(value, dict) else as_objects(value)


def _contents(prompt: Prompt) -> list[Json]:
    sent: list[Json] = []
    answers: dict[str, Json] = {}  # by call id, how a result names its call
    previous_role = None
    for message in prompt.messages:
        if message.role == "assistant":
            parts = _model_parts(message)
            written = [part["functionCall"] for part in parts if "functionCall" in part]
            for call, as_written in zip(message.tool_calls, written, strict=False):
                answers[call.id] = {"name": call.name} | ({"id": as_written["id"]} if as_written.get("id") else {})
        elif message.role == "tool":
            response = {"error" if message.is_error else "output": message.text}
            parts = [{"functionResponse": answers.get(message.tool_call_id or "", {}) | {"response": response}}]
        else:
            parts = [{"text": message.text if message.text.strip() else SILENCE}]
        if not parts:
            continue
        if message.role == previous_role:  # the results of parallel calls must be in one content
            sent[-1]["parts"] += parts
        else:
            sent.append({"role": "model" if message.role == "assistant" else "user", "parts": parts})
        previous_role = message.role
    if sent and sent[0]["role"] == "model":  # a greeting
        sent.insert(0, {"role": "user", "parts": [{"text": SILENCE}]})
    return sent


def _model_parts(message: Message) -> list[Json]:
    if message.native and "gemini" in message.native:
        return list(message.native["gemini"])
    text: list[Json] = [{"text": message.text}] if message.text.strip() else []
    return text + [{"functionCall": {"name": c.name, "args": arguments_to_send(c)}} for c in message.tool_calls]


def recognises(message: Json) -> bool:
    """Whether a message is one of Gemini's contents. Other formats with `parts` give each a `type`."""
    parts = message.get("parts")
    untyped = bool(parts) and not any("type" in part for part in _listed(parts))
    return message.get("content") is None and (untyped or (message.get("role") == "model" and not parts))


def system_of(request: Json) -> str:
    instruction = _fields(request).get("systemInstruction")
    parts = _listed(as_object(instruction).get("parts"))
    return as_text(instruction) or "\n".join(as_text(part.get("text")) for part in parts)


def translate(content: Json) -> list[Json]:
    """Turn one content into items for `read_messages`."""
    role, parts = content.get("role") or "user", content.get("parts") or []
    blocks = [block for part in (parts if isinstance(parts, list) else [parts]) for block in _blocks(part)]
    if role == "model":  # a chat keeps each chunk of a stream as a content of its own
        return [{"role": "assistant", "content": blocks, "continues": True}]
    return [{"role": "user" if role in ("function", "tool") else role, "content": blocks}]


def _blocks(written: object) -> list[Json]:
    part = {"text": written} if isinstance(written, str) else _fields(written)
    blocks = []
    for kind, value in part.items():
        if kind == "text":
            blocks.append({"type": "thinking" if part.get("thought") else "text", "text": value})
        elif not _ANNOTATIONS.fullmatch(kind):
            blocks.append(_block(kind, _fields(value)))
    return blocks if isinstance(written, str | dict) else [{}]


def _block(kind: str, fields: Json) -> Json:
    call_id = fields.get("id")
    match kind:
        case "inlineData" | "fileData":
            return attachment_part(fields.get("mimeType"), fields.get("data"))
        case "functionCall" if fields.keys().isdisjoint(("partialArgs", "willContinue")):
            return {"type": "tool_use", "id": call_id, "name": fields.get("name"), "input": fields.get("args")}
        case "functionCall":
            return {"type": "gemini.partialArgs"}
        case "functionResponse":
            return _function_result(fields)
        case "executableCode":
            tool = found[1] if (found := _TOOL_IN_CODE.match(as_text(fields.get("code")))) else _CODE_EXECUTION
            return _hosted_call(call_id, tool, {name: fields.get(name) for name in ("language", "code")})
        case "codeExecutionResult":
            failed = fields.get("outcome") in ("OUTCOME_FAILED", "OUTCOME_DEADLINE_EXCEEDED")
            return _hosted_result(call_id, _CODE_EXECUTION, fields.get("output"), failed)
        case "toolCall" | "toolResponse":
            name = as_text(fields.get("toolName")) or _hosted_name(as_text(fields.get("toolType")).lower())
            if kind == "toolCall":
                return _hosted_call(call_id, name, fields.get("args"))
            return _hosted_result(call_id, name, fields.get("response"))
    return {"type": f"gemini.{kind}"}


def _function_result(fields: Json) -> Json:
    """Gemini asks for a function's value under `output`, and its failure under `error`. SDKs also use `result`."""
    response = as_object(fields.get("response"))
    content = fields.get("response")
    if len(response) == 1 and (response.keys() & {"output", "result"} or as_text(response.get("error"))):
        (content,) = response.values()
    if media := [block for part in _listed(fields.get("parts")) for block in _blocks(part)]:
        content = [content, *media]
    result = {"type": "tool_result", "tool_use_id": fields.get("id"), "name": fields.get("name"), "content": content}
    return result | {"is_error": True} if response.get("error") else result


def _hosted_call(call_id: object, name: str, arguments: object) -> Json:
    return {"type": "server_tool_use", "id": call_id, "name": name, "input": arguments}


def _hosted_result(call_id: object, name: str, content: object, failed: bool = False) -> Json:
    return {"type": "hosted_tool_result", "tool_use_id": call_id, "name": name, "content": content, "is_error": failed}


def _hosted_name(kind: str) -> str:
    """Name one of Google's own tools as its Python SDK does. Every kind of web search is `google_search`."""
    name = re.sub(r"[A-Z]", lambda found: f"_{found[0].lower()}", kind)
    return "google_search" if name.startswith("google_search") or name.endswith("_web_search") else name


def _grounding(candidate: Json, blocks: list[Json]) -> list[Json]:
    """The calls of Google's own tools that show only in a candidate's metadata, each with its result."""
    metadata = _fields(candidate.get("groundingMetadata"))
    chunks = [_fields(chunk) for chunk in as_objects(metadata.get("groundingChunks"))]
    pages = [_fields(page) for page in as_objects(_fields(candidate.get("urlContextMetadata")).get("urlMetadata"))]
    web, places, found = ([c[kind] for c in chunks if kind in c] for kind in ("web", "maps", "retrievedContext"))
    from_files = any("fileSearchStore" in _fields(each) for each in found)
    searched, retrieved = metadata.get("webSearchQueries"), metadata.get("retrievalQueries")
    uses: dict[str, tuple[object, Json, object]] = {
        "google_search": (searched and not places, {"queries": searched}, web),
        "google_maps": (places, {"queries": searched or retrieved or []}, places),
        "url_context": (pages, {"urls": [page.get("retrievedUrl") for page in pages]}, pages),
        "file_search" if from_files else "retrieval": (found, {"queries": retrieved or []}, found),
    }
    shown = [block.get("name") for block in blocks if block.get("type") == "server_tool_use"]
    return [
        block
        for name, (used, arguments, result) in uses.items()
        if used and name not in shown
        for block in (_hosted_call(None, name, arguments), _hosted_result(None, name, result))
    ]


class _ChunkSplitter(Splitter):
    """An error in mid-stream comes as bare JSON, with no `data:` before it."""

    def read(self, raw: bytes) -> Event:
        event = super().read(raw)
        if not event.payload:
            event.payload, event.data = raw, as_object(parse_reply(raw))
        elif b'"args"' in event.payload:  # so that its numbers stay as they were written
            event.data = as_object(parse_reply(event.payload))
        candidate = next(iter(as_objects(event.data.get("candidates"))), {})
        for part in _listed(as_object(candidate.get("content")).get("parts")):
            if text := as_text(part.get("text")):
                event.text_at, event.text = (part, "text"), text
        return event


class _GeminiAssembly(Assembly):
    """Assembles a stream. It keeps the first candidate, where there are several."""

    needs_closing_event = False

    def __init__(self) -> None:
        super().__init__()
        self._fields: Json = {}
        self._candidate: Json = {}
        self._parts: list[Json] = []
        self._finished: dict[int, bool] = {}

    def _take(self, event: Event) -> None:
        chunk = event.data
        self.begun = True
        if "promptTokenCount" in as_object(chunk.get("usageMetadata")):  # each is a total, so the newest stands
            self._fields["usageMetadata"] = chunk["usageMetadata"]
        if as_object(chunk.get("promptFeedback")).get("blockReason"):
            self._fields["promptFeedback"], self.model_finished = chunk["promptFeedback"], True
        for candidate in as_objects(chunk.get("candidates")):
            index = count_of(candidate, "index")
            self._finished[index] = self._finished.get(index) or bool(candidate.get("finishReason"))
            self.model_finished = all(self._finished.values())
            if index == 0:
                self._parts += _listed(as_object(candidate.get("content")).get("parts"))
                self._candidate |= {name: value for name, value in candidate.items() if value}

    def _document(self) -> Json:
        parts: list[Json] = []
        for part in self._parts:  # a thought that came in pieces would be read as paragraphs
            if (
                parts
                and part.keys() == parts[-1].keys() == {"text", "thought"}
                and part["thought"] == parts[-1]["thought"]
            ):
                parts[-1] = part | {"text": as_text(parts[-1]["text"]) + as_text(part["text"])}
            else:
                parts.append(part)
        return self._fields | {"candidates": [self._candidate | {"content": {"parts": parts}}]}
