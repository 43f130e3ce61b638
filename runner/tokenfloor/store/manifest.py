"""What a run was asked to do, frozen when it was submitted."""

from dataclasses import dataclass
from datetime import datetime

from tokenfloor.core.money import Price
from tokenfloor.core.record import Record
from tokenfloor.spec.suite import Scenario, Suite


class FrozenModel(Record):
    name: str  # the provider's
    prices: dict[str, Price | None]  # by key


@dataclass(frozen=True)
class Seat:
    """Which conversation a number stands for."""

    scenario_index: int
    repeat: int


class Manifest(Record):
    run_id: str
    token: str  # tells this run from any other that had, or will have, its id
    created_at: datetime
    suite: Suite  # without its scenarios, which are stored one by one
    scenario_count: int
    total_turns: int  # at most
    models: dict[str, FrozenModel]
    opening: int  # how many conversations to start before anything has been measured

    @property
    def conversations(self) -> int:
        return self.scenario_count * self.suite.repeats

    def seat(self, number: int) -> Seat:
        repeat, index = divmod(number, self.scenario_count)
        return Seat(index, repeat + 1)

    def name_of(self, number: int, scenario: Scenario) -> str:
        return scenario.id if self.suite.repeats == 1 else f"{scenario.id}#{self.seat(number).repeat}"
