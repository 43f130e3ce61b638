"""The suite by which an archived run is graded again: its own, with what was asked to change."""

from dataclasses import dataclass

from tokenfloor.archive import Archive
from tokenfloor.core.errors import InputError
from tokenfloor.grading.evaluators import with_flags
from tokenfloor.importing.matching import Matcher
from tokenfloor.runs.submit import require_model
from tokenfloor.spec.checks import PythonCheck
from tokenfloor.spec.config import Config
from tokenfloor.spec.evaluators import Evaluators
from tokenfloor.spec.roles import Arm
from tokenfloor.spec.suite import Agent, Judge, Scenario, Suite
from tokenfloor.spec.tools import Tool

_FOR_GRADING = ("checks", "criteria", "reference", "context", "tool_path", "tool_errors")


@dataclass(frozen=True)
class Changes:
    suite: Suite | None = None  # for its judge, evaluators and gate, and what its scenarios are graded by
    model: str | None = None
    rubric: str | None = None
    preset: str | None = None
    budget_tier: str | None = None
    fresh: bool = False  # ask again even where nothing has changed


def regrading_suite(archive: Archive, changes: Changes, config: Config) -> tuple[Suite, list[str]]:
    """With what the user should be told of it."""
    old, new = archive.manifest.suite, changes.suite or archive.manifest.suite
    scenarios, notices = _scenarios(archive, changes.suite)
    arms = {
        name: Arm(
            agent=_idle(old.arm(name).agent, new.agent),
            user=arm.user,
            judge=_judge(new.arm(name if name in new.arms else None).judge, changes),
        )
        for name, arm in old.arms.items()
    }
    # What the agent's run cost and took is not measured again.
    gate = new.gate and new.gate.model_copy(update={"max_cost_usd": None, "max_minutes": None})
    grading = {"judge": _judge(new.judge, changes), "evaluators": new.evaluators, "gate": gate, "folder": new.folder}
    played = {"agent": _idle(old.agent, new.agent), "arms": arms, "scenarios": scenarios, "cassettes": None}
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


def _idle(agent: Agent, described: Agent) -> Agent:
    """What graders are told of it, and nothing that could be run. A recording may lack what a suite describes."""
    told = {"name", "description", "parameters", "read_only"}
    tools = [Tool(**tool.model_dump(include=told)) for tool in agent.tools or described.tools]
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
