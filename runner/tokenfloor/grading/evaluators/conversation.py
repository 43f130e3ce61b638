"""The input of an evaluator: one conversation, with all that is known about it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import pairwise
from typing import Self

from tokenfloor.core.ledger import Telemetry
from tokenfloor.core.transcript import Turn
from tokenfloor.core.usage import Usage
from tokenfloor.grading.tool_calls import Step, steps_in
from tokenfloor.spec.suite import Scenario
from tokenfloor.spec.tools import Tool

NOT_APPLICABLE_REASONS = {
    "turn": "the agent answered no turn",
    "previous_turn": "there is no earlier turn",
    "history": "there is no earlier turn",
    "tool_calls": "no tool was called",
    "tool_results": "no tool gave a result",
    "tools": "the agent's tools are not listed",
    "instructions": "the agent's instructions are not known",
    "goal": "the scenario has no goal or criteria",
    "reference": "the scenario has no reference",
    "context": "the scenario has no context",
    "sources": "the scenario has no context, and no tool gave a result",
}
NEEDS_THAT_DEPEND_ON_PLAY = frozenset({"tool_calls", "tool_results", "sources"})


@dataclass(frozen=True)
class EvaluatedConversation:
    """A conversation to evaluate. Usage, cost and attempts are the agent's alone, and None is unknown."""

    scenario: Scenario
    turns: Sequence[Turn]
    instructions: str = ""  # the agent's system prompt
    tools: Sequence[Tool] = ()
    passed: bool | None = None  # by its checks and verdict, or as it was imported
    usage: Usage | None = None
    cost_usd: Decimal | None = None
    attempts: Sequence[bool] = ()  # whether each attempt at a model call was answered, in order
    tool_seconds: Sequence[float] = ()  # of each live call

    def with_telemetry(self, used: Telemetry) -> Self:
        usage = None if used.usage == Usage() else used.usage
        return replace(
            self, usage=usage, cost_usd=used.cost_usd, attempts=used.attempts, tool_seconds=used.tool_seconds
        )

    @property
    def steps(self) -> list[Step]:
        return steps_in(self.turns, self.scenario.tool_errors)

    @property
    def model_retries(self) -> int:
        return sum(not answered for answered, _ in pairwise(self.attempts))

    def has(self, need: str, turns: Sequence[Turn]) -> bool:
        """Whether it has what an evaluator needs. `turns` are those that the evaluator would look at."""
        match need:
            case "turn":
                return any(not turn.broken or turn.messages for turn in turns)
            case "previous_turn" | "history":
                return len(turns) > 1
            case "tool_calls":
                return any(turn.tool_calls for turn in turns)
            case "tool_results":
                return any(message.role == "tool" for turn in turns for message in turn.messages)
            case "sources":
                return self.has("context", turns) or self.has("tool_results", turns)
            case "goal":
                return bool(self.scenario.goal.strip() or self.scenario.criteria_text.strip())
            case "reference":
                return bool(self.scenario.last_reference.strip())
            case "context":
                return bool(self.scenario.context)
            case "instructions":
                return bool(self.instructions.strip())
            case _:
                return bool(self.tools)

    def lacks(self, needs: Iterable[str], turns: Sequence[Turn]) -> str | None:
        """Say why an evaluator with these needs is not applicable, or None if it is."""
        return next((NOT_APPLICABLE_REASONS[need] for need in ("turn", *needs) if not self.has(need, turns)), None)
