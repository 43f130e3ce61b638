"""Lists and calls the tools of an MCP server, through the official SDK. It is the extra `tokenfloor[mcp]`."""

import asyncio
import importlib
import json
import os
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

from tokenfloor.core.errors import TokenfloorError
from tokenfloor.core.record import Json
from tokenfloor.core.redaction import hide, secrets_in_environment
from tokenfloor.spec.addresses import FromEnv, describe_address, resolve_address
from tokenfloor.spec.secrets import redact_header_secrets, resolve_headers
from tokenfloor.spec.tools import McpServer
from tokenfloor_workers.tools.cassette import Result

if TYPE_CHECKING:
    from mcp import Client

START_SECONDS = 120
_MAX_PAGES = 100
_STDERR_BYTES = 2_000
_INVALID_PARAMS = -32602  # JSON-RPC's code, with which some servers refuse a model's arguments


class McpFailed(TokenfloorError):
    """The server could not be started or reached, or gave no answer. The message continues from a name."""


class McpConnection:
    """One session with a server. A task of its own holds it open, since the SDK must close it where it opened it."""

    def __init__(self, server: McpServer, folder: Path, environment: Mapping[str, str]) -> None:
        self._server, self._folder, self._environment = server, folder, environment
        self._opened: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._holder: asyncio.Task[None] | None = None

    async def open(self) -> "Client":
        """Connect, once. Raises McpFailed."""
        self._holder = self._holder or asyncio.create_task(self._hold())
        await asyncio.wait([self._opened], timeout=START_SECONDS)
        if not self._opened.done():
            raise McpFailed(f"has an MCP server that gave no answer in {START_SECONDS} s")
        return self._opened.result()

    async def close(self) -> None:
        self._closing.set()
        if self._holder:
            if not self._opened.done():
                self._holder.cancel()
            await asyncio.wait([self._holder])

    async def list_tools(self) -> list[Json]:
        """Return each tool as a suite writes it."""
        client, cursor, tools = await self.open(), None, []
        for _ in range(_MAX_PAGES):
            try:
                page = await asyncio.wait_for(client.list_tools(cursor=cursor), START_SECONDS)
            except Exception as error:
                raise McpFailed(f"has an MCP server that did not list its tools: {self._describe(error)}") from None
            for tool in page.tools:
                hints = tool.annotations
                described = {"name": tool.name, "description": tool.description or "", "parameters": tool.input_schema}
                tools.append(described | {"read_only": bool(hints and hints.read_only_hint)})
            if not (cursor := page.next_cursor):
                return tools
        raise McpFailed(f"has an MCP server whose list of tools goes on past {_MAX_PAGES} pages")

    async def call(self, name: str, arguments: Json, seconds: float) -> Result:
        """Call a tool. Raises McpFailed when it gave neither a result nor an error of its own."""
        client = await self.open()
        from mcp.shared.exceptions import MCPError

        try:
            answer = await asyncio.wait_for(client.call_tool(name, arguments), seconds)
        except TimeoutError:
            raise McpFailed(f"gave no answer in {seconds:g} s") from None
        except Exception as error:
            if isinstance(error, MCPError) and error.code == _INVALID_PARAMS:
                return Result(error=self._describe(error))
            raise McpFailed(f"failed at its MCP server: {self._describe(error)}") from None
        parts = (getattr(getattr(part, "resource", part), "text", f"[{part.type}]") for part in answer.content)
        text = "\n".join(parts)
        if not answer.content and answer.structured_content is not None:
            text = json.dumps(answer.structured_content, ensure_ascii=False)
        text = redact_header_secrets(text.encode(errors="replace"), self._server.headers).decode()
        return Result(error=text or "The tool failed.") if answer.is_error else Result(result=text)

    async def _hold(self) -> None:
        with tempfile.TemporaryFile("w+", errors="replace") as stderr:
            try:
                await asyncio.to_thread(importlib.import_module, "mcp")  # slow, and other conversations are playing
                async with self._connected(stderr) as client:
                    self._opened.set_result(client)
                    await self._closing.wait()
            except Exception as error:
                if self._opened.done():  # the call that was under way has reported it
                    return
                if isinstance(error, ModuleNotFoundError):
                    why = "needs the MCP SDK: pip install 'tokenfloor[mcp]'"
                else:
                    stderr.seek(0)
                    printed = self._redacted(stderr.read())[-_STDERR_BYTES:]
                    why = f"has an MCP server that cannot be reached or started: {self._describe(error)}\n{printed}"
                self._opened.set_exception(McpFailed(why.strip()))

    @asynccontextmanager
    async def _connected(self, stderr: IO[str]) -> AsyncIterator["Client"]:
        import httpx2
        from mcp import Client, StdioServerParameters
        from mcp.client.stdio import stdio_client
        from mcp.client.streamable_http import streamable_http_client

        server = self._server
        async with AsyncExitStack() as stack:
            if server.url:
                # No redirects: an allowed address must not pass its headers on to another.
                http = httpx2.AsyncClient(headers=resolve_headers(server.headers), timeout=None)
                await stack.enter_async_context(http)
                transport = streamable_http_client(resolve_address(server.url), http_client=http)
            else:
                program, *words = server.command or []
                variables = dict(self._environment)
                started = StdioServerParameters(command=program, args=words, env=variables, cwd=self._folder)
                transport = stdio_client(started, stderr)  # type: ignore[arg-type]
            yield await stack.enter_async_context(Client(transport))

    def _describe(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return self._redacted(str(error) or type(error).__name__)

    def _redacted(self, text: str) -> str:
        if isinstance(url := self._server.url, FromEnv) and (address := os.environ.get(url.env, "").strip()):
            text = text.replace(address, describe_address(url))  # some servers have their token in the path
        written = redact_header_secrets(text.encode(errors="replace"), self._server.headers)
        return hide(written, secrets_in_environment().values()).decode()
