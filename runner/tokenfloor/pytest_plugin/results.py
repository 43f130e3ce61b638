"""Turns a run's archive into a result for each test."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from tokenfloor.archive import Archive
from tokenfloor.core.results import Outcome
from tokenfloor.reports.conversation_text import conversation_text
from tokenfloor.reports.conversations import Listed
from tokenfloor.reports.wording import command_to_show, one_line

Case = tuple[str, str | None]  # a scenario's id, and an arm


@dataclass(frozen=True)
class Result:
    """What a test reports. Only `failed` and `tolerated` are failures of the agent's."""

    kind: Literal["passed", "failed", "tolerated", "error", "skipped"]
    text: str = ""


class RunResults:
    """The results of one suite's run. Only a `whole` suite is held to its gate; `cut_short` is a stop for -x."""

    def __init__(self, archive: Archive, whole: bool, cut_short: bool) -> None:
        self.summary, self._repeats = archive.summary, archive.manifest.suite.repeats
        self._whole, self._cut_short = whole, cut_short
        self._gate_passed = bool(whole and self.summary.gate and self.summary.gate.passed)
        self._outcomes = defaultdict[Case, list[Outcome]](list)
        for outcome in archive.outcomes():
            self._outcomes[outcome.scenario, outcome.arm].append(outcome)
        shown = {wrong[0].conversation for outcomes in self._outcomes.values() if (wrong := _worst(outcomes))}
        self._turns = {each.conversation: each.turns for each in archive.transcripts() if each.conversation in shown}
        self._scenarios = {scenario.id: scenario for scenario in archive.scenarios()}

    def of_case(self, case: Case) -> Result:
        outcomes, summary = self._outcomes[case], self.summary
        if wrong := _worst(outcomes):
            text = self._describe(wrong)
            if wrong[0].status == "failed":
                return Result("tolerated" if self._gate_passed else "failed", text)
            if self._gate_passed:
                return Result("skipped", f"gate.max_errored allows this: {text.splitlines()[0]}")
            return Result("error", text)
        # A run can be stopped after its last conversation, when what it saw turns out to be unsound.
        unsound = summary.state == "stopped" and summary.conversations.done == summary.conversations.total
        if len(outcomes) < self._repeats or unsound:
            return self._unfinished()
        if any(outcome.status == "ungraded" for outcome in outcomes):
            return Result("error", "It was played, and nothing in the suite passes or fails it.")
        return Result("passed")

    def of_gate(self) -> Result:
        summary = self.summary
        if not self._whole:
            return GATE_LEFT_OUT
        if summary.gate:
            return Result("passed") if summary.gate.passed else Result("failed", "; ".join(summary.gate.reasons))
        if summary.state != "finished":
            return self._unfinished()
        why = summary.reason or f"{summary.conversations.errored:,} of the conversations errored"
        return Result("error", f"The gate cannot decide: {why}.\nNext: tokenfloor resume {summary.run_id}")

    def _unfinished(self) -> Result:
        summary = self.summary
        if self._cut_short:
            return Result("skipped", "the run was stopped once enough tests had failed")
        why = f": {summary.reason}" if summary.reason else "."
        return Result(
            "error", f"No result, since the run is {summary.state}{why}\nNext: tokenfloor status {summary.run_id}"
        )

    def _describe(self, wrong: list[Outcome]) -> str:
        """Say why these went wrong, and show the first as `tokenfloor show` does."""
        first = wrong[0]
        status = "failed" if first.status == "failed" else "errored, which does not mean that the agent failed"
        count = f"{len(wrong)} of {self._repeats} repeats" if self._repeats > 1 else "The conversation"
        listed = Listed(0, first.conversation, self._scenarios[first.scenario], first, arm=first.arm)
        lines = [f"{count} {status}: {_reason(first)}", ""]
        lines += [conversation_text(listed, self._turns.get(first.conversation, ())), ""]
        lines += [f"{outcome.conversation}: {_reason(outcome)}" for outcome in wrong[1:]]
        return "\n".join([*lines, f"Next: {command_to_show(self.summary.run_id, first.conversation)}"])


GATE_LEFT_OUT = Result("skipped", "the gate is for the whole suite, and only a part of it is selected")


def _worst(outcomes: list[Outcome]) -> list[Outcome]:
    """Those that failed or, if none did, those that errored."""
    return [o for o in outcomes if o.status == "failed"] or [o for o in outcomes if o.status == "errored"]


def _reason(outcome: Outcome) -> str:
    return one_line("; ".join(outcome.problems), 300)
