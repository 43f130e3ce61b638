"""The gateway's route for an own agent's tools. The agent asks before each call, and reports each that it makes."""

import json
from typing import Any

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field

from tokenfloor.core.errors import CallFailed
from tokenfloor.core.record import Json
from tokenfloor.spec.values import Name
from tokenfloor_workers.tools.cassette import Result
from tokenfloor_workers.tools.player import CassettePlayer, screen_arguments, screen_outcome
from tokenfloor_workers.tools.toolbox import Toolbox


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    tool: Name
    arguments: Json = Field(default={})
    read_only: bool = False
    signature: Any = None
    fault: str | None = None  # why the agent's side cannot put this call into JSON


class Report(Result):
    model_config = ConfigDict(extra="forbid", strict=True)

    id: int


async def serve_cassette(toolbox: Toolbox, request: web.Request) -> web.Response:
    if not toolbox.on_cassettes:
        return web.json_response({"action": "call", "id": None})
    if (player := toolbox.player) is None:
        return _refusal(
            409, "a recorded tool can be called only during a turn, and not from setup, teardown or a check"
        )
    try:
        message = json.loads(await request.read(), parse_constant=_not_json)
        if message == {"open": True} and toolbox.seal:
            return web.json_response(toolbox.seal.open())
        if isinstance(message, dict) and "id" in message:
            report = Report.model_validate(message)
            screen_outcome(player, outcome := Result(result=report.result, error=report.error))
            player.finish(report.id, outcome)
            return web.json_response({})
        return web.json_response(_answer(player, Question.model_validate(message)))
    except CallFailed as error:
        return _refusal(409, str(error))
    except (ValueError, RecursionError, web.HTTPRequestEntityTooLarge) as error:
        cause = " ".join(str(error).splitlines()[:3])[:300]
        player.fault = player.fault or f"the agent sent the cassette route what it cannot read: {cause}"
        return _refusal(400, player.fault)


def _answer(player: CassettePlayer, question: Question) -> Json:
    if question.fault:
        player.fault = player.fault or f"the recorded tool {question.tool} {question.fault}"
    use = player.use(question.tool, question.arguments, question.read_only, question.signature)
    screen_arguments(player, use)
    if (outcome := player.start(use)) is None:
        return {"action": "call", "id": player.lend(use)}
    return {"action": "replay"} | ({"error": outcome.error} if outcome.failed else {"result": outcome.result})


def _not_json(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _refusal(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"message": message}}, status=status)
