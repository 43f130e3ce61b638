"""Reads a list of messages in any mix of Chat Completions, Responses and Messages, whose shapes do not clash.

Gemini's and Converse's messages come here translated into Messages, by their own modules.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Finish, Message
from tokenfloor.providers.formats.content import (
    REASONING_PARTS,
    UnknownPart,
    attachment_of,
    is_text,
    kind_of,
    parts_of,
    read_result,
    reasoning_of,
    text_in,
    text_of,
    unknown_part,
    without_data_urls,
)
from tokenfloor.providers.formats.reasoning import paragraphs, split_reasoning
from tokenfloor.providers.parsing import as_object, as_objects, as_text
from tokenfloor.providers.tool_calls import read_tool_calls

SYSTEM_ROLES = ("system", "developer")
_ROLES = (*SYSTEM_ROLES, "user", "assistant", "tool", "function")
_MESSAGE_FIELDS = ("content", "tool_calls", "function_call", "refusal", "audio", "reasoning", "reasoning_content")

# Why a recorded reply ended, in the words of the providers and of the frameworks and logs that rename them.
_FINISH_REASONS: dict[Finish, tuple[str, ...]] = {
    "stop": ("stop", "end_turn", "stop_sequence"),
    "tool_calls": ("tool_calls", "tool_call", "tool_use", "function_call"),
    "length": ("length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"),
    "refusal": (
        "refusal",
        "content_filter",
        "safety",
        "prohibited_content",
        "recitation",
        "guardrail_intervened",
        "content_filtered",
    ),
}

# Items and blocks in which nobody speaks and no tool runs.
_BOOKKEEPING = (
    "additional_tools",
    "compaction",
    "compaction_trigger",
    "configuration_update",
    "current_time_reminder",
    "fallback",
    "mcp_approval_request",
    "mcp_approval_response",
    "mcp_list_tools",
    "mcp_tool_listing",
    "reasoning_deadline",
    "reference",
    "tool_addition",
    "tool_removal",
)
# The Responses API's own tools. The first report their result in the call's item, the others in an item of its own.
_SELF_CONTAINED_CALLS = (
    "mcp_call",
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
)
_HOSTED_CALLS = ("tool_search_call", "clock_call", "video_metadata_call", "video_read_call", "program")
_CLIENT_CALLS = ("computer_call", "local_shell_call", "shell_call", "apply_patch_call")
_OUTPUTS = (
    *(f"{call}_output" for call in ("function_call", "custom_tool_call", *_HOSTED_CALLS, *_CLIENT_CALLS)),
    "tool_search_output",
)
_RESULT_FIELDS = ("output", "outputs", "result", "results", "tools", "error")
_ENVELOPE_FIELDS = ("type", "id", "call_id", "status", "execution", "caller", "container_id", "fingerprint")


def read_messages(items: Iterable[object], unknown: list[UnknownPart] | None = None) -> list[Message]:
    """The user's, the assistant's and the tools' messages. System messages are for `system_text`.

    Raises UnknownPart for what it cannot read, or adds it to `unknown` and reads on if that is given.
    """
    reader = _Reader(unknown)
    for reader.index, item in enumerate(items):
        try:
            reader.read(item)
        except UnknownPart as problem:
            reader.report(problem)
        except RecursionError:
            reader.report(UnknownPart("content that is nested too deeply"))
    reader.end_assistant_message()
    return reader.messages


def system_text(items: Iterable[object]) -> str:
    listed = map(as_object, items)
    return paragraphs(*(text_in(item.get("content")) for item in listed if item.get("role") in SYSTEM_ROLES))


def tool_names(tools: object) -> list[str]:
    """The names in a list of tool definitions, as `read_messages` names the calls to them."""
    names = []
    for tool in as_objects(tools):
        kind = kind_of(tool)
        if kind == "namespace":
            names += tool_names(tool.get("tools"))
        elif kind == "mcp":
            allowed = tool.get("allowed_tools")
            listed = allowed if isinstance(allowed, list) else as_object(allowed).get("tool_names")
            names += map(as_text, listed if isinstance(listed, list) else [])
        elif kind != "mcp_toolset":
            name = as_text(as_object(tool.get("function") or tool.get("custom") or tool).get("name"))
            names.append(name or kind.partition("_preview")[0].partition("_20")[0].removesuffix("_use"))
    return [name for name in names if name]


@dataclass
class _Draft:
    """An assistant's message, which Responses spreads over several items."""

    texts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    attachments: list[str] = field(default_factory=list)
    calls: list[tuple[object, object, object]] = field(default_factory=list)
    hosted: list[bool] = field(default_factory=list)
    finish: Finish | None = None


class _Reader:
    def __init__(self, unknown: list[UnknownPart] | None) -> None:
        self.messages: list[Message] = []
        self.index = 0
        self._unknown = unknown
        self._draft: _Draft | None = None
        self._last_ids: dict[str, str] = {}  # by tool, for a result that does not name its call
        self._unanswered: dict[str, deque[str]] = {}  # by tool, the ids of its latest calls, for the same

    def report(self, problem: UnknownPart) -> None:
        placed = UnknownPart(problem.what, self.index, problem.malformed)
        if self._unknown is None:
            raise placed from None
        self._unknown.append(placed)

    def read(self, item: object) -> None:
        if not isinstance(item, dict):
            raise UnknownPart("no `role`, since it is not an object")
        role, kind = item.get("role"), kind_of(item)
        if kind in _BOOKKEEPING or role in SYSTEM_ROLES:
            return
        if role is None and kind not in ("", "message"):
            self._responses_item(kind, item)
        elif role not in _ROLES:
            found = "no `role`" if role is None else f"the role {str(role)[:40]!r}"
            raise UnknownPart(f"{found}; it must be one of {', '.join(_ROLES)}")
        elif item.keys().isdisjoint(_MESSAGE_FIELDS):
            raise UnknownPart("no `content`")
        elif role == "assistant":
            self._assistant(item)
        elif role == "user":
            self._user(parts_of(item.get("content")))
        else:
            self._result(item.get("tool_call_id"), item.get("content"), item)

    def end_assistant_message(self) -> None:
        draft, self._draft = self._draft, None
        if draft is None:
            return
        speech, thought = split_reasoning("".join(draft.texts))
        speech = without_data_urls(speech, draft.attachments)
        calls = read_tool_calls(draft.calls, repr((len(self.messages), draft.calls)).encode())
        self._unanswered |= {call.name: deque() for call in calls}
        for call in calls:
            self._unanswered[call.name].append(call.id)
        self.messages.append(
            Message(
                role="assistant",
                text=speech,
                reasoning=paragraphs(*draft.thoughts, thought),
                attachments=tuple(draft.attachments),
                finish=draft.finish,
                tool_calls=tuple(
                    call.model_copy(update={"hosted": True}) if hosted else call
                    for call, hosted in zip(calls, draft.hosted, strict=True)
                ),
            )
        )

    @property
    def _open(self) -> _Draft:
        self._draft = self._draft or _Draft()
        return self._draft

    def _call(self, call_id: object, name: object, arguments: object, hosted: bool = False) -> None:
        if not as_text(name):
            self.report(UnknownPart("a tool call without its function's `name`"))
        self._open.calls.append((call_id, name, arguments))
        self._open.hosted.append(hosted)

    def _result(self, call_id: object, content: object, holder: Json) -> None:
        """A result with no id answers the first call of its tool that has no result yet."""
        self.end_assistant_message()
        if not call_id:
            name = as_text(holder.get("name"))
            call_id = waiting.popleft() if (waiting := self._unanswered.get(name)) else name
        self.messages.append(read_result(call_id, content, holder))

    def _user(self, parts: list[Json]) -> None:
        self.end_assistant_message()
        texts, attachments, before = [], [], len(self.messages)
        for part in parts:
            if is_text(part):
                texts.append(text_of(part))
            elif attachment := attachment_of(part):
                attachments.append(attachment)
            elif kind_of(part) in ("tool_result", "mcp_tool_result"):
                self._result(part.get("tool_use_id"), part.get("content"), part)
            elif kind_of(part) == "search_result":
                texts.append(text_in(part.get("content")))
            elif kind_of(part) not in _BOOKKEEPING:
                self.report(unknown_part(part))
        text = without_data_urls(paragraphs(*texts), attachments)
        if text or attachments or len(self.messages) == before:
            self.messages.append(Message(role="user", text=text, attachments=tuple(attachments)))

    def _assistant(self, item: Json) -> None:
        if self._draft and (self._draft.texts or self._draft.calls) and not item.get("continues"):
            self.end_assistant_message()
        self._open.thoughts.append(_reasoning_fields(item))
        for tool in as_objects(item.get("executed_tools")):  # Groq's hosted tools
            call_id = f"executed_{tool.get('index')}"
            self._call(call_id, tool.get("name") or tool.get("type"), tool.get("arguments"), hosted=True)
            self._result(call_id, tool.get("output"), tool)
        audio = as_object(item.get("audio"))
        spoken = as_text(item.get("refusal")) or as_text(audio.get("transcript"))
        for part in parts_of(item.get("content") or spoken):
            self._assistant_part(part)
        for attachment in ["audio"] * any(audio.values()) + ["image"] * len(as_objects(item.get("images"))):
            self._open.attachments.append(attachment)
        calls = item.get("tool_calls") or []
        if not isinstance(calls, list):
            raise UnknownPart("`tool_calls` that is not a list")
        for call in map(as_object, calls):
            function = as_object(call.get("function") or call.get("custom"))
            self._call(call.get("id"), function.get("name"), function.get("arguments", function.get("input")))
        function = as_object(item.get("function_call"))
        if any(function.values()):  # its result names the function, and no id
            self._call(function.get("name"), function.get("name"), function.get("arguments"))
        if self._draft:
            self._draft.finish = _recorded_finish(item)

    def _assistant_part(self, part: Json) -> None:
        kind = kind_of(part)
        if is_text(part):
            self._open.texts.append(text_of(part))
        elif kind in REASONING_PARTS:
            self._open.thoughts.append(reasoning_of(part))
        elif attachment := attachment_of(part):
            self._open.attachments.append(attachment)
        elif kind in ("tool_use", "server_tool_use", "mcp_tool_use"):
            self._call(part.get("id"), part.get("name"), part.get("input"), hosted=kind != "tool_use")
        elif kind.endswith("_tool_result"):
            failed = part.get("is_error") is True or kind_of(as_object(part.get("content"))).endswith("_error")
            self._result(part.get("tool_use_id"), part.get("content"), {"is_error": failed, "name": part.get("name")})
        elif kind not in _BOOKKEEPING:
            self.report(unknown_part(part))

    def _responses_item(self, kind: str, item: Json) -> None:
        name, call_id = kind.removesuffix("_output").removesuffix("_call"), item.get("call_id") or item.get("id")
        if kind == "reasoning":
            self._open.thoughts.append(reasoning_of(item))
        elif kind in ("function_call", "custom_tool_call"):
            self._call(call_id, item.get("name"), item.get("arguments", item.get("input")))
        elif kind in _OUTPUTS:
            answered = item.get("call_id") or self._last_ids.get(name) or call_id
            failed = {"is_error": True} if item.get("status") == "failed" else {}
            self._result(answered, _outcome(item), item | failed)
        elif kind in _SELF_CONTAINED_CALLS:
            self._self_contained_call(name, as_text(call_id) or f"{name}_{self.index}", item)
        elif kind in _HOSTED_CALLS or kind in _CLIENT_CALLS:
            self._last_ids[name] = as_text(call_id)
            hosted = kind in _HOSTED_CALLS and item.get("execution") != "client"
            self._call(call_id, name, _arguments(item), hosted)
        else:
            raise UnknownPart(f"the unknown type {kind[:40]!r}", malformed=False)

    def _self_contained_call(self, name: str, call_id: str, item: Json) -> None:
        self._call(call_id, item.get("name") or name, _arguments(item), hosted=True)
        failed = bool(item.get("error")) or item.get("status") == "failed"
        outcome = _outcome(item)
        if name == "image_generation" and item.get("result"):
            outcome = [{"type": "image", "data": ""}]
        if failed or outcome is not None or item.get("status") in (None, "completed"):
            self._result(call_id, outcome, {"is_error": failed})


def _recorded_finish(message: Json) -> Finish | None:
    reason = as_text(message.get("finish_reason") or message.get("stop_reason")).lower().replace("-", "_")
    otherwise: Finish | None = "length" if message.get("status") == "incomplete" else None
    return next((finish for finish, words in _FINISH_REASONS.items() if reason in words), otherwise)


def _reasoning_fields(message: Json) -> str:
    """Read the first field that has any reasoning, since servers repeat it under several names."""
    for name in ("reasoning_content", "reasoning", "thinking", "reasoning_details", "thinking_blocks"):
        value = message.get(name)
        if words := as_text(value) or paragraphs(*map(reasoning_of, as_objects(value))):
            return words
    return ""


def _arguments(call: Json) -> object:
    for name in ("arguments", "action", "operation"):
        if call.get(name) is not None:
            return call[name]
    return {name: v for name, v in call.items() if v is not None and name not in (*_ENVELOPE_FIELDS, *_RESULT_FIELDS)}


def _outcome(item: Json) -> object:
    return next((item[name] for name in _RESULT_FIELDS if item.get(name) is not None), None)
