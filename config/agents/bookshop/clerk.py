"""The starter suite's clerk as an agent on the OpenAI SDK, with tools that cassettes can record and replay."""

import json
from pathlib import Path

from openai import OpenAI

from tokenfloor.cassettes import recorded

client = OpenAI()  # tokenfloor sets OPENAI_BASE_URL and OPENAI_API_KEY
PROMPT = Path(__file__).with_name("prompt.md").read_text(encoding="utf-8")


@recorded(read_only=True)
def find_order(order):
    """Look up an order by its number."""
    return {"title": "The Sea Atlas", "paid_eur": 24, "status": "delivered"}  # yours would ask the shop


@recorded
def refund(order, amount_eur):
    """Pay money back for an order."""
    return {"status": "refunded", "reference": "RF-2291"}


@recorded(ignore=["reason"])
def hand_off(reason):
    """Pass the conversation to a person."""
    return {"status": "queued"}


def offer(function, **types):
    properties = {name: {"type": kind} for name, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    described = {"name": function.__name__, "description": function.__doc__, "parameters": parameters}
    return {"type": "function", "function": described}


FUNCTIONS = {function.__name__: function for function in (find_order, refund, hand_off)}
TOOLS = [
    offer(find_order, order="string"),
    offer(refund, order="string", amount_eur="number"),
    offer(hand_off, reason="string"),
]


def reply(turn):
    added = []
    while not added or added[-1]["role"] == "tool":
        messages = [{"role": "system", "content": PROMPT}, *turn.messages, *added]
        answer = client.chat.completions.create(model=turn.model, messages=messages, tools=TOOLS, max_tokens=300)
        message = answer.choices[0].message
        added.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls or ():
            result = FUNCTIONS[call.function.name](**json.loads(call.function.arguments))
            added.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
    return added
