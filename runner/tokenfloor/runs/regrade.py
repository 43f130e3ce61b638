"""A new run that grades an archived run's conversations, and keeps the grades that nothing has outdated."""

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Protocol

from tokenfloor.analysis.agreement import judge_identity, last_calibration
from tokenfloor.archive import Archive, folder_of
from tokenfloor.core.errors import InputError
from tokenfloor.core.ledger import Telemetry
from tokenfloor.core.prompt import Prompt
from tokenfloor.core.results import Evaluation, Outcome, PriorGrades, Verdict
from tokenfloor.core.summary import OriginalRun, Summary
from tokenfloor.core.tokens import BYTES_PER_TOKEN
from tokenfloor.core.transcript import Ending, Turn
from tokenfloor.core.usage import Usage
from tokenfloor.dialogue.replies import ending_of_recording
from tokenfloor.grading.evaluators import EvaluatedConversation, planned_calls, with_flags
from tokenfloor.grading.evaluators.listing import EvaluatorCost
from tokenfloor.grading.judge import turn_prompt, turns_in_one_pass, verdict_prompt
from tokenfloor.importing.grading import Matcher
from tokenfloor.planning.sizes.prompts import scored_turns
from tokenfloor.planning.suite.role import OUTPUT_TOKENS
from tokenfloor.runs import tool_evidence
from tokenfloor.runs.start import freeze
from tokenfloor.spec.checks import PythonCheck
from tokenfloor.spec.config import Config, require_model
from tokenfloor.spec.evaluators import Evaluators
from tokenfloor.spec.roles import Arm
from tokenfloor.spec.suite import Agent, Judge, Scenario, Suite
from tokenfloor.spec.tools import Tool
from tokenfloor.store.manifest import ConversationSlot, Manifest, RecordedConversation, Source

_SHOWN_TO_A_JUDGE = {"goal", "criteria", "reference", "tool_errors"}
_SHOWN_TO_AN_EVALUATOR = _SHOWN_TO_A_JUDGE | {"context"}

_FOR_GRADING = ("checks", "criteria", "reference", "context", "tool_path", "tool_errors")


@dataclass(frozen=True)
class Changes:
    """What `tokenfloor judge` was asked to grade differently."""

    suite: Suite | None = None  # for its judge, evaluators and gate, and what its scenarios are graded by
    model: str | None = None
    rubric: str | None = None
    preset: str | None = None
    budget_tier: str | None = None
    fresh: bool = False  # ask again even where nothing has changed


def regrading_suite(archive: Archive, changes: Changes, config: Config) -> tuple[Suite, list[str]]:
    """Build the suite that grades an archived run again. Returns it with notices for the user."""
    old, new = archive.manifest.suite, changes.suite or archive.manifest.suite
    scenarios, notices = _scenarios(archive, changes.suite)
    arms = {
        name: Arm(
            agent=_description_only(old.arm(name).agent, new.agent),
            user=arm.user,
            judge=_judge(new.arm(name if name in new.arms else None).judge, changes),
        )
        for name, arm in old.arms.items()
    }
    # What the agent's run cost and took is not measured again.
    gate = new.gate and new.gate.model_copy(update={"max_cost_usd": None, "max_minutes": None})
    grading = {"judge": _judge(new.judge, changes), "evaluators": new.evaluators, "gate": gate, "folder": new.folder}
    played = {"agent": _description_only(old.agent, new.agent), "arms": arms, "scenarios": scenarios, "cassettes": None}
    suite = old.model_copy(update=grading | played | {"recorded": True})
    if changes.model and (suite.evaluators or changes.preset):
        evaluators = suite.evaluators or Evaluators()
        suite = suite.model_copy(update={"evaluators": evaluators.model_copy(update={"model": changes.model})})
    suite = with_flags(suite, changes.preset, changes.budget_tier)
    if not (suite.judge or suite.evaluators or (changes.suite and any(each.checks for each in scenarios))):
        raise InputError(
            f"Run {archive.manifest.run_id!r} has no judge and no evaluators. "
            "Give --rubric with --model, or --preset, or --suite."
        )
    is_a_copy = archive.folder.resolve() != folder_of(archive.manifest.run_id).resolve()
    if is_a_copy and not changes.suite and (functions := list(suite.python_targets())):
        raise InputError(
            f"{archive.folder} may be from an untrusted source, and judging it would run the Python that it names: "
            f"{', '.join(functions)}. Give --suite, with the evaluators that you want."
        )
    for name in suite.all_model_names():
        require_model(config, name)
    return suite, notices


def _judge(judge: Judge | None, changes: Changes) -> Judge | None:
    stated = {name: value for name, value in (("model", changes.model), ("rubric", changes.rubric)) if value}
    if judge:
        return judge.model_copy(update=stated)
    if changes.rubric and not changes.model:
        raise InputError("The run had no judge, so --rubric needs --model: a name under `models` in the config.")
    return Judge.model_validate(stated) if changes.rubric else None


def _description_only(agent: Agent, described: Agent) -> Agent:
    """Keep what graders are shown of an agent, and nothing that could run. `described` fills a recording's gaps."""
    described_by = {"name", "description", "parameters", "read_only"}
    tools = [Tool(**tool.model_dump(include=described_by)) for tool in agent.tools or described.tools]
    return Agent(model=agent.model, system=agent.system or described.system, tools=tools)


def _scenarios(archive: Archive, stated: Suite | None) -> tuple[list[Scenario], list[str]]:
    scenarios = list(archive.scenarios())
    if stated is None:
        return scenarios, []
    matcher, scenario_of = Matcher(stated.scenarios), {o.conversation: o.scenario for o in archive.outcomes()}
    openings = {scenario_of[each.conversation]: each.turns[0].user for each in archive.transcripts() if each.turns}
    unmatched = 0
    for index, old in enumerate(scenarios):
        if new := matcher.find(old.id, openings.get(old.id, "")):
            update = {name: getattr(new, name) for name in _FOR_GRADING}
            update |= {"goal": old.goal or new.goal, "tags": list(dict.fromkeys([*old.tags, *new.tags]))}
        else:
            unmatched += 1
            update = {"checks": [*old.checks, *(c for c in matcher.shared_checks if c not in old.checks)]}
            update["tool_errors"] = matcher.shared_tool_errors or old.tool_errors
        for check in update["checks"]:
            if isinstance(check, PythonCheck) and check not in old.checks:
                raise InputError(f"The check {check.python} is new to {old.id!r}, and can run only while it is played.")
        scenarios[index] = old.model_copy(update=update)
    notice = (
        f"No scenario of the suite matches {unmatched:,} of the run's {len(scenarios):,}; "
        "they kept their own checks, and took those that all its scenarios share."
    )
    return scenarios, [notice] if unmatched else []


class GradesAgain(Protocol):
    """A new run that grades some conversations without playing them."""

    suite: Suite
    manifest: Manifest
    notices: list[str]

    def conversations(self) -> Iterator[tuple[int, RecordedConversation]]: ...


class Regrading:
    """The suite, manifest and conversations of a run that grades again. Bad input raises InputError at once."""

    def __init__(self, archive: Archive, changes: Changes, config: Config, run_id: str) -> None:
        old = archive.manifest
        if start := old.played_from:
            raise InputError(
                f"Run {old.run_id!r} played only from turn {start.turn}, and judging it again would grade the kept "
                "turns. Play it again with --from."
            )
        if (state := archive.summary.state) != "finished":
            raise InputError(f"Run {old.run_id!r} is {state}. Finish it first: tokenfloor resume {old.run_id}")
        self.suite, self.notices = regrading_suite(archive, changes, config)
        scenarios = self.suite.scenarios
        index = {scenario.id: number for number, scenario in enumerate(scenarios)}
        slots = tuple(ConversationSlot(index[o.scenario], o.repeat, o.arm, o.conversation) for o in archive.outcomes())
        frozen = freeze(self.suite, config, run_id)
        self.manifest = frozen.model_copy(
            update={
                "source": Source(run_id=old.run_id, seats=slots, original=_original_run(archive.summary)),
                "origin": old.origin.model_copy(update={"project": frozen.origin.project}),  # the commit that played
                "models": old.models | frozen.models,
                "total_turns": sum(scenarios[slot.scenario_index].last_turn for slot in slots),
                "tool_evidence": tool_evidence.of_archive(archive),
                "failed_in": old.failed_in,
            }
        )
        tool_evidence.require_supported(archive, self.manifest, scenarios)
        fresh, accepts_cut_off = (
            changes.fresh or changes == Changes(),
            changes.suite and changes.suite.agent.accept_cut_off,
        )
        self._grades = KeptGrades(archive, self.manifest, self.suite, fresh, bool(accepts_cut_off))

    def conversations(self) -> Iterator[tuple[int, RecordedConversation]]:
        """Yield the conversations to grade, with their numbers."""
        return enumerate(recorded for _, recorded in self._grades.conversations())


class KeptGrades:
    """Reads an archive's conversations for a new run, with the grades that still hold. `fresh` keeps none."""

    def __init__(
        self, archive: Archive, new: Manifest, suite: Suite, fresh: bool, accepts_cut_off: bool = False
    ) -> None:
        self._archive, self.suite, self._fresh, self._accepts_cut_off = archive, suite, fresh, accepts_cut_off
        old = archive.manifest
        arms = [arm for arm in old.suite.arm_names if arm in suite.arm_names]
        self._same_judge = {arm: _judge_of(old, arm) == _judge_of(new, arm) for arm in arms}
        self._same_evaluators = {arm: _same_evaluators(old, new, arm) for arm in arms}
        chosen = new.evaluators.evaluators.values() if new.evaluators else ()
        judges = {arm: judge_identity(old, arm) for arm in arms if any("labels" in each.needs for each in chosen)}
        self._calibrations = {arm: last_calibration(judge) for arm, judge in judges.items() if judge}

    def conversations(self, only: Container[str] | None = None) -> Iterator[tuple[Outcome, RecordedConversation]]:
        """Yield each conversation, or `only` those named, with its outcome in the archive."""
        telemetry, before = self._telemetry(), {scenario.id: scenario for scenario in self._archive.scenarios()}
        now = {scenario.id: scenario for scenario in self.suite.scenarios}
        for outcome, turns in self._with_turns():
            if only is None or outcome.conversation in only:
                used = outcome.earlier.telemetry if outcome.earlier else telemetry[outcome.conversation]
                yield outcome, self._recorded(outcome, turns, used, before[outcome.scenario], now[outcome.scenario])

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
        system = old.earlier.system if old.earlier else old.system
        earlier = PriorGrades(system=system, telemetry=used, known_grade=known_grade, ratings=ratings)
        if not self.suite.judge:
            scores, verdict = (), imported or _as_verdict(known_grade)
        elif self._same_judge[old.arm] and unchanged(_SHOWN_TO_A_JUDGE):
            verdict = judged
        else:
            earlier = earlier.model_copy(update={"scores": scores, "verdict": judged})
            scores, verdict = (), None
        python_checks = {check.describe() for check in now.checks if isinstance(check, PythonCheck)}
        return RecordedConversation(
            turns=turns,
            ending=self._ending(old, turns, now),
            earlier=earlier,
            end_state=tuple(result for result in old.checks if result.check in python_checks),
            scores=scores,
            verdict=verdict,
            reused_from=old.reused_from,
            evaluations=self._evaluations(old) if unchanged(_SHOWN_TO_AN_EVALUATOR) else {},
        )

    def _ending(self, old: Outcome, turns: tuple[Turn, ...], scenario: Scenario) -> Ending:
        """Work out the ending again: an import or an older run may hold an answer that is cut off or empty."""
        if old.ending.by in ("error", "agent_failure"):
            return old.ending
        accepted = self._accepts_cut_off or self._archive.manifest.suite.arm(old.arm).agent.accept_cut_off
        return ending_of_recording(turns, scenario, accepted) or old.ending

    def _evaluations(self, old: Outcome) -> dict[str, Evaluation]:
        results, same = old.evaluations.results if old.evaluations else {}, self._same_evaluators[old.arm]
        return {key: r for key, r in results.items() if key in same and r.by == "model" and r.status != "unscored"}

    def _with_turns(self) -> Iterator[tuple[Outcome, tuple[Turn, ...]]]:
        """Pair outcomes with their turns. The files share one order; a conversation with no turn may be missing."""
        ended = {outcome.conversation for outcome in self._archive.outcomes()}  # all, unless the run was interrupted
        transcripts = (each for each in self._archive.transcripts() if each.conversation in ended)
        transcript = next(transcripts, None)
        for outcome in self._archive.outcomes():
            if transcript and transcript.conversation == outcome.conversation:
                yield outcome, transcript.turns
                transcript = next(transcripts, None)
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
    """The keys of the evaluators whose questions and model have not changed."""

    def inputs(manifest: Manifest) -> object:
        chosen, agent = manifest.evaluators, manifest.suite.arm(arm).agent
        described_by = agent.system, [(tool.name, tool.description, tool.parameters) for tool in agent.tools]
        return chosen and (_provider_name(manifest, chosen.model), chosen.temperature, chosen.params, described_by)

    if not old.evaluators or not new.evaluators or inputs(old) != inputs(new):
        return set()
    return {key for key, each in new.evaluators.evaluators.items() if old.evaluators.evaluators.get(key) == each}


def regrade_cost(regrading: GradesAgain) -> EvaluatorCost:
    """Estimate what grading will cost, from the real prompts.

    It assumes no caching and no retries, and that every screened turn goes on to the judge.
    """
    manifest, costs = regrading.manifest, list[Decimal | None]()
    for number, recorded in regrading.conversations():
        for model, prompt in _prompts(regrading, manifest.slot(number), recorded):
            size = sum(len(text.encode()) for text in (prompt.system, *(each.text for each in prompt.messages)))
            usage = Usage(input_tokens=size // BYTES_PER_TOKEN, output_tokens=OUTPUT_TOKENS["judge"])
            prices = manifest.models[model].prices.values()
            costs.append(None if None in prices else max(price.cost(usage) for price in prices if price))
    return EvaluatorCost(calls=len(costs), cost_usd=None if None in costs else sum(filter(None, costs), Decimal(0)))


def _prompts(
    regrading: GradesAgain, slot: ConversationSlot, recorded: RecordedConversation
) -> Iterator[tuple[str, Prompt]]:
    if recorded.ending.by == "error":
        return
    suite, scenario, turns = (
        regrading.suite.arm(slot.arm),
        regrading.suite.scenarios[slot.scenario_index],
        recorded.turns,
    )
    if judge := suite.judge:
        scored = {score.turn for score in recorded.scores}
        for number in scored_turns(suite, scenario, len(turns)):
            for each in filter(None, (judge.screening, judge)):
                if number not in scored and not turns[number - 1].broken:
                    yield each.model, turn_prompt(each, scenario, turns[:number])
        lacks_scores = not scored.issuperset(turns_in_one_pass(judge, scenario, turns))
        if lacks_scores or not (recorded.verdict or recorded.ending.by == "agent_failure"):
            yield judge.model, verdict_prompt(judge, scenario, turns, with_score=False)
    if (chosen := regrading.manifest.evaluators) and chosen.model:
        evaluated = EvaluatedConversation(
            scenario, turns, recorded.earlier.system or suite.agent.system, suite.agent.tools
        )
        for planned in planned_calls(chosen, evaluated, played=True).values():
            unanswered = (each for each in planned.questions if not each.earlier_answer(recorded.evaluations))
            yield from ((chosen.model, question.prompt) for question in unanswered)


def _original_run(summary: Summary) -> OriginalRun | None:
    if summary.judged_from:
        return summary.original
    seconds = None if summary.imported else summary.wall_seconds
    return OriginalRun(run_id=summary.run_id, cost_usd=summary.cost_usd, wall_seconds=seconds)
