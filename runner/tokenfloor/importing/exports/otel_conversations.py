"""Joins OpenTelemetry spans into conversations.

Each model call records the history that it was sent, so most messages appear in many spans. A call is added to the
conversation that its input continues, and only what is new in it is kept.
"""

import hashlib
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Ending
from tokenfloor.core.usage import Usage
from tokenfloor.importing.exports.export import Export, total_usage
from tokenfloor.importing.exports.otel_spans import Span, ToolRun
from tokenfloor.providers.formats import system_text
from tokenfloor.providers.frameworks import items
from tokenfloor.providers.parsing import as_objects, as_text, parse


@dataclass(eq=False)
class _Conversation:
    first: Span
    id: str
    messages: list[tuple[int, Json]] = field(default_factory=list)  # each with its time
    usage: list[Usage | None] = field(default_factory=list)
    tools: list[tuple[Span, ToolRun]] = field(default_factory=list)
    grades: list[bool] = field(default_factory=list)
    error: str = ""
    end_keys: tuple[str, ...] = ()  # the keys under which the next call can find it


class Traces:
    """Collects spans, which may come in any order and from several files."""

    def __init__(self) -> None:
        self._spans: dict[str, dict[str, Span]] = defaultdict(dict)

    def add(self, span: Span) -> None:
        trace = self._spans[span.trace]
        trace[span.id or str(len(trace))] = span  # an exporter that retries sends a span twice

    def conversations(self) -> Iterator[Export]:
        traces, joiner = [_Trace(spans) for spans in self._spans.values()], _Joiner()
        calls = [(span, trace) for trace in traces for span in trace.calls]
        for span, trace in sorted(calls, key=lambda call: call[0].start):
            conversation = joiner.add(span, trace.conversation_id(span))
            if (span.is_model_call or not trace.has_model_calls) and (span.usage or not span.error):
                conversation.usage.append(span.usage)
            trace.joined[span.id] = conversation
        for trace in traces:
            trace.add_other_spans()
        # Side calls, such as one that writes a title, share a conversation's id. The longest keeps it.
        count: Counter[str] = Counter()
        for conversation in sorted(joiner.conversations, key=lambda each: -len(each.messages)):
            if name := conversation.id:
                count[name] += 1
                conversation.id += f"-{count[name]}" if count[name] > 1 else ""
        return map(_export, joiner.conversations)


class _Trace:
    """The spans of one trace, and which of them hold the conversation."""

    def __init__(self, spans: dict[str, Span]) -> None:
        self._spans = sorted(spans.values(), key=lambda span: span.start)
        self.joined: dict[str, _Conversation] = {}  # by span
        self.has_model_calls = any(span.is_model_call for span in self._spans)
        stated = {span.conversation for span in self._spans if span.conversation}
        self._ids = {"": stated.pop() if len(stated) == 1 else ""}
        self._inside_a_tool: set[str] = set()
        children = defaultdict(list)
        for span in self._spans:
            children[span.parent if span.parent in spans else None].append(span)
        self._parents_first = list(children[None])
        for span in self._parents_first:
            self._ids[span.id] = span.conversation or self._ids.get(span.parent, self._ids[""])
            below = children.pop(span.id, [])
            self._parents_first += below
            if span.tool or span.id in self._inside_a_tool:
                self._inside_a_tool.update(child.id for child in below)
        # An agent's span repeats the messages of the model calls below it.
        self.calls: list[Span] = []
        covered: set[str] = set()
        for span in reversed(self._parents_first):
            if span.id in covered:
                covered.add(span.parent)
            elif (span.inputs or span.outputs) and not span.tool and span.id not in self._inside_a_tool:
                self.calls.append(span)
                covered.add(span.parent)
        self._covered = covered

    def conversation_id(self, span: Span) -> str:
        return self._ids[span.id]

    def add_other_spans(self) -> None:
        """Give each conversation the tool runs, usage, grades and errors of the spans that hold no messages."""
        longest = max(self.joined.values(), key=lambda each: len(each.messages), default=None)
        nearest = dict(self.joined)  # by span, the longest conversation at or below it, or else its parent's
        for span in reversed(self._parents_first):
            if found := nearest.get(span.id):
                nearest[span.parent] = max(nearest.get(span.parent, found), found, key=lambda c: len(c.messages))
        callers = {call_id: self.joined[span.id] for span in self.calls for call_id in _ids_of_calls(span)}
        told = set(self.joined)  # the spans whose words were recorded, by themselves or by a span above them
        for span in self._parents_first:
            conversation = nearest.get(span.id) or nearest.get(span.parent) or longest
            if span.parent in told or span.id in self._inside_a_tool:
                told.add(span.id)
            uncounted = span.is_model_call and not (span.error or span.id in self.joined or span.id in self._covered)
            if (uncounted and span.id not in told) or (span.tool and not conversation):
                raise InputError(
                    f"{span.place}: span {span.id} has no `gen_ai.input.messages` or `gen_ai.output.messages`; "
                    "record with message content captured in spans"
                )
            if conversation:
                nearest[span.id] = conversation
                conversation.grades += span.grades
                if span.tool:
                    callers.get(span.tool.call_id, conversation).tools.append((span, span.tool))
                elif uncounted:
                    conversation.usage.append(span.usage)
                elif span.error and self._is_agents(span) and span.end >= conversation.messages[-1][0]:
                    conversation.error = conversation.error or span.error

    def _is_agents(self, span: Span) -> bool:
        """Whether the span is one of the agent's model calls, or contains one."""
        return span.id in self._covered or (span.is_model_call and span.id not in self._inside_a_tool)


class _Joiner:
    """Finds the conversation that each call continues. Calls must come in order of time."""

    def __init__(self) -> None:
        self.conversations: list[_Conversation] = []
        self._by_end: dict[str, OrderedDict[_Conversation, None]] = defaultdict(OrderedDict)
        self._by_prompt: dict[tuple[str, str], _Conversation] = {}

    def add(self, span: Span, conversation_id: str) -> _Conversation:
        inputs, outputs = [parse(each) for each in span.inputs], [parse(each) for each in span.outputs]
        scope = conversation_id or span.trace
        histories, endings = _keys([*inputs, *outputs], conversation_id, scope)
        prompt = (scope, span.system + system_text(inputs))
        conversation, known = self._continued(histories[: len(inputs)])
        if not conversation:  # a window or a summary has changed the start of the history
            conversation, known = self._continued(endings[: len(inputs)])
        said = [message for message in inputs if message["role"] != "system"]
        if not conversation and (conversation_id or (said and said[0]["role"] == "tool")):
            conversation = self._by_prompt.get(prompt)
            known = _shared_start(conversation, inputs) if conversation else 0
        if not conversation:
            conversation = _Conversation(span, conversation_id)
            self.conversations.append(conversation)
        new = [m for m in inputs[known:] if m["role"] != "system" or not conversation.messages]
        conversation.messages += [(span.start, message) for message in new]
        conversation.messages += [(max(span.start, span.end), message) for message in outputs]
        conversation.error = span.error or ("" if outputs else "no output was recorded")
        if any(message.get("finish_reason") == "error" for message in outputs):
            conversation.error = span.error or "its finish reason is `error`"
        for key in conversation.end_keys:
            del self._by_end[key][conversation]
        conversation.end_keys = (histories[-1], endings[-1])
        for key in conversation.end_keys:
            self._by_end[key][conversation] = None
        self._by_prompt[prompt] = conversation
        return conversation

    def _continued(self, keys: list[str]) -> tuple[_Conversation | None, int]:
        """The conversation that ends furthest into the input, and how many of the input's messages it has."""
        for known in range(len(keys), 0, -1):
            if waiting := self._by_end.get(keys[known - 1]):
                return next(iter(waiting)), known
        return None, 0


def _content(message: Json) -> list[str]:
    """What identifies a message when it is sent again, which is often without its reasoning or finish reason."""
    if message["role"] == "tool":
        return [f"result {message.get('tool_call_id') or message['content']}"]
    return [
        f"{message['role']} {part['type']} {part.get('id')} {part.get('name')} {as_text(part.get('text')).strip()}"
        for part in message["content"]
        if part["type"] != "thinking" and part.get("text") != ""
    ]


def _keys(messages: list[Json], conversation_id: str, scope: str) -> tuple[list[str], list[str]]:
    """Two keys for each message: one of the whole history up to it, and one of its own last part."""
    history, histories, endings = hashlib.sha256(conversation_id.encode()), [], []
    for message in messages:
        content = [] if message["role"] == "system" else _content(message)
        history.update("".join(content).encode())
        histories.append(history.hexdigest())
        endings.append(hashlib.sha256(repr((scope, content[-1:] or histories[-1])).encode()).hexdigest())
    return histories, endings


def _shared_start(conversation: _Conversation, inputs: list[Json]) -> int:
    """How much of the input is old when a reply is asked for again. None is, if the server keeps the history."""
    if not any(message["role"] == "assistant" for message in inputs):
        return 0
    known = 0
    for (_, old), new in zip(conversation.messages, inputs, strict=False):
        if old["role"] != new["role"] or (new["role"] != "system" and _content(old) != _content(new)):
            break
        known += 1
    return known


def _ids_of_calls(span: Span) -> list[str]:
    return [call["id"] for call in _calls(map(parse, span.outputs)) if as_text(call["id"])]


def _calls(messages: Iterable[Json]) -> list[Json]:
    replies = (message for message in messages if message["role"] == "assistant")
    return [part for reply in replies for part in as_objects(reply["content"]) if part["type"].endswith("tool_use")]


def _with_tool_runs(conversation: _Conversation) -> list[Json]:
    """The messages, with the failures, results and calls that only the tools' own spans record."""
    timed = list(conversation.messages)
    results = {as_text(message.get("tool_call_id")): message for _, message in timed if message["role"] == "tool"}
    waiting: dict[str, list[str]] = defaultdict(list)  # by tool, the ids of its calls, with the earliest last
    for call in reversed(_calls(message for _, message in timed)):
        waiting[as_text(call["name"])].append(as_text(call["id"]))
    called = {call_id for ids in waiting.values() for call_id in ids}
    for span, run in sorted(conversation.tools, key=lambda tool: tool[0].start):
        call_id = run.call_id or (waiting[run.name].pop() if waiting[run.name] else span.id)
        if call_id not in called:
            called.add(call_id)
            call = items.tool_call(call_id, run.name, run.arguments)
            timed.append((span.start, {"role": "assistant", "content": [call]}))
        if call_id not in results:
            results[call_id] = items.tool_result(call_id, span.error or run.result)
            timed.append((span.start, results[call_id]))
        results[call_id]["is_error"] = True if span.error else None
    return [message for _, message in sorted(timed, key=lambda entry: entry[0])]


def _export(conversation: _Conversation) -> Export:
    first, error = conversation.first, conversation.error
    fields = {
        "id": conversation.id or None,
        "messages": _with_tool_runs(conversation),
        "passed": all(conversation.grades) if conversation.grades else None,
        "system": first.system,
        "model": first.model,
    }
    ending = Ending(by="error", reason=f"it ended in an error: {error}") if error else None
    return Export(first.place, fields, ending=ending, usage=total_usage(conversation.usage))
