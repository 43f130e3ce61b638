"""Takes recordings in one at a time, grades them, and keeps only what describes them as a whole."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tokenfloor.core.errors import InputError
from tokenfloor.core.results import Outcome, Status, Verdict
from tokenfloor.grading.checks import run_checks
from tokenfloor.importing.matching import Matcher
from tokenfloor.importing.recordings import Recording
from tokenfloor.spec.checks import Check, PythonCheck, ToolErrors
from tokenfloor.spec.suite import MAX_CONVERSATIONS, MAX_SCENARIOS, Scenario, Suite


@dataclass(frozen=True)
class _Expected:
    checks: Sequence[Check] = ()
    tags: Sequence[str] = ()
    tool_errors: ToolErrors | None = None


class Intake:
    def __init__(self, suite: Suite | None) -> None:
        stated = suite.scenarios if suite else []
        if coded := next((s.id for s in stated for check in s.checks if isinstance(check, PythonCheck)), None):
            raise InputError(f"Scenario {coded!r} has a `python` check, which runs only while a suite is played.")
        self._matcher = Matcher(stated)
        self._seats: set[tuple[str, int]] = set()
        self._names: set[str] = set()
        self.scenarios: dict[str, Scenario] = {}
        self.repeats: Counter[str] = Counter()  # the highest of each scenario
        self.lengths: Counter[int] = Counter()  # how many conversations have each number of turns
        self.checked = self.unmatched = 0

    def take(self, recording: Recording) -> Outcome:
        name, repeat = self._seat(recording)
        expected = self._expected(recording)
        tags = list(dict.fromkeys([*recording.tags, *expected.tags]))
        self._note(recording, expected, tags)

        checks = run_checks(expected.checks, recording.turns, expected.tool_errors)
        problems = [breach.message for check in checks for breach in check.breaches]
        if recording.passed is False:
            problems.append(recording.grade)
        if recording.ending.by == "agent_failure":
            problems.insert(0, recording.ending.reason)
        status: Status = "failed" if problems else "passed" if checks or recording.passed else "ungraded"
        return Outcome(
            conversation=name,
            scenario=recording.scenario,
            repeat=repeat,
            tags=tuple(tags),
            status=status,
            problems=tuple(problems),
            ending=recording.ending,
            checks=tuple(checks),
            verdict=None
            if recording.passed is None
            else Verdict(passed=recording.passed, reason=recording.grade, recorded=True),
        )

    def _seat(self, recording: Recording) -> tuple[str, int]:
        scenario = recording.scenario
        repeat = recording.repeat or self.repeats[scenario] + 1
        name = f"{scenario}#{repeat}" if recording.repeat or repeat > 1 else scenario
        if (scenario, repeat) in self._seats or name in self._names:
            raise InputError(f"{recording.place}: {name!r} was already read; import different runs one by one")
        self._seats.add((scenario, repeat))
        self._names.add(name)
        self.repeats[scenario] = max(self.repeats[scenario], repeat)
        if len(self.repeats) > MAX_SCENARIOS or len(self._names) > MAX_CONVERSATIONS:
            raise InputError(
                f"{recording.place}: this passes the limit of {MAX_SCENARIOS:,} scenarios or "
                f"{MAX_CONVERSATIONS:,} conversations; split the import"
            )
        return name, repeat

    def _expected(self, recording: Recording) -> _Expected:
        opening = recording.turns[0].user if recording.turns else ""
        if scenario := self._matcher.find(recording.scenario, opening):
            return _Expected(scenario.checks, scenario.tags, scenario.tool_errors)
        self.unmatched += 1
        return _Expected(self._matcher.shared_checks, tool_errors=self._matcher.shared_tool_errors)

    def _note(self, recording: Recording, expected: _Expected, tags: list[str]) -> None:
        self.checked += bool(expected.checks)
        self.lengths[len(recording.turns)] += 1
        known = self.scenarios.get(recording.scenario) or Scenario(id=recording.scenario, max_turns=1)
        longest, goal = max(len(recording.turns), known.last_turn), known.goal or recording.goal
        update = {"max_turns": longest, "goal": goal, "checks": list(expected.checks), "tags": tags}
        update["tool_errors"] = expected.tool_errors
        self.scenarios[recording.scenario] = known.model_copy(update=update)
