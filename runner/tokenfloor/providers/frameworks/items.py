"""Builds the items that a translation gives. They are in the Messages format, which has a block for hosted tools."""

from tokenfloor.core.record import Json


def text(words: object) -> Json:
    return {"type": "text", "text": words}


def reasoning(words: object) -> Json:
    return {"type": "thinking", "thinking": words}


def tool_call(call_id: object, name: object, arguments: object, hosted: bool = False) -> Json:
    return {"type": "server_tool_use" if hosted else "tool_use", "id": call_id, "name": name, "input": arguments}


def tool_result(call_id: object, content: object, is_error: object = None) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": content, "is_error": is_error}


def usage(input_tokens: object, output_tokens: object, cache_read: object, cache_write: object) -> Json:
    """Token counts as the Responses API writes them, where the input includes the cached tokens."""
    details = {"cached_tokens": cache_read, "cache_write_tokens": cache_write}
    return {"input_tokens": input_tokens, "output_tokens": output_tokens, "input_tokens_details": details}


class ItemList:
    """The items for one message. A tool's result among its parts is an item of its own, and splits the message."""

    def __init__(self, role: object) -> None:
        self._role = role
        self._items: list[Json] = []
        self._parts: list[Json] = []

    def add_part(self, part: Json) -> None:
        self._parts.append(part)

    def add_item(self, item: Json) -> None:
        self.end_message()
        self._items.append(item)

    def end_message(self) -> None:
        if self._parts:
            self._items.append({"role": self._role, "content": self._parts})
            self._parts = []

    def close(self, **fields: object) -> list[Json]:
        """Return the items. `fields`, such as the usage and the finish reason, go on the message's last piece."""
        self.end_message()
        if self._role != "tool" and not any(item.get("role") == self._role for item in self._items):
            self._items.append({"role": self._role, "content": []})
        if pieces := [item for item in self._items if item.get("role") == self._role]:
            pieces[-1].update(fields)
        return self._items
