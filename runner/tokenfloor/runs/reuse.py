"""Builds on an earlier run: plays only what failed in it, or takes the conversations that nothing has changed for."""

from collections import Counter
from collections.abc import Iterator

from tokenfloor.archive import Archive
from tokenfloor.core.errors import InputError
from tokenfloor.core.results import Outcome
from tokenfloor.planning.planner import plan_to_freeze
from tokenfloor.runs.fingerprint import TOO_MANY_FILES, model_part
from tokenfloor.runs.regrade import KeptGrades, regrade_cost
from tokenfloor.spec.checks import PythonCheck
from tokenfloor.spec.config import Config
from tokenfloor.spec.suite import Scenario, Suite
from tokenfloor.store.manifest import Manifest, RecordedConversation

# Neither the agent, the user nor a tool is given these. Any other field, and any new one, shapes the conversation.
_ONLY_FOR_GRADING = {"checks", "criteria", "reference", "context", "tool_path", "tags"}
_MAX_REASONS = 3


def failed_scenarios(suite: Suite, earlier: Archive) -> tuple[list[Scenario], str]:
    """Return the suite's scenarios that failed or errored in a run, in any repeat or arm, and a sentence about them."""
    run_id, counts = earlier.manifest.run_id, earlier.summary.conversations
    ids = {outcome.scenario for outcome in earlier.outcomes() if outcome.status in ("failed", "errored")}
    chosen = [scenario for scenario in suite.scenarios if scenario.id in ids]
    if ids and not chosen:
        raise InputError(f"None of the scenarios that failed in run {run_id!r}, such as {min(ids)!r}, is to be played.")
    unplayed = counts.total - counts.done
    if unplayed and not ids:
        raise InputError(f"Run {run_id!r} is not finished, and nothing has failed so far: tokenfloor resume {run_id}")
    if not ids:
        return [], f"Nothing failed or errored in run {run_id}, so there is nothing to play."
    said = f"Playing {len(chosen):,} of {len(suite.scenarios):,} scenarios: those that failed or errored in {run_id}."
    if len(ids) > len(chosen):
        said += f" The suite, as chosen, lacks {len(ids) - len(chosen):,} more."
    return chosen, said + (f" That run left {unplayed:,} of its conversations unplayed." if unplayed else "")


class Reuse:
    """A new run that takes conversations from an earlier one. `manifest` plans only for the work that is left."""

    def __init__(self, earlier: Archive, suite: Suite, manifest: Manifest, config: Config) -> None:
        self._old, self.suite, self.manifest = earlier.manifest, suite, manifest
        self._arms = suite.arm_names
        self._finished = earlier.summary.state == "finished"
        before, now = self._old.fingerprint, manifest.fingerprint
        self._changed = sorted(part for part in before.keys() | now.keys() if before.get(part) != now.get(part))
        self._numbers: dict[str, int] = {}  # by a conversation's name in the earlier run
        reasons, left = self._choose(earlier)
        graders = suite.model_copy(update={"recorded": True}).all_model_names()
        self._grades = KeptGrades(earlier, manifest, suite, fresh=any(model_part(m) in self._changed for m in graders))
        grading = regrade_cost(self)
        unplayed = {index for index, _ in left}
        rest = {"scenarios": [suite.scenarios[i] for i in sorted(unplayed)], "repeats": max(left.values(), default=1)}
        if self._numbers:
            plan = plan_to_freeze(suite.model_copy(update=rest), config) if left else None
            update = {"reuses": self._old.run_id, "plan": plan, "estimate_usd": grading.cost_usd}
            same_agents = not any(self._why_not_arm(arm) for arm in self._arms)
            evidence = {"tool_evidence": earlier.tool_evidence or ()} if same_agents else {}
            self.manifest = manifest.model_copy(update=update | evidence)
        self.notices = [self._in_words(reasons, grading.calls)]

    def conversations(self) -> Iterator[tuple[int, RecordedConversation]]:
        """Yield each reused conversation with its number in the new run."""
        for outcome, recorded in self._grades.conversations(self._numbers) if self._numbers else ():
            first = outcome.reused_from or self._old.run_id
            yield self._numbers[outcome.conversation], recorded.model_copy(update={"reused_from": first})

    def _choose(self, earlier: Archive) -> tuple[Counter[str], Counter[tuple[int, str | None]]]:
        """Fill `_numbers`. Counts the conversations to play: by reason, and by scenario index and arm."""
        outcomes = {(outcome.scenario, outcome.arm, outcome.repeat): outcome for outcome in earlier.outcomes()}
        scenarios = {scenario.id: scenario for scenario in earlier.scenarios()}
        by_arm = {arm: self._why_not_arm(arm) for arm in self._arms}
        reasons, left = Counter[str](), Counter[tuple[int, str | None]]()
        for number in range(self.manifest.conversations):
            slot = self.manifest.slot(number)
            scenario = self.suite.scenarios[slot.scenario_index]
            outcome = outcomes.get((scenario.id, slot.arm, slot.repeat))
            why = by_arm[slot.arm] or (
                self._why_not(outcome, scenarios[scenario.id], scenario) if outcome else "not in that run"
            )
            if why:
                reasons[why] += 1
                left[slot.scenario_index, slot.arm] += 1
            elif outcome:
                self._numbers[outcome.conversation] = number
        return reasons, left

    def _why_not_arm(self, arm: str | None) -> str | None:
        old, cassettes = self._old, self.suite.cassettes
        if old.played_from:
            return "that run played only the later turns"
        if not old.fingerprint:
            return "that run has no fingerprint, which only `run` takes"
        if arm not in old.suite.arm_names:
            return "not in that run"
        was, now = old.suite.arm(arm), self.suite.arm(arm)
        if TOO_MANY_FILES in old.fingerprint | self.manifest.fingerprint:
            return TOO_MANY_FILES
        if now.agent.is_own and not self._finished:  # only then is it known that the agent's calls were all seen
            return "that run did not finish"
        if now.agent.url:
            return "the agent is a service, whose code cannot be seen"
        if cassettes and cassettes.mode == "record":
            return "cassettes are being recorded"
        if any(tool.url or tool.mcp for tool in now.all_tools()) and not (cassettes and cassettes.mode == "replay"):
            return "a live tool's server may have changed"
        before, settings = _shaping(was), _shaping(now)
        changed = [name for name in settings if settings[name] != before[name]]
        models = {now.agent.model, now.agent.context.model, now.user and now.user.model}
        may_call_any = now.agent.is_own or (now.user and now.user.python)
        uncalled = {model_part(m) for m in old.models | self.manifest.models if m not in models and not may_call_any}
        changed += [part for part in self._changed if part not in uncalled]
        return f"{changed[0]} changed" if changed else None

    def _why_not(self, outcome: Outcome, was: Scenario, now: Scenario) -> str | None:
        if outcome.status == "errored":
            return "errored in that run"
        if was.model_dump(exclude=_ONLY_FOR_GRADING) != now.model_dump(exclude=_ONLY_FOR_GRADING):
            return "the scenario changed"
        new_checks = [check for check in now.checks if check not in was.checks]
        if any(isinstance(check, PythonCheck) for check in new_checks):
            return "a new `python` check runs only during play"
        # Only a run that plays an own agent can tell whether its tool calls are seen: see tool_evidence.py.
        if self.suite.arm(outcome.arm).agent.is_own and (
            any(check.reads_tool_calls for check in new_checks) or _evaluators(self.manifest) - _evaluators(self._old)
        ):
            return "a new check or evaluator must watch the agent's tools"
        return None

    def _in_words(self, reasons: Counter[str], grading_calls: int) -> str:
        said = f"Reused {len(self._numbers):,} of {self.manifest.conversations:,} conversations from {self._old.run_id}"
        if grading_calls:
            said += f", with about {grading_calls:,} call{'s' * (grading_calls > 1)} to grade them again"
        if reasons:
            listed = [f"{count:,} ({why})" for why, count in reasons.most_common(_MAX_REASONS)]
            others = reasons.total() - sum(count for _, count in reasons.most_common(_MAX_REASONS))
            said += f". Played again: {', '.join(listed)}" + (f" and {others:,} more" if others else "")
        gate = self.suite.gate
        if self._numbers and gate and (gate.max_cost_usd or gate.max_minutes):
            said += ". The gate's limits on cost and time count only the calls that this run makes"
        return f"{said}."


def _shaping(suite: Suite) -> dict[str, object]:
    """The settings of one arm that shape its conversations."""
    return {
        "the agent": suite.agent.model_dump(mode="json", exclude={"max_at_once"}),
        "the simulated user": suite.user and suite.user.model_dump(mode="json"),
        "the clock": suite.clock and suite.clock.isoformat(),
        "`cassettes`": suite.cassettes and (suite.name, suite.cassettes.model_dump(exclude={"started_by"})),
    }


def _evaluators(manifest: Manifest) -> set[str]:
    return set(manifest.evaluators.evaluators) if manifest.evaluators else set()
