"""Describing the HTTP API's operations, and the OpenAPI document that comes of it."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from inspect import getdoc
from typing import Literal

from pydantic import BaseModel, ConfigDict
from pydantic.json_schema import models_json_schema

from tokenfloor.core.record import Json, Record
from tokenfloor.core.results import Outcome
from tokenfloor.core.summary import Summary
from tokenfloor.core.transcript import Turn
from tokenfloor.runs.options import Choice, RunOptions
from tokenfloor.spec.policy import Grant
from tokenfloor.web.guards import MAX_BODY_BYTES


class Shape(Record):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Submission(Choice, RunOptions):
    """A suite for the standing workers."""

    suite: str | Json
    """As YAML text, or as an object. It can name no file and no `folder`."""
    id: str | None = None
    """By default, the suite's name and the time."""
    revision: str | None = None
    """Refuse unless a worker holds this revision of the agent's code, as /api/workers shows it."""


class RunList(Shape):
    runs: list[Summary]
    """Those in Redis, newest first, without `problems` and `gate`."""
    more: bool


class ConversationRow(Shape):
    number: int
    name: str
    status: Literal["waiting", "playing", "unfinished", "passed", "failed", "errored", "ungraded"]
    why: str


class ConversationList(Shape):
    conversations: list[ConversationRow]
    more: bool


class Conversation(ConversationRow):
    goal: str | None
    outcome: Outcome | None
    turns: list[Turn]


class HeldAgent(Shape):
    allow: Grant
    revision: str | None


class StandingWorker(Shape):
    name: str
    capacity: int
    models: dict[str, str]
    """The provider's name for each model that it has the secret for."""
    agents: list[HeldAgent]


class WorkerList(Shape):
    workers: list[StandingWorker]


class Refusal(Shape):
    error: str


PATH_PARAMETERS = {"id": {"type": "string"}, "number": {"type": "integer", "minimum": 0}}
_REFUSALS = {
    400: "The request is wrong, and nothing was done.",
    401: "The server has a token, and it was not given.",
    403: "The request came from another web site.",
    404: "There is no such run or conversation.",
    409: "The id is in use, the run is still running, or no worker can serve it.",
    413: f"The body is larger than {MAX_BODY_BYTES:,} bytes.",
    415: "A POST must have Content-Type: application/json.",
    503: "Redis is unreachable.",
}


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    answer: Callable[..., Awaitable[BaseModel]]  # its name and its docstring go into the document
    gives: type[BaseModel]
    takes: type[BaseModel]  # a POST's body, or a GET's query
    status: int = 200


def document(operations: Sequence[Operation]) -> Json:
    shapes: set[type[BaseModel]] = {Refusal}
    shapes |= {op.gives for op in operations} | {op.takes for op in operations if op.method == "POST"}
    ordered = sorted(shapes, key=lambda shape: shape.__name__)
    _, schemas = models_json_schema([(s, "validation") for s in ordered], ref_template="#/components/schemas/{model}")
    summary = schemas["$defs"]["Summary"]["properties"]
    for name in ("wall_seconds", "floor_seconds"):  # unknown for an imported run, as its usage may be
        summary[name]["type"] = ["number", "null"]
    for count in schemas["$defs"]["Calls"]["properties"].values():
        count["type"] = ["integer", "null"]
    paths: dict[str, Json] = {}
    for operation in operations:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _described(operation)
    return {
        "openapi": "3.1.0",
        "info": {"title": "tokenfloor", "version": version("tokenfloor")},
        "security": [{"token": []}, {}],
        "paths": paths,
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "description": "TOKENFLOOR_TOKEN"}},
        },
    }


def _described(operation: Operation) -> Json:
    is_post, takes = operation.method == "POST", operation.takes
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": PATH_PARAMETERS[name]}
        for name in re.findall(r"\{(\w+)\}", operation.path)
    ]
    refusals = [400, 401, 403, *([404] if parameters else []), *([409, 413, 415] if is_post else []), 503]
    if not is_post:
        query = takes.model_json_schema()["properties"]
        parameters += [{"name": name, "in": "query", "schema": schema} for name, schema in query.items()]
    responses = {str(operation.status): {"description": "Done.", **_content(operation.gives)}}
    responses |= {str(status): {"description": _REFUSALS[status], **_content(Refusal)} for status in refusals}
    return {
        "operationId": operation.answer.__name__,
        "summary": getdoc(operation.answer),
        "parameters": parameters,
        **({"requestBody": {"required": True, **_content(takes)}} if is_post else {}),
        "responses": responses,
    }


def _content(shape: type[BaseModel]) -> Json:
    return {"content": {"application/json": {"schema": {"$ref": f"#/components/schemas/{shape.__name__}"}}}}
