"""One conversation's tools."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from tokenfloor.core.errors import CallFailed
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Message, ToolCall
from tokenfloor.runs.summary import topic_of
from tokenfloor.spec.tools import Tool
from tokenfloor_workers.tools.cassette import Result, safe_name
from tokenfloor_workers.tools.live import LiveCall
from tokenfloor_workers.tools.player import CassettePlayer, screen_arguments, screen_outcome


def canned_result(tool: Tool, arguments: Json) -> Result:
    row = next((row for row in tool.results if _fits(row.when, arguments)), None)
    if row is None and tool.results and tool.result is None and tool.error is None:
        return Result(error="Nothing matches these arguments.")
    source = row or tool
    return Result(result=source.result, error=source.error)


def _fits(wanted: Any, given: Any) -> bool:
    if isinstance(wanted, dict):
        return isinstance(given, dict) and all(name in given and _fits(wanted[name], given[name]) for name in wanted)
    if isinstance(wanted, list):
        return isinstance(given, list) and len(given) == len(wanted) and all(map(_fits, wanted, given))
    if isinstance(given, str) and not isinstance(wanted, str):  # `id: 7` in YAML, where the parameter is text
        return not isinstance(wanted, bool) and given == str(wanted)
    return bool(wanted == given) and isinstance(wanted, bool) == isinstance(given, bool)


_WITHHELD = ("messages", "data")

NEVER_OPENED = (
    "the suite is on cassettes, and the agent never opened its turn at the cassette route, so it was not told the "
    "user's words: its tools could have gone live. Do each turn's work inside `with cassettes.during(turn):`, or run "
    "with `--cassettes live`"
)


class Seal:
    def __init__(self, turn: Json) -> None:
        self.opened = False
        self.sealed = {name: value for name, value in turn.items() if name not in _WITHHELD} | {"sealed": True}
        self._withheld = {name: turn[name] for name in _WITHHELD}

    def open(self) -> Json:
        self.opened = True
        return self._withheld | {"sealed": False}


if TYPE_CHECKING:
    from tokenfloor_workers.jobs.conversation import Conversation

_PROSE = ("description", "title", "examples", "$comment")
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")


class Toolbox:
    def __init__(self, conversation: "Conversation") -> None:
        self._conversation = conversation
        self._player: CassettePlayer | None = None
        self._finished_turn = 0
        self.turn_under_way: int | None = None
        self.seal: Seal | None = None  # of the turn under way

    @property
    def on_cassettes(self) -> bool:
        settings = self._conversation.suite.cassettes
        return settings is not None and settings.mode != "live"

    @property
    def player(self) -> CassettePlayer | None:
        return self._player if self.turn_under_way else None

    @asynccontextmanager
    async def turn(self, number: int) -> AsyncIterator[None]:
        if self.on_cassettes and (self._player is None or number != self._finished_turn + 1):
            self._player = await self._open_deck(number)
        self.turn_under_way, self._finished_turn = number, -1
        try:
            yield
        except Exception:
            await self._end_turn(number)
            raise
        await self._end_turn(number)
        self._finished_turn = number

    async def result_of(self, call: ToolCall) -> tuple[Message, float]:
        """For the built-in agent: what it is shown, and the seconds that the tool took."""
        tool = next((tool for tool in self._conversation.suite.agent.tools if tool.name == call.name), None)
        seconds = 0.0
        if tool is None:
            outcome = Result(error=f"There is no tool named {call.name}.")
        elif call.arguments is None:
            outcome = Result(error="The arguments are not a JSON object.")
        elif tool.is_live:
            outcome, seconds = await self._live_result(tool, call.arguments)
        else:
            outcome = canned_result(tool, call.arguments)
        value = outcome.error if outcome.failed else outcome.result
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        # A tool that returns normally has not said that it succeeded: its text may still report a failure.
        return Message(role="tool", tool_call_id=call.id, text=text, is_error=outcome.failed or None), seconds

    async def _live_result(self, tool: Tool, arguments: Json) -> tuple[Result, float]:
        assert self.turn_under_way, "the built-in agent answers inside Toolbox.turn"
        live = LiveCall(self._conversation, self.turn_under_way, tool, arguments)
        if self.player is None:
            return live.journalled or await live.make(), live.seconds
        use = self.player.use(tool.name, arguments, tool.read_only, _shape(tool.parameters))
        screen_arguments(self.player, use)
        if journalled := live.journalled:
            screen_outcome(self.player, journalled)
        use.outcome = journalled
        if (outcome := self.player.start(use)) is None:
            screen_outcome(self.player, outcome := await live.make())
        use.outcome = outcome
        return outcome, live.seconds

    async def _open_deck(self, turn: int) -> CassettePlayer:
        conversation, suite, claim = self._conversation, self._conversation.suite, self._conversation.claim
        assert suite.cassettes
        folder = suite.folder / (suite.cassettes.folder or f"cassettes/{safe_name(suite.name)}")
        take = " ".join(filter(None, [conversation.slot.arm, str(conversation.slot.repeat)]))
        await claim.run.db.hdel(claim.run.keys.notices, topic_of(claim.number))
        return await CassettePlayer.open(suite.cassettes, folder, conversation.scenario.id, take, claim, turn)

    async def _end_turn(self, number: int) -> None:
        conversation, player, self.turn_under_way = self._conversation, self._player, None
        if player is None:
            return
        await player.end_turn(number)
        if player.stale:
            await conversation.claim.run.notice(topic_of(conversation.claim.number), conversation.scenario.id)
        if refusal := player.stale or player.fault:
            raise CallFailed(f"turn {number}: {refusal}")


def _shape(schema: Any) -> Any:
    """A schema without its prose, so that rewording a description spoils no cassette."""
    if isinstance(schema, list):
        return [_shape(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    shape: Json = {}
    for word, value in sorted(schema.items()):
        if word in _BY_NAME and isinstance(value, dict):
            shape[word] = {name: _shape(value[name]) for name in sorted(value)}
        elif word in ("required", "enum") and isinstance(value, list):
            shape[word] = sorted(value, key=json.dumps)
        elif word not in _PROSE:
            shape[word] = _shape(value)
    return shape
