"""Inspect AI: a sample for each conversation, with Inspect's own tool loop."""

import json
from typing import Any

import inspect_ai
from conversation import AGENT, GRADE, JOB, RESULTS, RETRIES, SCENARIOS, SHARD, Json, play, wait_for_other_shards
from inspect_ai.dataset import Sample
from inspect_ai.model import (
    ChatMessageAssistant,
    ChatMessageSystem,
    ChatMessageUser,
    GenerateConfig,
    ResponseSchema,
    get_model,
)
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.tool import ToolDef, ToolParams

MESSAGES = {"system": ChatMessageSystem, "user": ChatMessageUser, "assistant": ChatMessageAssistant}
SCHEMA = ResponseSchema(name="grade", json_schema=GRADE)
# This max_retries goes to the SDK, which waits as long as the provider says. Inspect's own back-off doubles from 3 s,
# which draws fewer 429s but ends later.
IN_THE_SDK = {} if JOB["own_back_off"] else {"max_retries": RETRIES}
MODELS = {
    name: get_model(f"openai-api/referee/{name}", base_url=JOB["base_url"], api_key=JOB["api_key"], **IN_THE_SDK)
    for name in ("agent", "user", "judge")
}


def tool(spec: Json) -> ToolDef:
    async def execute(**kwargs: Any) -> str:
        return RESULTS[spec["name"]]

    parameters = ToolParams.model_validate(spec["parameters"])
    for name, parameter in parameters.properties.items():
        parameter.description = name  # Inspect requires one
    return ToolDef(execute, name=spec["name"], description=spec["description"], parameters=parameters)


TOOLS = [tool(spec).as_tool() for spec in AGENT["tools"]]


async def call(model: str, messages: list[Json], max_tokens: int, response_format: Json | None = None) -> Json:
    config = GenerateConfig(max_tokens=max_tokens, response_schema=SCHEMA if response_format else None)
    prompt = [MESSAGES[message["role"]](content=message["content"]) for message in messages]
    return {"content": (await MODELS[model].generate(prompt, config=config)).completion}


@solver
def converse() -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        async def agent_turn(said: str) -> list[tuple[str, str]]:
            state.messages.append(ChatMessageUser(content=said))
            known = len(state.messages)
            await generate(state, max_tokens=AGENT["max_tokens"])
            events = []
            for message in state.messages[known:]:
                calls = getattr(message, "tool_calls", None) or []
                events += [(message.role, message.text)]
                events += [("call", f"{c.function}({json.dumps(c.arguments)})") for c in calls]
            return events

        state.tools = TOOLS
        await play(state.metadata, agent_turn, call)
        return state

    return solve


samples = [Sample([ChatMessageSystem(content=AGENT["system"])], id=s["id"], metadata=s) for s in SCENARIOS]
wait_for_other_shards()
inspect_ai.eval(
    inspect_ai.Task(samples, solver=converse()),
    model=MODELS["agent"],
    max_samples=len(samples),
    max_connections=5 * len(samples),  # adaptive connections were no faster
    fail_on_error=False,
    display="none",
    ctl_server=False,
    log_realtime=False,
    log_model_api=False,
    log_dir=f"logs-{SHARD}",
)
