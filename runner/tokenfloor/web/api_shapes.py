"""What the HTTP API takes and gives. The OpenAPI document is made from these."""

from typing import Literal

from pydantic import ConfigDict

from tokenfloor.core.record import Json, Record
from tokenfloor.core.results import Outcome
from tokenfloor.core.summary import Summary
from tokenfloor.core.transcript import Turn
from tokenfloor.runs.options import Choice, RunOptions
from tokenfloor.spec.policy import Grant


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
