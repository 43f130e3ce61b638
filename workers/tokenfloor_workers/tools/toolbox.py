"""Gives each tool call of a conversation its result: a canned one, a live one, or one from the cassette."""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Any, Literal

from tokenfloor.core.errors import CallFailed
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Message, ToolCall, Turn
from tokenfloor.runs.summary import topic_of
from tokenfloor.spec.secrets import without_secrets
from tokenfloor.spec.tools import McpServer, Tool, ToolOverride
from tokenfloor.store.checkpoint import Checkpoint
from tokenfloor_workers.conversation import Conversation
from tokenfloor_workers.host.environment import child_environment
from tokenfloor_workers.tools.cassette import Result, safe_name
from tokenfloor_workers.tools.live import LiveCall
from tokenfloor_workers.tools.mcp_client import McpConnection
from tokenfloor_workers.tools.player import CassettePlayer

_PROSE = ("description", "title", "examples", "$comment")
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_WITHHELD = ("messages", "data")

NEVER_OPENED = (
    "the suite uses cassettes, but the agent did not call `cassettes.during(turn)`, so its tools could have run live. "
    "It was not sent the user's message. Do each turn's work inside `with cassettes.during(turn):`, or run with "
    "`--cassettes live`"
)


class SealedTurn:
    """A turn whose messages and data are withheld until the agent asks for them at the cassette route.

    That shows that a program or a deployed agent uses the route, before any of its tools can go live.
    """

    def __init__(self, turn: Json) -> None:
        self.opened = False
        self.without_content = {name: value for name, value in turn.items() if name not in _WITHHELD} | {"sealed": True}
        self._withheld = {name: turn[name] for name in _WITHHELD}

    def open(self) -> Json:
        self.opened = True
        return self._withheld | {"sealed": False}


class Toolbox:
    """One conversation's tools: the agent's and the simulated user's. Close it to end its MCP sessions."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._player: CassettePlayer | None = None
        self._finished_turn = 0
        self._connections: dict[str, McpConnection] = {}
        self._resumed_after = len(conversation.turns)
        self._called_before = [tool for turn in conversation.turns for tool in self._tools_called_in(turn)]
        self.turn_under_way: int | None = None
        self.sealed_turn: SealedTurn | None = None  # of the turn under way

    async def aclose(self) -> None:
        for connection in self._connections.values():
            await connection.close()

    @property
    def on_cassettes(self) -> bool:
        settings = self._conversation.suite.cassettes
        return settings is not None and settings.mode != "live"

    @property
    def player(self) -> CassettePlayer | None:
        return self._player if self.turn_under_way else None

    @asynccontextmanager
    async def turn(self, number: int) -> AsyncIterator[None]:
        """Wrap a turn. Leaving saves the recordings, and raises CallFailed after a miss that the agent hid."""
        if self.on_cassettes and (self._player is None or number != self._finished_turn + 1):
            self._player = await self._open_player(number)
        self.turn_under_way, self._finished_turn = number, -1
        try:
            if self.on_cassettes and number <= len(self._conversation.turns):
                await self._replay_user_calls(self._conversation.turns[number - 1])
            yield
        except Exception:
            await self._end_turn(number)
            raise
        await self._end_turn(number)
        self._finished_turn = number

    async def _replay_user_calls(self, turn: Turn) -> None:
        """In a finished turn that only the agent plays again, its lookups must still follow the user's writes."""
        for step in turn.user_steps:
            for call in step.tool_calls:
                await self.result_of(call, "user")

    async def result_of(self, call: ToolCall, caller: Literal["agent", "user"] = "agent") -> tuple[Message, float]:
        """Answer a call of the built-in agent's or the user's. Returns the model's message, and the seconds taken."""
        party = getattr(self._conversation.suite, caller)
        tool = next((tool for tool in party.tools if tool.name == call.name), None)
        override = self._conversation.scenario.tool_results.get(call.name)
        seconds = 0.0
        if tool is None:
            outcome = Result(error=f"There is no tool named {call.name}.")
        elif call.arguments is None:
            outcome = Result(error="The arguments are not a JSON object.")
        elif override and (overridden := _canned_result(override, call.arguments)):
            outcome = overridden
        elif tool.is_live:
            outcome, seconds = await self._live_result(tool, call.arguments, caller == "user")
        else:
            nothing = Result(error="Nothing matches these arguments.") if tool.results else Result(result=None)
            outcome = _canned_result(tool, call.arguments) or nothing
        value = outcome.error if outcome.failed else outcome.result
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        # A tool that returns normally has not said that it succeeded: its text may still report a failure.
        return Message(role="tool", tool_call_id=call.id, text=text, is_error=outcome.failed or None), seconds

    async def _live_result(self, tool: Tool, arguments: Json, by_user: bool) -> tuple[Result, float]:
        assert self.turn_under_way, "tools are called inside Toolbox.turn"
        mcp = self._connection(tool.mcp) if tool.mcp else None
        live = LiveCall(self._conversation, self.turn_under_way, tool, arguments, by_user, mcp)
        if live.journalled:
            self._called_before.append(tool)
        if self.player is None:
            return live.journalled or await self._make(live, tool), live.seconds
        shared_name = by_user and any(each.name == tool.name for each in self._conversation.suite.agent.tools)
        name = f"user.{tool.name}" if shared_name else tool.name
        use = self.player.new_call(name, arguments, tool.read_only, _signature(tool.parameters))
        self.player.check_arguments(use)
        if journalled := live.journalled:
            self.player.check_result(journalled)
        use.outcome = journalled
        if (outcome := self.player.start(use)) is None:
            self.player.check_result(outcome := await self._make(live, tool))
        use.outcome = outcome
        return outcome, live.seconds

    async def _make(self, live: LiveCall, tool: Tool) -> Result:
        """Make a live call. A tool's process that replaces an interrupted one may lack what earlier calls changed."""
        claim = self._conversation.claim
        changes = (each.name for each in self._called_before if _share_a_process(each, tool) and not each.read_only)
        if not claim.checkpoint.memory_lost and (change := next(changes, None)):
            process = "MCP server" if tool.mcp else "tools' process"
            lost = (
                f"the conversation was interrupted after it called {change}, and its {process} was restarted. Give "
                "the agent a `setup`, so that it starts again from turn 1, or run this scenario in a new run"
            )
            await claim.save(Checkpoint(memory_lost=lost, memory_lost_after=self._resumed_after))
        return await live.make()

    def _tools_called_in(self, turn: Turn) -> Iterator[Tool]:
        suite = self._conversation.suite
        for party, messages in ((suite.agent, turn.messages), (suite.user, turn.user_steps)):
            names = {call.name for message in messages for call in message.tool_calls}
            yield from (tool for tool in (party.tools if party else ()) if tool.name in names)

    def _connection(self, server: McpServer) -> McpConnection:
        """Return the conversation's session with a server, which the agent and the user share. It opens when used."""
        if (key := server.model_dump_json()) not in self._connections:
            environment = child_environment(without_secrets(self._conversation.config))
            self._connections[key] = McpConnection(server, self._conversation.suite.folder, environment)
        return self._connections[key]

    async def _open_player(self, turn: int) -> CassettePlayer:
        conversation, suite, claim = self._conversation, self._conversation.suite, self._conversation.claim
        assert suite.cassettes
        folder = suite.folder / (suite.cassettes.folder or f"cassettes/{safe_name(suite.name)}")
        repeat = (conversation.manifest.kept or conversation.slot).repeat
        take = " ".join(filter(None, [conversation.slot.arm, str(repeat)]))
        await conversation.store.remove_notice(topic_of(claim.number))
        return await CassettePlayer.open(suite.cassettes, folder, conversation.scenario.id, take, claim, turn)

    async def _end_turn(self, number: int) -> None:
        conversation, player, self.turn_under_way = self._conversation, self._player, None
        if player is None:
            return
        await player.end_turn(number)
        if player.stale:
            await conversation.store.notice(topic_of(conversation.claim.number), conversation.scenario.id)
        if refusal := player.stale or player.fault:
            raise CallFailed(f"turn {number}: {refusal}")


def _canned_result(answers: Tool | ToolOverride, arguments: Json) -> Result | None:
    source = next((row for row in answers.results if _fits(row.when, arguments)), answers)
    return None if source.result is None and source.error is None else Result(result=source.result, error=source.error)


def _fits(wanted: Any, given: Any) -> bool:
    if isinstance(wanted, dict):
        return isinstance(given, dict) and all(name in given and _fits(wanted[name], given[name]) for name in wanted)
    if isinstance(wanted, list):
        return isinstance(given, list) and len(given) == len(wanted) and all(map(_fits, wanted, given))
    if isinstance(given, str) and not isinstance(wanted, str):  # `id: 7` in YAML, where the parameter is text
        return not isinstance(wanted, bool) and given == str(wanted)
    return bool(wanted == given) and isinstance(wanted, bool) == isinstance(given, bool)


def _share_a_process(one: Tool, other: Tool) -> bool:
    """Whether two tools run in one process of the conversation's own."""
    return bool(one.python and other.python) or bool(one.mcp and one.mcp.command and one.mcp == other.mcp)


def _signature(schema: Any) -> Any:
    """Strip a schema of its prose, so that rewording a description does not invalidate a cassette."""
    if isinstance(schema, list):
        return [_signature(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    shape: Json = {}
    for word, value in sorted(schema.items()):
        if word in _BY_NAME and isinstance(value, dict):
            shape[word] = {name: _signature(value[name]) for name in sorted(value)}
        elif word in ("required", "enum") and isinstance(value, list):
            shape[word] = sorted(value, key=json.dumps)
        elif word not in _PROSE:
            shape[word] = _signature(value)
    return shape
