"""Lists the tools of a module or of an MCP server, while a suite is read.

It reads {source, folder, interpreter, overrides, config} on standard input, and prints {tools} or {fault}.
"""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json
from tokenfloor.runs.code import find_interpreter, project_python
from tokenfloor.spec.tools import McpServer
from tokenfloor_workers.host import CallScope, CodeFailed, Host
from tokenfloor_workers.host.environment import NO_GATEWAY, child_environment, with_gateway
from tokenfloor_workers.tools.mcp_client import McpConnection, McpFailed

_DESCRIBE = "tokenfloor_child.describe_tools:describe_module"


async def _discover(
    source: Json, folder: str, interpreter: str | None, overrides: dict[str, Any], config: str | None
) -> Json:
    if "mcp" in source:
        connection = McpConnection(McpServer.model_validate(source["mcp"]), Path(folder), child_environment(overrides))
        try:
            return {"tools": await connection.list_tools()}
        except McpFailed as error:
            return {"fault": f"this item {error}"}
        finally:
            await connection.close()
    try:
        python = find_interpreter(Path(folder), interpreter)
    except InputError as error:
        return {"fault": str(error)}
    found = await _describe(source, folder, python, overrides)
    venv = None if interpreter else project_python(Path(folder), Path(config) if config else None)
    if "fault" in found and venv:
        return await _describe(source, folder, str(venv), overrides)  # as `run` will, and says so
    return found


async def _describe(source: Json, folder: str, python: str | None, overrides: dict[str, Any]) -> Json:
    async with Host(Path(folder), with_gateway(overrides, NO_GATEWAY, cassettes=True), python) as host:
        try:
            described: Json = (await host.call(_DESCRIBE, source, CallScope("discover", keywords=True)))["value"]
        except CodeFailed as error:
            where = f"from {folder} by {host.interpreter}"
            return {"fault": f"{source['module']} cannot be loaded {where}: importing it {error}"}
    return described


if __name__ == "__main__":
    print(json.dumps(asyncio.run(_discover(**json.load(sys.stdin)))))
