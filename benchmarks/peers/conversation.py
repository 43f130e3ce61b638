"""The work that every peer does: the calls that tokenfloor makes, showing each role as much as it does.

A peer is started as `python PEER.py SHARD` in a folder that holds job.json, and prints a line for each conversation
that it finishes.
"""

import asyncio
import json
import sys
import time
import traceback
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Call = Callable[..., Awaitable[Json]]  # takes the fields of a chat request, and returns the reply's message
AgentTurn = Callable[[str], Awaitable[list[tuple[str, str]]]]  # the user's words to (who, text) for each answer

JOB = json.loads(Path("job.json").read_text())
SHARD = int(sys.argv[1])
SUITE = JOB["suite"]
AGENT = SUITE["agent"]
SCENARIOS = SUITE["scenarios"][SHARD :: JOB["processes"]]
RETRIES = 1000  # no conversation is given up for being throttled
USER_MAX_TOKENS, JUDGE_MAX_TOKENS = 512, 1024  # tokenfloor's defaults
TOOLS = [{"type": "function", "function": {k: v for k, v in tool.items() if k != "result"}} for tool in AGENT["tools"]]
RESULTS = {tool["name"]: json.dumps(tool["result"]) for tool in AGENT["tools"]}
GRADE = {
    "type": "object",
    "properties": {
        "reason": {"type": "string"},
        "score": {"type": "integer", "enum": [1, 2, 3, 4, 5]},
        "verdict": {"type": "string", "enum": ["pass", "fail"]},
    },
    "required": ["reason", "score", "verdict"],
    "additionalProperties": False,
}


def wait_for_other_shards() -> None:
    """Start together, so that one shard's slow imports are not counted in the span."""
    Path(f"ready-{SHARD}").touch()
    deadline = time.monotonic() + 120
    while len(list(Path().glob("ready-*"))) < JOB["processes"] and time.monotonic() < deadline:
        time.sleep(0.05)


async def play(scenario: Json, agent_turn: AgentTurn, call: Call) -> None:
    """Judge each turn beside the conversation, as tokenfloor does, so that it holds up no turn."""
    goal = {"role": "user", "content": f"Goal: {scenario['goal']}"}
    as_user = [{"role": "system", "content": "Play a person with this goal. Write their next message."}, goal]
    as_judge = [{"role": "system", "content": f"Grade the agent. {SUITE['judge']['rubric']}"}, goal]

    async def judge(evidence: list[Json], question: str) -> None:
        reply = await call(
            model="judge",
            messages=[*evidence, {"role": "user", "content": question}],
            max_tokens=JUDGE_MAX_TOKENS,
            response_format={"type": "json_schema", "json_schema": {"name": "grade", "schema": GRADE}},
        )
        json.loads(reply["content"])

    async with asyncio.TaskGroup() as judges:
        for number in range(1, scenario["turns"] + 1):
            said = scenario["script"].get(str(number))
            said = said or (await call(model="user", messages=as_user, max_tokens=USER_MAX_TOKENS))["content"]
            events = await agent_turn(said)
            shown = "\n\n".join(text for who, text in events if who == "assistant")
            evidence = "\n".join(f"{who}: {text}" for who, text in [(f"turn {number}, user", said), *events])
            as_user = [*as_user, {"role": "assistant", "content": said}, {"role": "user", "content": shown}]
            as_judge = [*as_judge, {"role": "user", "content": evidence}]
            judges.create_task(judge(as_judge, f"Score turn {number}."))
        judges.create_task(judge(as_judge, "Give your verdict on the whole conversation."))
    print("finished", scenario["id"], flush=True)


def tool_loop(call: Call) -> AgentTurn:
    """An agent for one conversation, for the peers that bring no loop of their own."""
    messages: list[Json] = [{"role": "system", "content": AGENT["system"]}]

    async def turn(said: str) -> list[tuple[str, str]]:
        messages.append({"role": "user", "content": said})
        events = []
        for _ in range(10):
            reply = await call(model="agent", messages=list(messages), tools=TOOLS, max_tokens=AGENT["max_tokens"])
            messages.append({k: reply[k] for k in ("role", "content", "tool_calls") if reply.get(k)})
            events.append(("assistant", reply["content"]))
            if not reply.get("tool_calls"):
                return events
            for wanted in reply["tool_calls"]:
                name, arguments = wanted["function"]["name"], wanted["function"]["arguments"]
                messages.append({"role": "tool", "tool_call_id": wanted["id"], "content": RESULTS[name]})
                events += [("call", f"{name}({arguments})"), ("tool", RESULTS[name])]
        raise RuntimeError("the agent is still calling tools after 10 calls")

    return turn


async def play_all(call: Call) -> None:
    wait_for_other_shards()
    plays = (play(scenario, tool_loop(call), call) for scenario in SCENARIOS)
    for error in filter(None, await asyncio.gather(*plays, return_exceptions=True)):
        traceback.print_exception(error)
