"""A provider that plays each task's written part, and counts usage with a real tokenizer and its chat template."""

import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from jinja2.sandbox import SandboxedEnvironment
from tasks import TOOL, Task
from tokenizers import Tokenizer

from tests.support.mock_provider import RawResponse
from tokenfloor.core.record import Json

VERDICT = {"reason": "Each answer follows from the document that the agent read.", "score": 5, "verdict": "pass"}


class CountingProvider:
    def __init__(self, folder: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        settings = json.loads((folder / "tokenizer_config.json").read_text("utf-8"))
        self._template = SandboxedEnvironment().from_string(settings["chat_template"])
        self._end = settings["eos_token"]
        self._by_opening: dict[str, Task] = {}
        self._count_message = lru_cache(maxsize=10_000)(self._encode)

    def expect(self, tasks: Sequence[Task]) -> None:
        self._by_opening = {task.turns[0].question: task for task in tasks}

    def answer(self, number: int, body: Json) -> RawResponse:
        message = {"role": "assistant", **self._message(number, body)}
        prompt = self._template.render(messages=_as_plain_chat(body), add_generation_prompt=True)
        read, written = self._count(prompt), self._count(_text(message) + self._end)
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        return RawResponse(
            200, body={"object": "chat.completion", "model": body["model"], "choices": [choice], "usage": usage}
        )

    def _count(self, text: str) -> int:
        # No token spans the special one that ends a message, so each message needs counting only once.
        messages = text.split(self._end)
        return sum(map(self._count_message, messages)) + len(messages) - 1

    def _encode(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def _message(self, number: int, body: Json) -> Json:
        if body["model"] == "judge":
            return {"content": json.dumps(VERDICT)}
        messages = body["messages"]
        task = next(filter(None, (self._by_opening.get(message.get("content")) for message in messages)))
        if body["model"] == "user":
            return {"content": task.turns[-1].question}
        asked = [place for place, message in enumerate(messages) if message["role"] == "user"]
        turn, step = task.turns[len(asked) - 1], (len(messages) - 1 - asked[-1]) // 2
        if step == len(turn.calls):
            return {"content": turn.reply}
        arguments = turn.calls[step]
        function = {"name": TOOL, "arguments": json.dumps(arguments)}
        return {"content": None, "tool_calls": [{"id": f"call_{number}", "type": "function", "function": function}]}


def _as_plain_chat(body: Json) -> list[Json]:
    """The template knows only roles and text, so tools and the reply's schema join the system message as JSON."""
    system, *rest = ({"role": message["role"], "content": _text(message)} for message in body["messages"])
    definitions = [json.dumps(body[name], ensure_ascii=False) for name in ("tools", "response_format") if name in body]
    return [system | {"content": "\n\n".join([system["content"], *definitions])}, *rest]


def _text(message: Json) -> str:
    functions = (call["function"] for call in message.get("tool_calls", ()))
    calls = (json.dumps({"name": f["name"], "arguments": json.loads(f["arguments"])}) for f in functions)
    return (message.get("content") or "") + "".join(f"<tool_call>{call}</tool_call>" for call in calls)
