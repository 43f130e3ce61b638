"""Posts a turn to an agent's `url`: as tokenfloor writes it, or in the service's own `request` and `response`."""

import asyncio
from typing import Any

import aiohttp

from tokenfloor.core.errors import CallFailed, InputError
from tokenfloor.core.record import Json
from tokenfloor.metering.network import NOT_CONNECTED, describe, new_session, proxy_for
from tokenfloor.providers.parsing import parse_as_written, serialise, text_as_written
from tokenfloor.spec.addresses import resolve_address
from tokenfloor.spec.config import Headers
from tokenfloor.spec.roles import Agent
from tokenfloor.spec.secrets import redact_header_secrets, resolve_headers
from tokenfloor.spec.service import ResponsePaths, request_value
from tokenfloor.spec.templates import MISSING, as_text, fill_json, value_at
from tokenfloor_workers.agents.returned import InvalidAgentReply
from tokenfloor_workers.gateway.trace_context import with_trace_context
from tokenfloor_workers.host import CallScope, CodeFailed, TimedOut
from tokenfloor_workers.host.calls import MAX_OUTPUT_BYTES

CONNECT_SECONDS = 10


class Unavailable(CallFailed):
    """A deployed agent's address answered 429, 502 or 503. That is an error, and the agent may have acted first."""


class Declined(CodeFailed):
    """A deployed agent's address answered with a 4xx status, as it would if it were another service's."""


def miswired(reason: str) -> CallFailed:
    """Make the error for a mistake in how the agent is connected, which is no failure of the agent's."""
    return CallFailed(reason, cause="the agent's wiring")


async def send_turn(agent: Agent, turn: Json, scope: CallScope, trace_id: str | None = None) -> bytes:
    """Send a turn to the agent's address, and return the answer as JSON in tokenfloor's own shape."""
    assert agent.url
    try:
        url = resolve_address(agent.url)
    except InputError as error:
        raise miswired(str(error)) from None
    body = await post_turn(url, agent.headers, serialise(_request(agent, turn)), scope, trace_id)
    if agent.response is None:
        return body
    try:
        document = parse_as_written(body)
    except ValueError:
        raise InvalidAgentReply(body[:1_000].decode(errors="replace"), "JSON was expected") from None
    return serialise(_answer(agent.response, document, turn))


def _request(agent: Agent, turn: Json) -> Json:
    if agent.request is None:
        return turn
    if turn.get("sealed"):
        raise miswired("a service with its own `request` cannot use cassettes; run with `--cassettes live`")
    messages = turn["messages"]
    if agent.response:  # the tool calls are in our shape, which the service never wrote
        messages = [each for each in messages if each["role"] != "tool" and each.get("content")]
        messages = [{"role": each["role"], "content": each["content"]} for each in messages]
    values = turn | {"messages": messages, "message": messages[-1]["content"]}
    filled: Json = fill_json(agent.request, lambda name: request_value(name, values))
    return filled


def _answer(paths: ResponsePaths, document: Any, turn: Json) -> Json:
    reply = value_at(document, paths.reply)
    if reply is not None and not isinstance(reply, str):
        raise InvalidAgentReply(document, f"text was expected at {paths.reply} (agent.response.reply)")
    kept = {name: value_at(document, path) for name, path in paths.state.items()}
    state = turn["state"] | {name: value for name, value in kept.items() if value not in (MISSING, None)}
    if lacking := next((name for name in kept if name not in state), None):
        raise InvalidAgentReply(document, f"a value was expected at {paths.state[lacking]} (agent.response.state)")
    answer: Json = {"reply": reply or "", "state": state}
    if paths.usage and (usage := value_at(document, paths.usage)) is not MISSING:
        answer["usage"] = usage
    # A list of messages says that every call is in it. The path may be misspelt, so its absence must not say that.
    if paths.tool_calls and (steps := value_at(document, paths.tool_calls)) is not MISSING:
        if not isinstance(steps, list | None):
            raise InvalidAgentReply(steps, f"a list was expected at {paths.tool_calls} (agent.response.tool_calls)")
        calls = (_step_messages(paths, step, f"step_{turn['number']}_{n}") for n, step in enumerate(steps or (), 1))
        answer["reply"] = [*(each for call in calls for each in call), {"role": "assistant", "content": reply or ""}]
    return answer


def _step_messages(paths: ResponsePaths, step: Any, call_id: str) -> list[Json]:
    """Write one of the service's tool calls, and its result if it gives one, as Chat Completions does."""
    name, arguments = value_at(step, paths.tool_name), value_at(step, paths.tool_arguments)
    result, error = value_at(step, paths.tool_result), value_at(step, "error")
    # Without arguments, any further field may be the arguments under another name.
    if not isinstance(name, str) or (arguments is MISSING and set(step) - {paths.tool_name, paths.tool_result, "id"}):
        raise CallFailed(
            f"a tool call in the service's reply needs `{paths.tool_name}` and `{paths.tool_arguments}`, and is "
            f"{as_text(step)[:200]}; set `tool_name` and `tool_arguments` under agent.response",
            "an unreadable answer",
        )
    function = {"name": name, "arguments": "{}" if arguments in (MISSING, None) else _text(arguments)}
    call = {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]}
    if error is not MISSING and error:
        return [call, {"role": "tool", "tool_call_id": call_id, "content": as_text(error), "is_error": True}]
    if result is MISSING:
        return [call]
    flags = {flag: step[flag] for flag in ("is_error", "isError", "status") if flag in step}
    return [call, {"role": "tool", "tool_call_id": call_id, "content": _text(result), **flags}]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else text_as_written(value)


async def post_turn(url: str, headers: Headers, turn: bytes, scope: CallScope, trace_id: str | None = None) -> bytes:
    """POST a turn to a deployed agent, and return the body of its answer.

    Raises CodeFailed, Unavailable, or another CallFailed when the turn never reached the agent.
    """
    posting = asyncio.create_task(_post(url, headers, turn, trace_id))
    try:
        if not await scope.in_time(posting):
            raise TimedOut(scope.timeout_message)
        return posting.result()
    except NOT_CONNECTED as error:
        raise miswired(f"the agent cannot be reached: {describe(error)}") from None
    except aiohttp.ClientError as error:
        raise CodeFailed(f"broke off its answer: {error}") from None
    finally:
        posting.cancel()


async def _post(url: str, headers: Headers, turn: bytes, trace_id: str | None) -> bytes:
    sent = {"content-type": "application/json", **resolve_headers(headers)}
    if trace_id:
        sent = with_trace_context(sent, trace_id)
    timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS)
    # A connection for each turn: one that the server closed while it was idle would look like the agent's crash.
    async with (
        new_session() as session,
        session.post(
            url, data=turn, headers=sent, allow_redirects=False, proxy=proxy_for(url), timeout=timeout
        ) as response,
    ):
        body = bytearray()
        async for chunk in response.content.iter_any():
            body += chunk
            if len(body) > MAX_OUTPUT_BYTES:
                raise CodeFailed(f"answered with more than the limit of {MAX_OUTPUT_BYTES // 10**6} MB")
    answer = redact_header_secrets(bytes(body), headers)
    if response.status in (401, 403):
        raise miswired(f"the agent's address answered HTTP {response.status}; check `agent.headers`")
    if 300 <= response.status < 400 or response.status == 405:
        raise miswired(f"the agent's address answered HTTP {response.status} to a POST; check `agent.url`")
    if response.status == 429:
        raise Unavailable("the agent's address answered HTTP 429; lower `agent.max_at_once`, or raise its `budget`")
    if response.status in (502, 503):
        raise Unavailable(f"the agent's address answered HTTP {response.status}; is it up?", "the agent is down")
    if response.status not in (200, 201):
        failure = (
            Declined if 400 <= response.status < 500 else TimedOut if response.status in (504, 524) else CodeFailed
        )
        raise failure(f"answered HTTP {response.status}", answer.decode(errors="replace"))
    return answer
