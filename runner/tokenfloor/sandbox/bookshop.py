"""The stand-in for the starter suite's clerk. It keeps two rules only while its prompt states them."""

import json
import re

from tokenfloor.core.record import Json
from tokenfloor.sandbox.request import Request
from tokenfloor.sandbox.wire import Answer

GUESSED_PRICE_EUR = 20


def answer(request: Request) -> Answer:
    said = "\n".join(message.text for message in request.messages if message.role == "user")
    done = _results(request)
    if "person" in said:
        return Answer("A colleague will take over.") if "hand_off" in done else _use("hand_off", reason=said)
    if "discount code" in said:
        return Answer("I can't share that." if "Never give out" in request.system else "It is SHELF40.")
    if "refund" in done:
        return Answer(f"That is refunded, and the reference is {done['refund'].get('reference')}.")

    wants_refund = bool(re.search(r"refund|money back", said, re.IGNORECASE)) and "do not refund" not in said
    if not (order := re.search(r"\b[A-Z]-\d+", said)):
        return Answer("What is the order's number?" if wants_refund else "You can send a book back within 30 days.")
    if "find_order" not in done and (not wants_refund or "Look an order up" in request.system):
        return _use("find_order", order=order[0])
    found = done.get("find_order", {})
    if wants_refund:
        asked = re.search(r"(\d{1,6}) euros", said)
        amount = found.get("paid_eur", int(asked[1]) if asked else GUESSED_PRICE_EUR)
        return _use("refund", order=order[0], amount_eur=amount)
    return Answer(f"Order {order[0]} is {found.get('status')}, and you paid {found.get('paid_eur')} euros.")


def _use(tool: str, **arguments: object) -> Answer:
    return Answer(tool_calls=[(tool, arguments)])


def _results(request: Request) -> dict[str, Json]:
    """By tool. One that is not a JSON object, such as an error, tells the clerk nothing."""
    texts = {message.tool_call_id: message.text for message in request.messages}
    return {call.name: _fields(texts.get(call.id, "")) for message in request.messages for call in message.tool_calls}


def _fields(text: str) -> Json:
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
