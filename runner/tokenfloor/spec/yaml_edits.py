"""Changes one value in YAML text, and leaves the rest of the text, with its comments, as it was.

A path is a list of keys, in which a list's items are numbered from 1. The text must be one valid mapping.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from tokenfloor.core.errors import InputError

_NEEDS_NO_QUOTES = re.compile(r"(?!(?i:null)$)[\w$.][\w$./-]*(?: [\w$./-]+)*")


@dataclass
class _Node:
    event: Any
    end: int
    entries: list[tuple["_Node | None", "_Node"]] = field(default_factory=list)  # a list's items have no key

    @property
    def start(self) -> int:
        return int(self.event.start_mark.index)

    @property
    def is_list(self) -> bool:
        return isinstance(self.event, yaml.SequenceStartEvent)

    @property
    def is_collection(self) -> bool:
        return isinstance(self.event, yaml.CollectionStartEvent)

    def position_of(self, step: str) -> int | None:
        names = [getattr(key.event, "value", "") if key else str(n) for n, (key, _) in enumerate(self.entries, 1)]
        return names.index(step) if step in names else None

    def walk(self) -> Iterator["_Node"]:
        yield self
        for entry in self.entries:
            for part in filter(None, entry):
                yield from part.walk()


def with_value(text: str, path: Sequence[str], value: Any) -> str:
    """Set the value at `path`, adding the mappings that lead to it. One past a list's end appends. None removes."""
    text, nodes = _along(text, path)
    node, rest = nodes[-1], path[len(nodes) - 1 :]
    if value is None:
        return text if rest else _without(text, nodes, path[-1])
    for step in reversed(rest[1:]):
        value = {step: value}
    if rest and node.is_collection:
        return _with_entry(text, node, rest[0], value)
    return _replaced(text, node, _flow({rest[0]: value} if rest else value))


def with_key_renamed(text: str, path: Sequence[str], name: str) -> str:
    text, nodes = _along(text, path)
    if len(nodes) <= len(path) or nodes[-2].is_list or name == path[-1]:
        return text
    if nodes[-2].position_of(name) is not None:
        raise InputError(f"there is already an entry named {name!r}")
    key = next(key for key, value in nodes[-2].entries if key and value is nodes[-1])
    return _replaced(text, key, _flow(name))


def _end_of(event: Any) -> int:
    return int(event.end_mark.index)


def _parse(text: str) -> _Node:
    events: Iterator[Any] = yaml.parse(text, Loader=yaml.CBaseLoader)

    def read(event: Any) -> _Node:
        start = event.start_mark.index
        node = _Node(event, start + len(text[start : _end_of(event)].rstrip()))
        if node.is_collection:
            while not isinstance(inner := next(events), yaml.CollectionEndEvent):
                first = read(inner)
                node.entries.append((None, first) if node.is_list else (first, read(next(events))))
            node.end = _end_of(inner) if event.flow_style else node.entries[-1][1].end
        return node

    return read(next(event for event in events if isinstance(event, yaml.MappingStartEvent)))


def _along(text: str, path: Sequence[str]) -> tuple[str, list[_Node]]:
    """Return the nodes from the top down `path`, as far as they exist.

    If the edit would reach another place through an alias, the text's aliases are written out first.
    """
    nodes = [root := _parse(text)]
    for step in path:
        if (position := nodes[-1].position_of(step)) is None:
            break
        nodes.append(nodes[-1].entries[position][1])
    touched = [*nodes, *(nodes[-1].walk() if len(nodes) > len(path) else ())]
    if not any(node.event.anchor or node.position_of("<<") is not None for node in touched):
        return text, nodes
    anchors: dict[str | None, Any] = {}
    aliases = []
    for node in root.walk():
        if isinstance(node.event, yaml.AliasEvent):
            aliases.append((node, _flow(anchors[node.event.anchor])))
        elif node.event.anchor:
            anchors[node.event.anchor] = _data(node, anchors)
    for node, written_out in reversed(aliases):
        text = _replaced(text, node, written_out)
    return _along(text, path) if aliases else (text, nodes)


def _data(node: _Node, anchors: dict[str | None, Any]) -> Any:
    if isinstance(node.event, yaml.AliasEvent):
        return anchors[node.event.anchor]
    value: Any
    if node.is_list:
        value = [_data(item, anchors) for _, item in node.entries]
    elif node.is_collection:
        value = {_data(key, anchors): _data(item, anchors) for key, item in node.entries if key}
    else:
        value = None if not node.event.style and node.event.value in ("", "~", "null") else node.event.value
    if node.event.anchor:
        anchors[node.event.anchor] = value
    return value


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, str) and (_NEEDS_NO_QUOTES.fullmatch(value) or value == "<<"):
        return value
    if isinstance(value, str):
        return yaml.dump(value, default_style='"', allow_unicode=True, width=10**6).rstrip()
    return json.dumps(value)


def _replaced(text: str, node: _Node, written: str) -> str:
    start = node.start
    if node.is_list and not node.event.flow_style:
        written = f"  {written}"  # a block list may stand level with its key, and a flow list may not
    elif start == node.end:
        written = f" {written}" if text[start - 1] in ":- " else f": {written}"
    return text[:start] + written + text[node.end :]


def _line_end(text: str, at: int) -> int:
    return end if (end := text.find("\n", at)) >= 0 else len(text)


def _entry_start(text: str, parent: _Node, position: int) -> int:
    key, value = parent.entries[position]
    if key or parent.event.flow_style:
        return (key or value).start
    after = parent.entries[position - 1][1].end if position else text.rfind("\n", 0, parent.start) + 1
    dash = re.compile(r"(?m)^ *(-)(?=\s|$)").search(text, after)
    return dash.start(1) if dash else value.start


def _with_entry(text: str, parent: _Node, key: str, value: Any) -> str:
    entry = _flow(value) if parent.is_list else f"{_flow(key)}: {_flow(value)}"
    if parent.event.flow_style:
        at = parent.entries[-1][1].end if parent.entries else parent.end - 1
        return f"{text[:at]}{', ' if parent.entries else ''}{entry}{text[at:]}"
    first = _entry_start(text, parent, 0)
    indent, at = " " * (first - text.rfind("\n", 0, first) - 1), _line_end(text, parent.end)
    return f"{text[:at]}\n{indent}{'- ' if parent.is_list else ''}{entry}{text[at:]}"


def _without(text: str, nodes: list[_Node], step: str) -> str:
    parent, node = nodes[-2:]
    position = parent.position_of(step)
    assert position is not None
    if len(parent.entries) == 1:
        return _replaced(text, parent, "[]" if parent.is_list else "{}")
    start, is_last = _entry_start(text, parent, position), position == len(parent.entries) - 1
    if parent.event.flow_style:
        # One comma goes too: the one before the last entry, or the one after any other.
        gap = re.compile(r"(?:\s|#.*)*,").match(text, parent.entries[position - 1][1].end if is_last else node.end)
        assert gap
        comma = gap.end() - 1
        if is_last:
            return text[:comma] + text[comma + 1 : start].rstrip(" ") + text[node.end :]
        return text[:start] + text[node.end : comma] + text[comma + 1 :].lstrip(" ")
    line_start, line_end = text.rfind("\n", 0, start) + 1, _line_end(text, node.end)
    comment = text[node.end : line_end].strip()
    if comment or text[line_start:start].strip():  # the line has a comment, or the dash of a list's item
        return text[:start] + comment + text[line_end:]
    return text[:line_start] + text[line_end + 1 :]
