"""Reads spans in OTLP's JSON, with the attributes of OpenTelemetry's GenAI conventions."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json
from tokenfloor.core.usage import Usage
from tokenfloor.importing.exports.export import usage_of
from tokenfloor.providers.formats.content import UnknownPart, attachment_part, kind_of, parts_of, text_in
from tokenfloor.providers.frameworks import items
from tokenfloor.providers.parsing import as_object, as_objects, as_text, parse, serialise
from tokenfloor.spec.documents import Location

_MODEL_OPERATIONS = ("chat", "generate_content", "text_completion")
_GRADE_LABELS = {"pass": True, "correct": True, "fail": False, "incorrect": False}
_RESULT_PARTS = ("tool_call_response", "server_tool_call_response")


@dataclass(frozen=True, slots=True)
class ToolRun:
    call_id: str
    name: str
    arguments: object
    result: object


@dataclass(frozen=True, slots=True)
class Span:
    place: Location
    trace: str
    id: str
    parent: str
    start: int  # nanoseconds, as is `end`
    end: int
    conversation: str
    error: str  # empty unless the span failed
    grades: tuple[bool, ...]
    is_model_call: bool
    model: str
    system: str
    usage: Usage | None
    # Each message is JSON text. Every call repeats the history, so equal texts share their memory.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    tool: ToolRun | None


def spans_in(resource_spans: object, place: Location) -> Iterator[Span]:
    for scope in as_objects(as_object(resource_spans).get("scopeSpans")):
        for span in as_objects(scope.get("spans")):
            try:
                yield _span(span, place)
            except UnknownPart as problem:
                raise InputError(f"{place}: span {span.get('spanId')} has {problem.what}") from None


def _span(span: Json, place: Location) -> Span:
    attributes, grades = _attributes(span.get("attributes")), []
    for event in as_objects(span.get("events")):
        details = _attributes(event.get("attributes"))
        if event.get("name") == "gen_ai.client.inference.operation.details":
            attributes = details | attributes
        if (label := as_text(details.get("gen_ai.evaluation.score.label")).lower()) in _GRADE_LABELS:
            grades.append(_GRADE_LABELS[label])
    gen_ai = {name.removeprefix("gen_ai."): value for name, value in attributes.items() if name.startswith("gen_ai.")}
    status = as_object(span.get("status"))
    failed = status.get("code") in (2, "STATUS_CODE_ERROR") or "error.type" in attributes
    operation, instructions = gen_ai.get("operation.name"), gen_ai.get("system_instructions")
    return Span(
        place=place,
        trace=as_text(span.get("traceId")),
        id=as_text(span.get("spanId")),
        parent=as_text(span.get("parentSpanId")),
        start=_whole_number(span.get("startTimeUnixNano")),
        end=_whole_number(span.get("endTimeUnixNano")),
        conversation=str(gen_ai.get("conversation.id") or attributes.get("session.id") or ""),
        error=(as_text(status.get("message")) or as_text(attributes.get("error.type")) or "an error") if failed else "",
        grades=tuple(grades),
        is_model_call=_is_model_call(gen_ai),
        model=as_text(gen_ai.get("response.model") or gen_ai.get("request.model")),
        system=sys.intern(text_in([items.text(part.get("content")) for part in as_objects(_decoded(instructions))])),
        usage=_usage(gen_ai),
        inputs=_messages(gen_ai, "input.messages"),
        outputs=_messages(gen_ai, "output.messages"),
        tool=_tool_run(gen_ai) if operation == "execute_tool" else None,
    )


def _is_model_call(gen_ai: Json) -> bool:
    """An instrumentation may give the operation a name of its own, or none."""
    operation = as_text(gen_ai.get("operation.name"))
    if operation.startswith("invoke_"):  # an agent or a workflow
        return False
    return operation in _MODEL_OPERATIONS or (
        "request.model" in gen_ai and (not operation or "input.messages" in gen_ai)
    )


def _attributes(pairs: object) -> Json:
    return {as_text(pair.get("key")): _value(pair.get("value")) for pair in as_objects(pairs)}


def _value(typed: object) -> object:
    """OTLP wraps each value in an object that names its type."""
    kind, value = next(iter(as_object(typed).items()), ("", None))
    if kind == "kvlistValue":
        return _attributes(as_object(value).get("values"))
    if kind == "arrayValue":
        return [_value(item) for item in as_objects(as_object(value).get("values"))]
    return _whole_number(value) if kind == "intValue" else value


def _whole_number(written: object) -> int:
    """OTLP writes 64-bit numbers as text."""
    number = _decoded(written)
    return int(number) if isinstance(number, int | float) and abs(number) < 2**64 else 0


def _decoded(value: object) -> object:
    """Most exporters write a structured attribute as JSON text."""
    return parse(value) if isinstance(value, str) else value


def _usage(gen_ai: Json) -> Usage | None:
    written = gen_ai.get("usage.cache_creation.input_tokens", gen_ai.get("usage.cache_write.input_tokens"))
    totals = gen_ai.get("usage.input_tokens"), gen_ai.get("usage.output_tokens")
    return usage_of(items.usage(*totals, gen_ai.get("usage.cache_read.input_tokens"), written))


def _tool_run(gen_ai: Json) -> ToolRun:
    call_id, name = as_text(gen_ai.get("tool.call.id")), as_text(gen_ai.get("tool.name"))
    return ToolRun(call_id, name, gen_ai.get("tool.call.arguments"), gen_ai.get("tool.call.result"))


def _messages(gen_ai: Json, name: str) -> tuple[str, ...]:
    messages = _decoded(gen_ai.get(name, []))
    if not isinstance(messages, list):
        raise UnknownPart(f"a `gen_ai.{name}` that is not a JSON list; the exporter's length limit may have cut it")
    reasons = gen_ai.get("response.finish_reasons")
    finish = reasons[-1] if name == "output.messages" and isinstance(reasons, list) and reasons else None
    translated = (item for message in messages for item in _translate(as_object(message), finish))
    return tuple(sys.intern(serialise(item).decode()) for item in translated)


def _translate(message: Json, finish_reason: object) -> list[Json]:
    if "parts" not in message:
        raise UnknownPart("a message with no `parts`")
    parts, role = parts_of(message["parts"]), message.get("role")
    only_results = parts and all(kind_of(part) in _RESULT_PARTS for part in parts)
    translated = items.ItemList("tool" if only_results else role)
    for part in parts:
        kind = kind_of(part)
        if kind == "text":
            translated.add_part(items.text(part.get("content")))
        elif kind == "reasoning":
            translated.add_part(items.reasoning(part.get("content")))
        elif kind in ("blob", "file", "uri"):
            translated.add_part(attachment_part(part.get("modality") or part.get("mime_type")))
        elif kind in ("tool_call", "server_tool_call"):
            arguments = part.get("arguments", part.get("server_tool_call"))
            translated.add_part(items.tool_call(part.get("id"), part.get("name"), arguments, kind != "tool_call"))
        elif kind in _RESULT_PARTS:
            result = part.get("response", part.get("result", part.get("server_tool_call_response")))
            translated.add_item(items.tool_result(part.get("id"), result))
        elif kind != "compaction":
            raise UnknownPart(f"a part of the unknown type {kind[:40]!r}")
    return translated.close(finish_reason=message.get("finish_reason") or finish_reason)
