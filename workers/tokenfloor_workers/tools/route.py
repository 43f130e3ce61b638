"""The gateway's route for an own agent's tools. The agent asks before each call, and reports each that it makes."""

import json
from typing import Any

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field

from tokenfloor.core.errors import CallFailed
from tokenfloor.core.record import Json
from tokenfloor.spec.values import Name
from tokenfloor_workers.tools.cassette import Result
from tokenfloor_workers.tools.player import CassettePlayer
from tokenfloor_workers.tools.toolbox import Toolbox


class CallRequest(BaseModel):
    """What an agent sends before a tool call."""

    model_config = ConfigDict(extra="forbid", strict=True)

    tool: Name
    arguments: Json = Field(default={})
    read_only: bool = False
    signature: Any = None
    fault: str | None = None  # why the agent's side cannot put this call into JSON


class CallReport(Result):
    """What an agent sends after a call that it was told to make."""

    model_config = ConfigDict(extra="forbid", strict=True)

    id: int


async def serve_cassette(toolbox: Toolbox, request: web.Request) -> web.Response:
    """Tell the agent to make a call or to use a recorded result, or take its report of a call."""
    if not toolbox.on_cassettes:
        return web.json_response({"action": "call", "id": None})
    if (player := toolbox.player) is None:
        return _error_response(
            409, "a recorded tool can be called only during a turn, and not from setup, teardown or a check"
        )
    try:
        message = json.loads(await request.read(), parse_constant=_not_json)
        if message == {"open": True} and toolbox.sealed_turn:
            return web.json_response(toolbox.sealed_turn.open())
        if isinstance(message, dict) and "id" in message:
            report = CallReport.model_validate(message)
            player.check_result(outcome := Result(result=report.result, error=report.error))
            player.finish(report.id, outcome)
            return web.json_response({})
        return web.json_response(_answer(player, CallRequest.model_validate(message)))
    except CallFailed as error:
        return _error_response(409, str(error))
    except (ValueError, RecursionError, web.HTTPRequestEntityTooLarge) as error:
        cause = " ".join(str(error).splitlines()[:3])[:300]
        player.fault = player.fault or f"the gateway cannot read the agent's cassette request: {cause}"
        return _error_response(400, player.fault)


def _answer(player: CassettePlayer, request: CallRequest) -> Json:
    if request.fault:
        player.fault = player.fault or f"the recorded tool {request.tool} {request.fault}"
    use = player.new_call(request.tool, request.arguments, request.read_only, request.signature)
    player.check_arguments(use)
    if (outcome := player.start(use)) is None:
        return {"action": "call", "id": player.expect_result(use)}
    return {"action": "replay"} | ({"error": outcome.error} if outcome.failed else {"result": outcome.result})


def _not_json(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _error_response(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"message": message}}, status=status)
