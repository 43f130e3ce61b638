"""An MCP server's script is a part of a run's code, unless the run only replays it."""

import sys

import pytest

from tests.support.in_process import load
from tests.support.project import suite_of
from tokenfloor.runs.code import fingerprint

CONFIG = {"keys": {"main": {"provider": "openai", "env": "KEY"}}, "models": {"agent": {"key": "main", "name": "agent"}}}


@pytest.mark.parametrize(("mode", "counts"), [("live", True), ("replay", False)])
def test_the_servers_script_is_fingerprinted(tmp_path, mode, counts):
    (tmp_path / "server.py").touch()
    tools = [{"name": "add", "mcp": {"command": [sys.executable, "server.py"]}}]
    config, suite = load(CONFIG, suite_of(agent={"tools": tools}, folder=str(tmp_path), cassettes={"mode": mode}))
    assert ("server.py" in fingerprint(suite, config)) == counts
