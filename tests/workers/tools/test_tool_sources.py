"""Tools from a file, a module or an MCP server, and a scenario's own results."""

import json
import socket
import subprocess
import sys
import venv

import pytest

from tests.support.in_process import play
from tests.support.mock_provider import RawResponse
from tests.support.project import config_for
from tests.support.waiting import eventually
from tests.workers.tools.rig import asking, live_calls, obeying, problems, replies, shop_suite
from tokenfloor.core.errors import InputError
from tokenfloor.spec.suite import load_suite
from tokenfloor.spec.tool_sources import ToolSources
from tokenfloor_workers.tools import toolbox
from tokenfloor_workers.tools.cassette import Result

MODULE = '''
from os.path import join
from typing import Literal, Optional

def find(order: str, how: Literal["a", "b"] = "a", lines: Optional[list[int]] = None):
    """Find an order.

    Args:
        order: Its number,
            such as A-1.
    """

def setup(conversation): ...
def _private(): ...
'''
SERVER = '''
import sys
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server, cart = MCPServer("shop"), []

@server.tool()
def add(item: str) -> str:
    """Put an item in the cart."""
    if item == "moon":
        raise ToolError("not for sale")
    cart.append(item)
    return ",".join(cart)

@server.tool(annotations={"readOnlyHint": True})
def key() -> str:
    import os
    return os.environ.get("SANDBOX_KEY", "")

server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
'''


def tools_of(folder, agent):
    scenario = {"id": "a", "opening": "Hi", "checks": ["lacks x"]}
    (folder / "suite.yaml").write_text(
        json.dumps({"name": "t", "agent": {"model": "m", **agent}, "scenarios": [scenario]})
    )
    return load_suite(folder / "suite.yaml").agent.tools


def test_a_file_may_be_in_any_providers_form(tmp_path):
    schema = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 3}}}
    written = [
        {"type": "function", "function": {"name": "a", "parameters": schema, "strict": True}},
        {"name": "b", "input_schema": schema},
        {"name": "c", "inputSchema": schema, "annotations": {"readOnlyHint": True}},
    ]
    (tmp_path / "tools.json").write_text(json.dumps(written))
    tools = tools_of(tmp_path, {"tools": {"file": "tools.json", "module": "shop", "read_only": "a", "fee_usd": 1}})
    assert [(t.python, t.read_only) for t in tools] == [("shop:a", True), ("shop:b", False), ("shop:c", True)]
    assert all(tool.parameters == schema and tool.fee_usd == 1 for tool in tools)
    with pytest.raises(InputError, match="no tool 'bb' here; did you mean 'b'"):
        tools_of(tmp_path, {"tools": [{"file": "tools.json", "only": ["bb"]}]})


def test_a_modules_own_public_functions_are_its_tools(tmp_path):
    (tmp_path / "orders.py").write_text(MODULE)
    (tool,) = tools_of(tmp_path, {"tools": [{"module": "orders"}], "setup": "orders:setup"})
    assert (tool.python, tool.description, tool.parameters["required"]) == ("orders:find", "Find an order.", ["order"])
    assert tool.parameters["properties"] == {
        "order": {"type": "string", "description": "Its number, such as A-1."},
        "how": {"type": "string", "enum": ["a", "b"], "default": "a"},
        "lines": {"anyOf": [{"type": "array", "items": {"type": "integer"}}, {"type": "null"}]},
    }


def test_a_module_that_needs_the_projects_venv_is_described_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (evals := tmp_path / "evals").mkdir()
    venv.create(tmp_path / ".venv", symlinks=True)
    (next(tmp_path.glob(".venv/lib/*/site-packages")) / "only_here.py").touch()
    (evals / "orders.py").write_text("import only_here\ndef find(order: str): ...\n")
    assert [tool.name for tool in tools_of(evals, {"tools": [{"module": "orders"}]})] == ["find"]


def test_a_servers_list_of_tools_is_saved_only_when_asked(tmp_path, monkeypatch):
    monkeypatch.setattr(ToolSources, "_discover", lambda *_: [{"name": "add"}])
    agent = {"model": "m", "tools": [{"mcp": {"command": ["server"]}}]}
    suite = {
        "name": "t",
        "agent": agent,
        "cassettes": {},
        "scenarios": [{"id": "a", "opening": "Hi", "checks": ["lacks x"]}],
    }
    (path := tmp_path / "suite.yaml").write_text(json.dumps(suite))
    load_suite(path)
    assert list(tmp_path.iterdir()) == [path]
    load_suite(path, save_tool_lists=True)
    (saved,) = tmp_path.glob("cassettes/tool-lists/*")
    assert json.loads(saved.read_text()) == [{"name": "add"}]


async def test_a_scenario_overrides_the_calls_that_it_covers(sandbox, redis_url, tmp_path):
    calls = [("book", {"city": "Oslo"}), ("book", {"city": "Rome"})]
    full = {"book": {"results": [{"when": {"city": "{{city}}"}, "error": "{{city}} is full"}]}}
    scenarios = [asking("full", calls, tool_results=full, data={"city": "Oslo"}), asking("usual", calls[:1])]
    archive = await play(redis_url, config_for(sandbox(respond=obeying)), shop_suite(tmp_path, scenarios))
    assert "Oslo is full | booked Rome" in replies(archive)["full"][0]
    assert (replies(archive)["usual"], len(live_calls(tmp_path))) == (["booked Oslo"], 2)


CART = """
items = []

def add(item):
    items.append(item)

def look(last=False):
    return f"in the cart: {items}"
"""


@pytest.mark.parametrize(("kind", "process"), [("mcp", "MCP server"), ("python", "tools' process")])
async def test_a_failure_is_an_error_when_a_new_process_has_lost_a_change(
    sandbox, redis_url, tmp_path, monkeypatch, kind, process
):
    class Cart(toolbox.McpConnection):
        """A server that keeps its state in memory."""

        items = ""

        async def open(self): ...

        async def call(self, name, arguments, seconds):
            self.items += arguments.get("item", "")
            return Result(result=f"in the cart: {self.items}")

    def refuse_the_last_turn(_, body):
        refused = down and "last" in body["messages"][-1]["content"]
        return RawResponse(400, body={"error": {"message": "no"}}) if refused else None

    monkeypatch.setattr(toolbox, "McpConnection", Cart)
    down, server, last = True, {"command": [sys.executable]}, [("look", {"last": True})]
    (tmp_path / "cart.py").write_text(CART)
    add, look = ({"name": name, kind: server if kind == "mcp" else f"cart:{name}"} for name in ("add", "look"))
    tools = [add, look | {"read_only": True}]
    checks = ["contains tea in turn 2"]
    scenarios = [
        asking("changed", [("add", {"item": "tea"})], last, checks=checks),
        asking("only-read", [("look", {})], last, checks=checks),
    ]
    config = config_for(sandbox(respond=obeying, intercept=refuse_the_last_turn))
    await play(redis_url, config, shop_suite(tmp_path, scenarios, tools))
    down = False
    found = problems(await play(redis_url, config))
    assert found["changed"].startswith("errored") and f"{process} was restarted" in found["changed"]
    assert found["only-read"].startswith("failed")


@pytest.mark.slow
async def test_each_conversation_has_its_own_mcp_program_and_replay_needs_none(sandbox, redis_url, tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    turns = [("add", {"item": "tea"})], [("add", {"item": "jam"}), ("add", {"item": "moon"}), ("key", {})]
    tools, config = [{"mcp": {"command": [sys.executable, "server.py"]}}], config_for(sandbox(respond=obeying))
    suite = shop_suite(tmp_path, [asking("a", *turns), asking("b", *turns)], tools, cassettes={"mode": "record"})
    recorded = await play(redis_url, config, suite)

    assert not problems(recorded)
    assert [(t.name, t.read_only) for t in recorded.manifest.suite.agent.tools] == [("add", False), ("key", True)]
    first, second = replies(recorded)["b"]
    assert (
        first == "tea"
        and second.startswith("tea,jam | ")
        and second.endswith("not for sale | tokenfloor-no-conversation")
    )
    (tmp_path / "server.py").unlink()
    replayed = await play(redis_url, config, suite | {"cassettes": {}}, run_id="again")
    assert (replies(replayed), replayed.summary.tools.calls) == (replies(recorded), 0)
    del suite["cassettes"]
    with pytest.raises(InputError, match=r"cannot be reached or started.*server\.py"):
        await play(redis_url, config, suite, run_id="live")


@pytest.mark.slow
async def test_an_mcp_server_at_an_address(sandbox, redis_url, tmp_path, monkeypatch):
    (tmp_path / "server.py").write_text(SERVER)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    monkeypatch.setenv("SHOP_MCP", f"http://127.0.0.1:{port}/mcp")
    suite = shop_suite(tmp_path, [asking("a", [("add", {"item": "tea"})])], [{"mcp": {"url": {"env": "SHOP_MCP"}}}])
    with subprocess.Popen([sys.executable, "server.py", str(port)], cwd=tmp_path) as server:
        try:
            await eventually(listening, 60)
            archive = await play(redis_url, config_for(sandbox(respond=obeying)), suite)
        finally:
            server.kill()
    assert replies(archive) == {"a": ["tea"]}
