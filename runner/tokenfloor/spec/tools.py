"""An agent's tools, and the cassettes that stand in for live ones."""

from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from tokenfloor.core.record import Json
from tokenfloor.spec.values import FieldError, JsonObject, JsonValue, Name, Names, Spec, Target, Text, WebAddress


def _object_schema(parameters: Json) -> Json:
    from jsonschema import Draft202012Validator, SchemaError, validators  # slow to import

    try:
        known = isinstance(parameters.get("$schema"), str)
        dialect = validators.validator_for(parameters, Draft202012Validator) if known else Draft202012Validator
        dialect.check_schema(parameters)
    except SchemaError as error:
        raise ValueError(f"is not a JSON Schema: at {error.json_path}, {error.message}") from None
    if parameters.get("type", "object") != "object":
        raise ValueError("must have `type: object`, with a property for each argument")
    return {"type": "object"} | parameters


class Tool(Spec):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,128}$")]
    description: str = ""
    parameters: Annotated[JsonObject, AfterValidator(_object_schema)] = Field(
        default={"type": "object", "properties": {}}
    )
    """A JSON Schema of the arguments."""
    result: JsonValue = None
    """What every call returns."""
    error: Text | None = None
    """Calls do not succeed, and return this."""
    read_only: bool = False
    """A lookup that changes nothing, which `exactly` checks leave out."""
    python: Target | None = None
    """A function that is called with the arguments."""
    url: WebAddress | None = None
    """An address that the arguments are posted to."""
    calls_per_second: Annotated[float, Field(gt=0)] | None = None
    """A cap that all workers share."""
    fee_usd: Annotated[Decimal, Field(ge=0, max_digits=30)] | None = None
    """What each live call costs."""

    @model_validator(mode="after")
    def _one_answer(self) -> Self:
        answers = [name for name in ("result", "error", "python", "url") if getattr(self, name) is not None]
        if len(answers) > 1:
            raise FieldError(answers[1], f"cannot go with `{answers[0]}`; keep one")
        return self


class Cassettes(Spec):
    folder: Name = "cassettes"
    """A path from the suite's folder."""
    mode: Literal["replay", "record", "record_missing"] = "replay"
    ignore: Names = Field(default=[])
    """Arguments that need not match."""
