"""What the sandbox says when nothing else is scripted. It depends on the request alone."""

import json
from typing import Any

from tokenfloor.core.record import Json
from tokenfloor.sandbox.request import Request
from tokenfloor.sandbox.wire import Answer


def plain_answer(request: Request, body_hash: str) -> Answer:
    if request.schema:
        return Answer(json.dumps(fill_schema(request.schema, score=5, passed=True, reason="Nothing was amiss.")))
    # The hash keeps two conversations apart once they have differed at all.
    return Answer(f"This is the stand-in model's reply {body_hash[:8]}.")


def fill_schema(schema: Json, *, score: int, passed: bool, reason: str) -> Any:
    """A value of the schema's shape, in which numbers are the score, booleans the verdict and text the reason."""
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
