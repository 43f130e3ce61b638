"""OpenAI's Responses API. Our own requests store nothing at the provider, and so carry their whole history."""

import re
from collections import defaultdict

from tokenfloor.core.prompt import Api, Prompt
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Finish, Message, ToolCall
from tokenfloor.core.usage import Usage
from tokenfloor.providers import workarounds as workaround
from tokenfloor.providers.errors import ProviderError
from tokenfloor.providers.events import Event
from tokenfloor.providers.formats.content import OPENAI_CACHE_MARK, kind_of
from tokenfloor.providers.formats.items import tool_names
from tokenfloor.providers.formats.protocol import Assembly, Outline, Output, Recipient, WireFormat
from tokenfloor.providers.parsing import as_object, as_objects, serialise
from tokenfloor.providers.tool_calls import arguments_to_send
from tokenfloor.providers.usage import count_of, counts_in, openai_usage

_LEAST_CAP = 16  # the API refuses a lower one
_ENCRYPTED_REASONING = "reasoning.encrypted_content"
_WITHOUT_REASONING = re.compile(r"(?:ft:)?(?:chat)?gpt-[34]")
_TRANSLATED_PARAMS = frozenset({"reasoning_effort", "verbosity", "response_format"})
_OWN_PARAMS = frozenset(
    {"reasoning", "text", "include", "truncation", "max_tool_calls", "context_management", "moderation"}
    | {"top_p", "tool_choice", "parallel_tool_calls", "metadata", "store", "service_tier", "user", "safety_identifier"}
    | {"prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"}
)
_NOT_SERVED = re.compile(
    r"(?:not|n't) (?:support|enabled|available).*responses|responses.*(?:not|only) (?:support|enabled|available)"
    r"|operation is unsupported|model (?:is )?not supported|api\.responses\.write|responses/write"
)
_OPENING = ("response.created", "response.queued", "response.in_progress", "ping", "keepalive")
_CLOSING = ("response.completed", "response.incomplete")


class Responses(WireFormat):
    api: Api = "responses"
    title = "Responses"
    path = "responses"
    counter_path = "responses/input_tokens"
    under_deployment = False
    optional = True

    def body(self, prompt: Prompt, to: Recipient) -> Json:
        body = {"store": False} | _translated(prompt.params)
        body |= {"model": to.model.name, "max_output_tokens": prompt.max_tokens and max(prompt.max_tokens, _LEAST_CAP)}
        if not _WITHOUT_REASONING.match(to.model.name) and workaround.NO_ENCRYPTED_REASONING not in to.workarounds:
            asked = body.get("include")
            body["include"] = [*(asked if isinstance(asked, list) else ()), _ENCRYPTED_REASONING]
        if prompt.tools:  # left unsaid, `strict` is on here, and would make every parameter a required one
            tools = ({"name": t.name, "description": t.description, "parameters": t.parameters} for t in prompt.tools)
            body["tools"] = [{"type": "function", **tool, "strict": False} for tool in tools]
        if prompt.schema and workaround.NO_SCHEMA not in to.workarounds:
            schema = {"type": "json_schema", "name": "answer", "strict": True, "schema": prompt.schema}
            body["text"] = as_object(body.get("text")) | {"format": schema}
        explicit = to.vendor.cache_writes_billed(to.model.name) and workaround.NO_CACHE_MARKS not in to.workarounds
        if explicit:  # the automatic breakpoint would pay to store endings that nothing reads
            body["prompt_cache_options"] = as_object(body.get("prompt_cache_options")) | {"mode": "explicit"}
        body["input"] = _input(prompt, marked=explicit and to.model.cache)
        if prompt.temperature is not None:
            body["temperature"] = prompt.temperature
        return body

    def takes_params(self, params: Json) -> bool:
        return params.keys() <= _OWN_PARAMS | _TRANSLATED_PARAMS

    def native(self, output: Output, message: Message) -> Json | None:
        """The items as they came, where they hold reasoning or a phase. Each reasoning item needs the one after it."""
        items = [{name: value for name, value in item.items() if value is not None} for item in output.items]
        while items and kind_of(items[-1]) == "reasoning":
            items.pop()
        if any(kind_of(i) == "reasoning" and not (i.get("encrypted_content") or i.get("content")) for i in items):
            # An id alone refers to what the provider has not stored.
            items = [{n: v for n, v in item.items() if n != "id"} for item in items if kind_of(item) != "reasoning"]
        if all(kind_of(item) in ("message", "function_call") and "phase" not in item for item in items):
            return None
        return {"responses": items}

    def workaround_for(self, status: int, error: ProviderError) -> str | None:
        if status == 400 and (error.parameter == "include" or error.says("encrypted content is not supported")):
            return workaround.NO_ENCRYPTED_REASONING
        no_such_path = status in (404, 405) and not error.labelled("model_not_found", "deploymentnotfound")
        about_a_parameter = error.parameter not in ("", "model")
        if not about_a_parameter and (no_such_path or _NOT_SERVED.search(error.message.lower())):
            return workaround.USE_CHAT
        return None

    def outline(self, request: Json) -> Outline:
        return Outline(
            conversation=request.get("input"),
            system=request.get("instructions"),
            tools=request.get("tools"),
            schema=as_object(request.get("text")).get("format"),
            cap=count_of(request, "max_output_tokens"),
            continues=bool(request.get("previous_response_id") or request.get("conversation")),
            streamed=request.get("stream") is True,
        )

    def offered_tools(self, request: Json) -> frozenset[str] | None:
        holders = [request, *as_objects(request.get("input"))]  # an item may add tools
        tools = [tool for holder in holders for tool in as_objects(holder.get("tools"))]
        unlisted = any(kind_of(tool) == "mcp" and not tool_names([tool]) for tool in tools)
        return None if unlisted or request.get("prompt") else frozenset(tool_names(tools))

    def output(self, document: Json) -> Output | None:
        status = document.get("status")
        if document.get("error") or status in ("failed", "cancelled", "queued", "in_progress"):
            return None
        if not isinstance(document.get("output"), list):
            return None
        reason = as_object(document.get("incomplete_details")).get("reason")
        stopped: Finish = "refusal" if reason == "content_filter" else "length"
        return Output(as_objects(document["output"]), stopped if status == "incomplete" else None)

    def ran_into_cap(self, document: Json, cap: int) -> bool:
        """Detect a cut-off reply from llama.cpp, which calls every response completed."""
        return "incomplete_details" not in document and 0 < cap <= count_of(counts_in(document), "output_tokens")

    def usage(self, document: Json) -> Usage | None:
        return openai_usage(document, "input", "output")

    def assembly(self) -> Assembly:
        return _ResponsesAssembly()


class Compaction(Responses):
    """Shortens a history. It is billed as a response, and says nothing to the user."""

    api: Api = "compact"
    title = "Responses compaction"
    path = "responses/compact"

    def output(self, document: Json) -> Output | None:
        return super().output(document) and Output()


def _translated(params: Json) -> Json:
    """A suite's `params`, with those of Chat Completions under their names here."""
    sent = {name: value for name, value in params.items() if name not in _TRANSLATED_PARAMS}
    if "reasoning_effort" in params:
        sent["reasoning"] = {"effort": params["reasoning_effort"]} | as_object(sent.get("reasoning"))
    if "verbosity" in params:
        sent["text"] = {"verbosity": params["verbosity"]} | as_object(sent.get("text"))
    if "response_format" in params:
        sent["text"] = {"format": _flattened(params["response_format"])} | as_object(sent.get("text"))
    if "tool_choice" in params:
        sent["tool_choice"] = _flattened(params["tool_choice"])
    return sent


def _flattened(value: object) -> object:
    """Chat Completions nests an option's fields under the name of its type, and Responses does not."""
    if not isinstance(value, dict) or not isinstance(value.get(kind_of(value)), dict):
        return value
    flat = {"type": value["type"]} | value[value["type"]]
    return flat | {"tools": list(map(_flattened, as_objects(flat["tools"])))} if "tools" in flat else flat


def _input(prompt: Prompt, marked: bool) -> list[Json]:
    lasting = max(0, len(prompt.messages) - prompt.passing_messages)

    def content(position: int, text: str) -> str | list[Json]:
        part = {"type": "input_text", "text": text}
        return [part | (OPENAI_CACHE_MARK if position < lasting else {})] if marked else text

    items: list[Json] = [{"role": "system", "content": content(-1, prompt.system)}] if prompt.system else []
    for position, message in enumerate(prompt.messages):
        if message.role == "user":
            items.append({"role": "user", "content": content(position, message.text)})
        elif message.role == "tool":
            output = content(position, message.text)
            items.append({"type": "function_call_output", "call_id": message.tool_call_id, "output": output})
        else:
            items += _assistant(message)
    return items


def _assistant(message: Message) -> list[Json]:
    calls = map(_function_call, message.tool_calls)
    if message.native and "responses" in message.native:  # a call's id or arguments may have been mended
        return [i | next(calls, {}) if kind_of(i) == "function_call" else i for i in message.native["responses"]]
    words = {"type": "message", "role": "assistant", "content": message.text}
    return [words, *calls] if message.text else list(calls)


def _function_call(call: ToolCall) -> Json:
    arguments = serialise(arguments_to_send(call)).decode()
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}


class _ResponsesAssembly(Assembly):
    """Assembles a stream from its closing event, or from its items where that event does not repeat them."""

    def __init__(self) -> None:
        super().__init__()
        self._response: Json = {}
        self._done: list[Json] = []
        self._open: dict[int, Json] = {}
        self._pieces: defaultdict[int, list[str]] = defaultdict(list)

    def _take(self, event: Event) -> None:
        data, kind = event.data, event.data.get("type")
        if kind == "response.failed":
            self.error = event.payload
        elif kind in _CLOSING:
            self.closed = self.model_finished = True
            self._response = {"status": kind.removeprefix("response.")} | as_object(data.get("response"))
        elif kind not in _OPENING:
            self.begun, index = True, count_of(data, "output_index")
            if kind == "response.output_item.added":
                self._open[index] = as_object(data.get("item"))
            elif kind == "response.output_item.done":
                self._done.append(as_object(data.get("item")))
                self._open.pop(index, None)
                self._pieces.pop(index, None)
            elif kind in ("response.output_text.delta", "response.function_call_arguments.delta"):
                self._open.setdefault(index, {"type": "message", "role": "assistant"})
                self._pieces[index].append(event.text)

    def _document(self) -> Json:
        unfinished = [
            item | {"content" if kind_of(item) == "message" else "arguments": "".join(self._pieces[index])}
            for index, item in self._open.items()
        ]
        return self._response | {"output": self._response.get("output") or self._done + unfinished}
