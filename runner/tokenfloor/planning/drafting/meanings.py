"""What a number in a sentence can mean: the field that it sets, and how to say so."""

from dataclasses import dataclass, field
from decimal import Decimal

AGENT = "roles.agent"
SCENARIOS, TURNS, REPEATS, ARMS, WORKERS = "scenarios", "turns", "repeats", "arms", "workers"
ANSWER, INSTRUCTIONS, QUERY = (f"{AGENT}.{part}_tokens" for part in ("output", "instruction", "query"))
RUNS = "costs.cadence.regular.runs_per_month"
MINUTES = "costs.max_minutes"
WINDOW = "context.window"
IN_FLIGHT = "limits.max_in_flight"
PRICES = {part: f"{AGENT}.price.{part}" for part in ("input", "output", "cache_read")}

# By the last part of a field's name. {s} makes a plural.
_SAID = {
    "scenarios": "{n} scenario{s}, each a conversation of its own",
    "turns": "{n} turn{s} in each conversation",
    "repeats": "{n} repeat{s} of each scenario",
    "arms": "{n} version{s} of the agent, each playing every scenario",
    "window": "the agent keeps only the latest {n} turn{s}",
    "workers": "{n} worker{s}",
    "output_tokens": "{n} token{s} in each of the agent's answers",
    "instruction_tokens": "{n} token{s} of instructions in every call",
    "query_tokens": "{n} token{s} in each of the user's messages",
    "repeat": "{n} {tool} call{s} by the agent, in every turn of every conversation",
    "result_tokens": "{n} token{s} in the result of each {tool} call",
    "runs_per_month": "{n} run{s} of the whole suite a month",
    "max_minutes": "a run may take {n} minute{s}",
    "max_in_flight": "a limit of {n} call{s} at once",
    "input": "${n} for a million input tokens",
    "output": "${n} for a million output tokens",
    "cache_read": "${n} for a million cached tokens",
}
_FRACTIONAL = (RUNS, MINUTES, *PRICES.values())


@dataclass(frozen=True)
class Meaning:
    """One way to take a number: a value for a field of the profile."""

    field: str
    value: Decimal
    tool: str = ""  # for a field of a step

    @property
    def is_possible(self) -> bool:
        return self.field in _FRACTIONAL or self.value == int(self.value)

    @property
    def override(self) -> str:
        return f"{self.field}={self.value.normalize():f}"

    def __str__(self) -> str:
        name = self.field.rpartition(".")[2]
        said = _SAID.get(name) or f"a limit of {{n}} {name.replace('_per_', ' a ').replace('_', ' ')}"
        return said.format(n=f"{self.value.normalize():,f}", s="" if self.value == 1 else "s", tool=self.tool)


@dataclass
class Reading:
    """How one number was taken. With a `doubt` it was not taken, and `meanings` are the choices to offer."""

    words: str
    meanings: list[Meaning] = field(default_factory=list)
    doubt: str = ""
    note: str = ""  # for a number that changes nothing in the plan: what it is

    @property
    def taken(self) -> Meaning | None:
        return self.meanings[0] if self.meanings and not self.doubt else None
