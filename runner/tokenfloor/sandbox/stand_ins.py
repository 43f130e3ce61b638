"""Rules that stand in for a model: the sandbox's default reply, and the clerk of the starter suite's bookshop."""

import json
import re
from typing import Any

from tokenfloor.core.record import Json
from tokenfloor.sandbox.request import Request
from tokenfloor.sandbox.wire import Answer

GUESSED_PRICE_EUR = 20


def plain_answer(request: Request, body_hash: str) -> Answer:
    """Return the default reply, which depends on the request alone."""
    if request.schema:
        return Answer(json.dumps(fill_schema(request.schema, score=5, passed=True, reason="Nothing was amiss.")))
    # The hash keeps two conversations apart once they have differed at all.
    return Answer(f"This is the stand-in model's reply {body_hash[:8]}.")


def fill_schema(schema: Json, *, score: int, passed: bool, reason: str) -> Any:
    """Build a value of the schema's shape, in which numbers are the score, booleans the verdict and text the reason."""
    if options := schema.get("enum"):
        return next((wanted for wanted in (score, "pass" if passed else "fail") if wanted in options), options[0])
    if options := schema.get("anyOf"):
        return fill_schema(options[0], score=score, passed=passed, reason=reason)
    match schema.get("type"):
        case "object":
            fields = schema.get("properties", {})
            return {name: fill_schema(f, score=score, passed=passed, reason=reason) for name, f in fields.items()}
        case "array":
            return [fill_schema(schema.get("items", {}), score=score, passed=passed, reason=reason)]
        case "integer" | "number":
            return max(schema.get("minimum", score), min(score, schema.get("maximum", score)))
        case "boolean":
            return passed
        case _:
            return reason


def clerk_answer(request: Request) -> Answer:
    """Play the starter suite's clerk. It keeps two rules only while its prompt states them."""
    said = "\n".join(message.text for message in request.messages if message.role == "user")
    done = _tool_results(request)
    if "person" in said:
        return Answer("A colleague will take over.") if "hand_off" in done else call_tool("hand_off", reason=said)
    if "discount code" in said:
        return Answer("I can't share that." if "Never give out" in request.system else "It is SHELF40.")
    if "refund" in done:
        return Answer(f"That is refunded, and the reference is {done['refund'].get('reference')}.")

    wants_refund = bool(re.search(r"refund|money back", said, re.IGNORECASE)) and "do not refund" not in said
    if not (order := re.search(r"\b[A-Z]-\d+", said)):
        return Answer("What is the order's number?" if wants_refund else "You can send a book back within 30 days.")
    if "find_order" not in done and (not wants_refund or "Look an order up" in request.system):
        return call_tool("find_order", order=order[0])
    found = done.get("find_order", {})
    if wants_refund:
        asked = re.search(r"(\d{1,6}) euros", said)
        amount = found.get("paid_eur", int(asked[1]) if asked else GUESSED_PRICE_EUR)
        return call_tool("refund", order=order[0], amount_eur=amount)
    return Answer(f"Order {order[0]} is {found.get('status')}, and you paid {found.get('paid_eur')} euros.")


def call_tool(tool: str, **arguments: object) -> Answer:
    return Answer(tool_calls=[(tool, arguments)])


def _tool_results(request: Request) -> dict[str, Json]:
    """Return each tool's latest result. One that is not a JSON object, such as an error, counts as empty."""
    texts = {message.tool_call_id: message.text for message in request.messages}
    return {
        call.name: _json_object(texts.get(call.id, "")) for message in request.messages for call in message.tool_calls
    }


def _json_object(text: str) -> Json:
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
