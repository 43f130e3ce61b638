"""Grades recorded conversations, by their own grades and by a suite's checks."""

from collections import Counter
from collections.abc import Sequence

from tokenfloor.core.errors import InputError
from tokenfloor.core.results import Outcome, Verdict
from tokenfloor.core.transcript import Ending
from tokenfloor.dialogue.replies import ending_of_recording
from tokenfloor.grading.checks import run_checks
from tokenfloor.grading.status import status_from_checks_and_verdict
from tokenfloor.importing.recordings import Recording
from tokenfloor.spec.checks import PythonCheck
from tokenfloor.spec.suite import MAX_CONVERSATIONS, MAX_SCENARIOS, Scenario, Suite


class Matcher:
    """Matches a recorded conversation to a suite's scenario, by its id or its opening."""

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


class Grader:
    """Grades recordings one at a time, and keeps the counts that describe the whole import."""

    def __init__(self, suite: Suite | None) -> None:
        stated = suite.scenarios if suite else []
        if coded := next((s.id for s in stated for check in s.checks if isinstance(check, PythonCheck)), None):
            raise InputError(f"Scenario {coded!r} has a `python` check, which runs only while a suite is played.")
        self._matcher = Matcher(stated)
        self._accept_cut_off = bool(suite and suite.agent.accept_cut_off)
        self._repeats_read: set[tuple[str, int]] = set()
        self._names: set[str] = set()
        self.scenarios: dict[str, Scenario] = {}
        self.repeats: Counter[str] = Counter()  # the highest of each scenario
        self.lengths: Counter[int] = Counter()  # how many conversations have each number of turns
        self.checked = self.unmatched = 0

    def grade(self, recording: Recording) -> Outcome:
        name, repeat = self._name_and_repeat(recording)
        scenario = self._add_to_scenario(recording)
        self.checked += bool(scenario.checks)
        self.lengths[len(recording.turns)] += 1

        ending = self._ending_under_checks(recording, scenario) if scenario.checks else recording.ending
        outcome = Outcome(
            conversation=name,
            scenario=recording.scenario,
            repeat=repeat,
            tags=tuple(scenario.tags),
            status="errored",
            problems=(ending.reason,),
            ending=ending,
        )
        if ending.by == "error":
            return outcome
        results = run_checks(scenario.checks, recording.turns, scenario.tool_errors)
        verdict = None
        if recording.passed is not None:
            verdict = Verdict(passed=recording.passed, reason=recording.grade, recorded=True)
        status, problems = status_from_checks_and_verdict(ending, results, verdict)
        graded = {"status": status, "problems": tuple(problems), "checks": tuple(results), "verdict": verdict}
        return outcome.model_copy(update=graded)

    def _name_and_repeat(self, recording: Recording) -> tuple[str, int]:
        scenario = recording.scenario
        repeat = recording.repeat or self.repeats[scenario] + 1
        name = f"{scenario}#{repeat}" if recording.repeat or repeat > 1 else scenario
        if (scenario, repeat) in self._repeats_read or name in self._names:
            raise InputError(f"{recording.place}: {name!r} was already read; import different runs one by one")
        self._repeats_read.add((scenario, repeat))
        self._names.add(name)
        self.repeats[scenario] = max(self.repeats[scenario], repeat)
        if len(self.repeats) > MAX_SCENARIOS or len(self._names) > MAX_CONVERSATIONS:
            raise InputError(
                f"{recording.place}: this exceeds the limit of {MAX_SCENARIOS:,} scenarios or {MAX_CONVERSATIONS:,} "
                "conversations; split the import"
            )
        return name, repeat

    def _add_to_scenario(self, recording: Recording) -> Scenario:
        """Update the recording's scenario in the run, with the checks and tags that the suite has for it."""
        name, matcher = recording.scenario, self._matcher
        stated = matcher.find(name, recording.turns[0].user if recording.turns else "")
        self.unmatched += stated is None
        known = self.scenarios.get(name) or Scenario(id=name, max_turns=1)
        update = {
            "max_turns": max(len(recording.turns), known.last_turn),
            "goal": known.goal or recording.goal,
            "checks": stated.checks if stated else matcher.shared_checks,
            "tool_errors": stated.tool_errors if stated else matcher.shared_tool_errors,
            "tags": list(dict.fromkeys([*recording.tags, *(stated.tags if stated else ())])),
        }
        self.scenarios[name] = known.model_copy(update=update)
        return self.scenarios[name]

    def _ending_under_checks(self, recording: Recording, scenario: Scenario) -> Ending:
        """A reply that is missing or cut off satisfies any check that forbids something, so it must not be checked."""
        if recording.ending.by in ("error", "agent_failure"):
            return recording.ending
        if recording.passed is not False and not any(turn.messages for turn in recording.turns):
            return Ending(by="error", reason="the recording has no reply to check")
        return ending_of_recording(recording.turns, scenario, self._accept_cut_off) or recording.ending
