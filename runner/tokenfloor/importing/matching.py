"""Matches a recorded conversation to a suite's scenario, by its id or its opening."""

from collections import Counter
from collections.abc import Sequence

from tokenfloor.spec.suite import Scenario


class Matcher:
    def __init__(self, stated: Sequence[Scenario]) -> None:
        self._by_id = {scenario.id: scenario for scenario in stated}
        openings = Counter(scenario.script.get(1) for scenario in stated)
        self._by_opening = {s.script[1]: s for s in stated if 1 in s.script and openings[s.script[1]] == 1}
        self.shared_checks = list(stated[0].checks) if stated else []
        for scenario in stated:
            self.shared_checks = [check for check in self.shared_checks if check in scenario.checks]
        alike = stated and all(scenario.tool_errors == stated[0].tool_errors for scenario in stated)
        self.shared_tool_errors = stated[0].tool_errors if alike else None

    def find(self, scenario_id: str, opening: str) -> Scenario | None:
        return self._by_id.get(scenario_id) or self._by_opening.get(opening)
