"""A new run that grades an archived run's conversations, and keeps the grades that nothing has outdated."""

from collections import defaultdict
from collections.abc import Iterator

from tokenfloor.analysis.agreement import last_calibration
from tokenfloor.analysis.judged_turns import instrument_of
from tokenfloor.archive import Archive
from tokenfloor.core.errors import InputError
from tokenfloor.core.ledger import Telemetry
from tokenfloor.core.results import Evaluation, Outcome, PriorGrades, Verdict
from tokenfloor.core.transcript import Ending, Turn
from tokenfloor.dialogue.replies import ending_of_recording
from tokenfloor.runs.regrade_suite import Changes, regrading_suite
from tokenfloor.runs.submit import freeze
from tokenfloor.spec.checks import PythonCheck
from tokenfloor.spec.config import Config
from tokenfloor.spec.suite import Scenario
from tokenfloor.store.manifest import ConversationSlot, Manifest, Source
from tokenfloor.store.recorded import RecordedConversation

_SHOWN_TO_A_JUDGE = {"goal", "criteria", "reference", "tool_errors"}
_SHOWN_TO_AN_EVALUATOR = _SHOWN_TO_A_JUDGE | {"context"}


class Regrading:
    """Raises InputError before anything is stored."""

    def __init__(self, archive: Archive, changes: Changes, config: Config, run_id: str) -> None:
        old = archive.manifest
        if (state := archive.summary.state) != "finished":
            raise InputError(f"Run {old.run_id!r} is {state}. Finish it first: tokenfloor resume {old.run_id}")
        self._archive, self._fresh = archive, changes.fresh or changes == Changes()
        self.suite, self.notices = regrading_suite(archive, changes, config)
        self._accepts_cut_off = bool(changes.suite and changes.suite.agent.accept_cut_off)
        scenarios = self.suite.scenarios
        index = {scenario.id: number for number, scenario in enumerate(scenarios)}
        seats = tuple(ConversationSlot(index[o.scenario], o.repeat, o.arm, o.conversation) for o in archive.outcomes())
        frozen = freeze(self.suite, config, run_id)
        self.manifest = frozen.model_copy(
            update={
                "source": Source(run_id=old.run_id, seats=seats),
                "models": old.models | frozen.models,
                "total_turns": sum(scenarios[slot.scenario_index].last_turn for slot in seats),
            }
        )
        arms: list[str | None] = [*old.suite.arms] or [None]
        self._same_judge = {arm: _judge_of(old, arm) == _judge_of(self.manifest, arm) for arm in arms}
        self._same_evaluators = {arm: _same_evaluators(old, self.manifest, arm) for arm in arms}
        chosen = frozen.evaluators.evaluators.values() if frozen.evaluators else ()
        judges = {arm: instrument_of(old, arm) for arm in arms if any("labels" in each.needs for each in chosen)}
        self._calibrations = {arm: last_calibration(judge) for arm, judge in judges.items() if judge}

    def conversations(self) -> Iterator[RecordedConversation]:
        """In the order of their seats."""
        telemetry, before = self._telemetry(), {scenario.id: scenario for scenario in self._archive.scenarios()}
        now = {scenario.id: scenario for scenario in self.suite.scenarios}
        for outcome, turns in self._with_turns():
            used = outcome.earlier.telemetry if outcome.earlier else telemetry[outcome.conversation]
            yield self._recorded(outcome, turns, used, before[outcome.scenario], now[outcome.scenario])

    def _recorded(
        self, old: Outcome, turns: tuple[Turn, ...], used: Telemetry, was: Scenario, now: Scenario
    ) -> RecordedConversation:
        def unchanged(fields: set[str]) -> bool:
            return not self._fresh and all(getattr(was, name) == getattr(now, name) for name in fields)

        imported = old.verdict if old.verdict and old.verdict.recorded else None
        known_grade = imported.passed if imported else (old.earlier or PriorGrades()).known_grade
        judged = old.verdict if old.verdict and not imported and old.verdict.passed is not None else None
        scores = tuple(score for score in old.scores if score.score is not None)
        judge, calibration = self.suite.arm(old.arm).judge, self._calibrations.get(old.arm)
        ratings = calibration.ratings_of(judge.rubric, old.conversation, turns) if judge and calibration else {}
        earlier = PriorGrades(telemetry=used, known_grade=known_grade, ratings=ratings)
        if not self.suite.judge:
            scores, verdict = (), imported or _as_verdict(known_grade)
        elif self._same_judge[old.arm] and unchanged(_SHOWN_TO_A_JUDGE):
            verdict = judged
        else:
            earlier = earlier.model_copy(update={"scores": scores, "verdict": judged})
            scores, verdict = (), None
        coded = {check.describe() for check in now.checks if isinstance(check, PythonCheck)}
        return RecordedConversation(
            turns=turns,
            ending=self._ending(old, turns, now),
            earlier=earlier,
            end_state=tuple(result for result in old.checks if result.check in coded),
            scores=scores,
            verdict=verdict,
            evaluations=self._evaluations(old) if unchanged(_SHOWN_TO_AN_EVALUATOR) else {},
        )

    def _ending(self, old: Outcome, turns: tuple[Turn, ...], scenario: Scenario) -> Ending:
        """An import, or a run of an earlier release, may hold an answer that is cut off or empty."""
        if old.ending.by in ("error", "agent_failure"):
            return old.ending
        accepted = self._accepts_cut_off or self._archive.manifest.suite.arm(old.arm).agent.accept_cut_off
        return ending_of_recording(turns, scenario, accepted) or old.ending

    def _evaluations(self, old: Outcome) -> dict[str, Evaluation]:
        results, same = old.evaluations.results if old.evaluations else {}, self._same_evaluators[old.arm]
        return {key: r for key, r in results.items() if key in same and r.by == "model" and r.status != "unscored"}

    def _with_turns(self) -> Iterator[tuple[Outcome, tuple[Turn, ...]]]:
        """The two files are in the same order, and a conversation with no turn may have no transcript."""
        transcripts = self._archive.transcripts()
        waiting = next(transcripts, None)
        for outcome in self._archive.outcomes():
            if waiting and waiting.conversation == outcome.conversation:
                yield outcome, waiting.turns
                waiting = next(transcripts, None)
            elif outcome.ending.by in ("error", "agent_failure", "user"):
                yield outcome, ()
            else:
                raise InputError(f"{self._archive.folder}: the transcript of {outcome.conversation!r} is missing")

    def _telemetry(self) -> dict[str, Telemetry]:
        found: dict[str, Telemetry] = defaultdict(Telemetry)
        for row in self._archive.ledger():
            used = found[row.conversation].plus(row)
            # An imported row is all of a conversation's calls, and says nothing of how each went.
            found[row.conversation] = (
                used.model_copy(update={"attempts": ()}) if self._archive.summary.imported else used
            )
        return found


def _as_verdict(grade: bool | None) -> Verdict | None:
    return None if grade is None else Verdict(passed=grade, reason="the grade that it came with", recorded=True)


def _provider_name(manifest: Manifest, model: str | None) -> str | None:
    return manifest.models[model].name if model in manifest.models else None


def _judge_of(manifest: Manifest, arm: str | None) -> object:
    judge = manifest.suite.arm(arm).judge
    if not judge:
        return None
    settings = judge.model_dump(exclude={"max_tokens": True, "screen": {"max_tokens"}})  # it changes no whole reply
    return settings, [_provider_name(manifest, each.model) for each in (judge, judge.screen) if each]


def _same_evaluators(old: Manifest, new: Manifest, arm: str | None) -> set[str]:
    """Those whose questions, and the model that answers them, are as they were."""

    def asking(manifest: Manifest) -> object:
        chosen, agent = manifest.evaluators, manifest.suite.arm(arm).agent
        told = agent.system, [(tool.name, tool.description, tool.parameters) for tool in agent.tools]
        return chosen and (_provider_name(manifest, chosen.model), chosen.temperature, chosen.params, told)

    if not old.evaluators or not new.evaluators or asking(old) != asking(new):
        return set()
    return {key for key, each in new.evaluators.evaluators.items() if old.evaluators.evaluators.get(key) == each}
