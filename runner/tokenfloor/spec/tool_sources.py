"""Expands the items of `tools` that stand for many: {file: …}, {module: …} and {mcp: …}.

Each becomes tools with names and schemas, so a run's manifest needs none of its sources.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic import Field

from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json
from tokenfloor.spec.addresses import resolve_address
from tokenfloor.spec.config import Config
from tokenfloor.spec.documents import Fields, Items, Location, SizeBudget, read_text
from tokenfloor.spec.problems import Problems, suggestion
from tokenfloor.spec.secrets import check_headers, without_secrets
from tokenfloor.spec.tools import McpServer
from tokenfloor.spec.values import Names, Spec, Text, as_json
from tokenfloor.spec.yaml_reader import read_yaml

SOURCES = ("file", "module", "mcp")
_LISTED = ("read_only", "idempotent")  # on a source, each names the tools that it holds for
_SCHEMA_NAMES = ("input_schema", "inputSchema")  # Anthropic's and MCP's for `parameters`


class ToolSource(Spec):
    """Where several tools come from. Any other field of a tool applies to each."""

    file: Text | None = None
    """A YAML or JSON list of tools, as a suite, OpenAI, Anthropic or MCP writes them."""
    module: Text | None = None
    """A module whose public functions are the tools. Beside `file`, it has the functions that the file describes."""
    mcp: McpServer | None = None
    only: Names = Field(default=[])
    read_only: Names = Field(default=[])
    idempotent: Names = Field(default=[])


class ToolSources:
    """Expands a suite's tool sources. With no `folder`, the suite was sent as text, and may have none.

    With `save_lists`, a suite with cassettes keeps each MCP server's list of tools, so that replay needs no server.
    """

    def __init__(
        self,
        suite: Json,
        folder: Path | None,
        config: Config | None,
        problems: Problems,
        budget: SizeBudget,
        save_lists: bool,
    ) -> None:
        self._suite, self._folder, self._config = suite, folder, config
        self._problems, self._budget, self._save_lists = problems, budget, save_lists
        self._discovered: dict[str, list[Json]] = {}
        self.incomplete = False  # a source could not be read, so which tools there are is not known

    def expand(self, party: Any, agent: Any) -> None:
        """Put tools in place of the sources in an agent's or a user's `tools`. `agent` is the arm's."""
        if not isinstance(party, Fields):
            return
        stated = party.get("tools")
        if _is_source(stated):
            stated = Items()
            stated.put(party["tools"], party.places["tools"])
        if not isinstance(stated, Items) or not any(map(_is_source, stated)):
            return
        party["tools"] = tools = Items()
        for item, place in zip(stated, stated.places, strict=True):
            found = None if _is_source(item) else [item]
            with self._problems.reading(place):
                found = found or self._tools_of(item, agent if isinstance(agent, dict) else {})
            self.incomplete |= found is None
            for tool in found or ():
                tools.put(tool, getattr(tool, "place", place))

    def _tools_of(self, item: Fields, agent: dict[str, Any]) -> list[Fields] | None:
        if self._folder is None:
            raise InputError(
                "a suite that is sent as text cannot take its tools from a file, module or server; list them"
            )
        own, shared = Fields(item.place), Fields(item.place)
        for name, value in item.items():
            (own if name in ToolSource.model_fields else shared).put(name, value, item.places[name])
        if (source := self._problems.validate(ToolSource, own, "tools")) is None:
            return None
        if source.module and source.mcp:
            raise InputError("`module` cannot go with `mcp`; give each an item of its own")
        if source.file:
            listed = list(self._from_file(Path(item.place.file).parent / source.file))
        else:
            listed = [_as_fields(tool, item.place) for tool in self._from_code(source, agent)]
        names = [str(tool.get("name")) for tool in listed]
        for name in (*source.only, *source.read_only, *source.idempotent):
            if name not in names:
                raise InputError(f"there is no tool {name!r} here{suggestion(name, names)}")
        if not listed:
            raise InputError("this item gives no tools")
        tools = [shared.merged_with(tool) for tool in listed if not source.only or tool.get("name") in source.only]
        for tool in tools:
            added: Json = {flag: True for flag in _LISTED if tool.get("name") in getattr(source, flag)}
            if source.module:
                added["python"] = f"{source.module}:{tool.get('name')}"
            elif source.mcp:
                added["mcp"] = item["mcp"]
            for name, value in added.items():
                tool.put(name, value, item.place)
        return tools

    def _from_file(self, path: Path) -> Iterator[Fields]:
        stated = read_yaml(read_text(path), Location(str(path), 1), self._problems, self._budget)
        if isinstance(stated, Fields) and "tools" in stated:
            stated = stated["tools"]
        if not isinstance(stated, Items) or not all(isinstance(tool, Fields) for tool in stated):
            raise InputError(f"{path}: must be a list of tools, each with a `name`")
        for written in stated:
            written = inner if isinstance(inner := written.get("function"), Fields) else written
            tool = Fields(written.place)
            for name, value in written.items():
                if name == "annotations" and isinstance(value, dict):
                    tool.put("read_only", value.get("readOnlyHint", False), written.places[name])
                elif (name, value) != ("type", "function") and name not in ("strict", "title", "outputSchema"):
                    tool.put("parameters" if name in _SCHEMA_NAMES else name, value, written.places[name])
            yield tool

    def _from_code(self, source: ToolSource, agent: dict[str, Any]) -> list[Json]:
        assert self._folder
        if source.module:
            # Setup, teardown and checks often live beside the tools, and the model must not be offered them.
            named = {text.partition(":")[2] for text in _targets(self._suite) if text.startswith(f"{source.module}:")}
            request: Json = {"module": source.module, "only": source.only, "skip": sorted(named)}
            interpreter = agent.get("interpreter")  # one that is not text is reported with the agent's faults
            return self._discover(request, interpreter if isinstance(interpreter, str) else None)
        assert source.mcp
        request = {"mcp": source.mcp.model_dump(mode="json")}
        name = f"mcp-{sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:12]}.json"
        saved = self._folder / "cassettes" / "tool-lists" / name if "cassettes" in self._suite else None
        try:
            if self._config:
                check_headers(source.mcp.headers, self._config)
            if source.mcp.url:
                resolve_address(source.mcp.url)
            tools = self._discover(request, None)
        except InputError:
            if saved and saved.is_file():  # replay needs no server
                return [as_json(tool) for tool in self._from_file(saved)]
            raise
        text = json.dumps(tools, indent=1) + "\n"
        with suppress(OSError):
            if self._save_lists and saved and not (saved.is_file() and saved.read_text("utf-8") == text):
                saved.parent.mkdir(parents=True, exist_ok=True)
                saved.write_text(text, "utf-8")
        return tools

    def _discover(self, source: Json, interpreter: str | None) -> list[Json]:
        overrides = without_secrets(self._config) if self._config else {}
        fields = {"source": source, "folder": str(self._folder), "interpreter": interpreter, "overrides": overrides}
        fields["config"] = str(self._config.path) if self._config else None
        if (request := json.dumps(fields)) not in self._discovered:
            program = [sys.executable, "-P", "-m", "tokenfloor_workers.tools.discover"]
            done = subprocess.run(program, input=request.encode(), stdout=subprocess.PIPE, check=False)
            found: Json = (
                {"fault": "its tools could not be listed; see above"} if done.returncode else json.loads(done.stdout)
            )
            if "fault" in found:
                raise InputError(" ".join(found["fault"].split()))
            self._discovered[request] = found["tools"]
        return self._discovered[request]


def _is_source(item: Any) -> bool:
    return isinstance(item, Fields) and "name" not in item and not item.keys().isdisjoint(SOURCES)


def _as_fields(values: Json, place: Location) -> Fields:
    fields = Fields(place)
    for name, value in values.items():
        fields.put(name, value, place)
    return fields


def _targets(value: Any) -> Iterator[str]:
    """Yield the functions that a suite names, other than as tools."""
    if isinstance(value, list):
        for item in value:
            yield from _targets(item)
    for name, item in value.items() if isinstance(value, dict) else ():
        if name in ("python", "setup", "teardown") and isinstance(item, str):
            yield item
        elif name not in ("tools", "data"):
            yield from _targets(item)
