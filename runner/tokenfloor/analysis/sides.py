"""One side of a comparison: a run, one of its arms, or one of its repeats."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean

from tokenfloor.analysis.data import RunData, trials_of
from tokenfloor.analysis.rates import user_left_goal
from tokenfloor.core.errors import InputError
from tokenfloor.core.results import Outcome
from tokenfloor.spec.roles import ModelRole
from tokenfloor.spec.suite import Suite
from tokenfloor.store.manifest import FrozenModel, Manifest

_MAX_NAMED = 5


@dataclass(frozen=True)
class Side:
    name: str
    run: RunData
    suite: Suite  # as its arm played it
    outcomes: tuple[Outcome, ...]
    arm: str | None = None
    repeat: int | None = None

    @property
    def scenarios(self) -> set[str]:
        return {outcome.scenario for outcome in self.outcomes}

    @property
    def unfinished(self) -> int:
        """How many of its conversations the run never finished."""
        summary = self.run.summary
        if summary.state == "finished":
            return 0
        if self.repeat is not None:
            return len(self.run.scenarios) - len(self.outcomes)
        return summary.counts_by_arm.get(self.arm, summary.conversations).unfinished

    def means(self, measure: Callable[[Outcome], float | None]) -> dict[str, float]:
        return {scenario: fmean(values) for scenario, values in trials_of(self.outcomes, measure).items()}

    def model(self, speaker: ModelRole | None) -> FrozenModel | None:
        return self.run.manifest.models.get(speaker.model) if speaker else None


def side_of(run: RunData, arm: str | None = None, repeat: int | None = None) -> Side:
    name, arms = run.manifest.run_id, list(run.manifest.suite.arms)
    if arm is None and len(arms) > 1:
        raise InputError(f"Run {name!r} has arms. Name one, as in {name}@{arms[0]}; they are {', '.join(arms)}.")
    if arm is not None and arm not in arms:
        raise InputError(f"Run {name!r} has no arm {arm!r}; it has {', '.join(arms) or 'none'}.")
    outcomes = tuple(o for o in run.outcomes if arm in (None, o.arm) and repeat in (None, o.repeat))
    if repeat is not None and not outcomes:
        last = max((outcome.repeat for outcome in run.outcomes), default=0)
        raise InputError(f"Run {name!r} has no repeat {repeat}; repeats count from 1, and its last is {last}.")
    name += (f"@{arm}" if arm else "") + (f"#{repeat}" if repeat else "")
    arm = arm or next(iter(arms), None)
    return Side(name, run, run.manifest.suite.arm(arm), outcomes, arm, repeat)


def arms_of(run: RunData) -> list[Side]:
    """Each arm as a side, in the suite's order. A run without arms is one side."""
    return [side_of(run, arm) for arm in run.arms]


def new_trials(a: Side, b: Side) -> tuple[Outcome, ...]:
    """b's conversations, without those that a holds too because one run reused them. Each is one trial, not two."""
    if not any(outcome.reused_from for side in (a, b) for outcome in side.outcomes):
        return b.outcomes

    def origin(side: Side, outcome: Outcome) -> object:
        manifest = side.run.manifest
        player = manifest.source.run_id if manifest.source else manifest.run_id
        return outcome.reused_from or player, outcome.scenario, outcome.arm, outcome.repeat

    held = {origin(a, outcome): outcome.reused_from for outcome in a.outcomes}
    return tuple(o for o in b.outcomes if origin(b, o) not in held or not (o.reused_from or held[origin(b, o)]))


def chosen_for_failing(later: Side, earlier: Side) -> bool:
    """Whether `later` played only what failed in `earlier`. Chance alone then makes it look better."""
    return later.run.manifest.failed_in == earlier.run.manifest.token


def played_against(candidate: Side, baseline: Side) -> bool:
    """Whether `candidate` is the whole of a run that was played in rounds against `baseline`."""
    against = candidate.run.manifest.against
    chosen = (baseline.run.manifest.token, baseline.arm, baseline.repeat)
    return bool(against and candidate.repeat is None and (against.token, against.arm, against.repeat) == chosen)


def agent_was_repriced(a: Side, b: Side) -> bool:
    """Whether the agent's model is the same at other prices, so that only tokens can be compared."""
    first, second = (side.model(side.suite.agent) for side in (a, b))
    return bool(first and second and first.name == second.name and _prices(first) != _prices(second))


def same_evaluators(a: Side, b: Side) -> bool:
    return evaluators_identity(a.run.manifest) == evaluators_identity(b.run.manifest)


def evaluators_identity(manifest: Manifest) -> str:
    """What two runs must share for their evaluators' scores to be compared: rubrics, weights, targets and model."""
    chosen = manifest.evaluators
    if chosen and chosen.calls_a_model and chosen.model:
        model = manifest.models[chosen.model].name
        return json.dumps([chosen.fingerprint, model, chosen.temperature, chosen.params], sort_keys=True)
    return chosen.fingerprint if chosen else ""


def caveats(a: Side, b: Side) -> Iterator[str]:
    """Says what differs between the sides besides the agent."""
    yield from _of_scenarios(a, b)
    yield from _of_roles(a, b)
    if not same_evaluators(a, b):
        yield "The evaluators differ, in members, weights, rubrics or model, so their scores are not compared."
    if reused := len(b.outcomes) - len(new_trials(a, b)):
        yield f"Reused, and so on both sides: {reused:,} of b's conversations. The tests do not count them again."
    for letter, side, other in (("a", a, b), ("b", b, a)):
        summary = side.run.summary
        if summary.rounds and summary.rounds.stopped_for and side.repeat is None and not played_against(side, other):
            yield (
                f"Run {letter} stopped early because of its results against {summary.rounds.against}, which can bias "
                "its pass rate."
            )
        if chosen_for_failing(side, other):
            yield (
                f"Run {letter} played only what failed in the other run, and some of those scenarios pass by chance "
                "when they are played again. So it is never called better. To find out whether it is, run the whole "
                "suite."
            )
        if summary.state != "finished":
            counts = summary.conversations
            yield f"Run {letter} is {summary.state}, with {counts.done:,} of {counts.total:,} conversations done."
        if off_goal := sum(map(user_left_goal, side.outcomes)):
            yield f"In {letter}, the simulated user left its goal in {off_goal:,} of the conversations compared."
    if a.run.summary.imported != b.run.summary.imported:
        yield "One run was imported and the other played, so they may not have been graded alike."
    same_run = a.run.manifest.token == b.run.manifest.token
    if same_run and not {o.conversation for o in a.outcomes}.isdisjoint(o.conversation for o in b.outcomes):
        yield "Both sides contain the same conversations, so they look more alike than two runs would."


def _of_scenarios(a: Side, b: Side) -> Iterator[str]:
    for letter, alone in (("a", a.scenarios - b.scenarios), ("b", b.scenarios - a.scenarios)):
        if alone:
            yield f"The scenarios differ. Only in {letter}, and left out: {_named(alone)}."
    # An imported scenario's length is what was seen, not what was asked for.
    ignored = {"tags", "max_turns"} if a.run.summary.imported else {"tags"}
    edited = {
        name
        for name in a.scenarios & b.scenarios
        if a.run.scenarios[name].model_dump(exclude=ignored) != b.run.scenarios[name].model_dump(exclude=ignored)
    }
    if edited:
        yield f"The scenarios differ. Their words, length or checks were edited: {_named(edited)}."


def _of_roles(a: Side, b: Side) -> Iterator[str]:
    first, second = a.suite, b.suite
    if first.judge and second.judge and first.judge.rubric != second.judge.rubric:
        yield "The rubric differs, so scores and verdicts were not measured alike."
    if _settings(a, first.judge) != _settings(b, second.judge):
        yield "The judge differs, so scores and verdicts were not measured alike."
    if _settings(a, first.user) != _settings(b, second.user):
        yield "The simulated user differs, so the agent did not face the same conversations."
    for role in ("agent", "user", "judge"):
        one, other = a.model(getattr(first, role)), b.model(getattr(second, role))
        if one and other and _prices(one) != _prices(other):
            yield f"The prices differ for the {role}'s model."


def _settings(side: Side, speaker: ModelRole | None) -> object:
    """A role's settings for comparison, with the provider's name for its model rather than the config's."""
    model = side.model(speaker)
    # A cap changes no reply that is whole, so it matters only where cut-off ones are used.
    ignored = {"model", "rubric"} | (set() if getattr(speaker, "accept_cut_off", False) else {"max_tokens"})
    return speaker and (model and model.name, speaker.model_dump(exclude=ignored))


def _prices(model: FrozenModel) -> set[object]:
    return set(model.prices.values())


def _named(names: set[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(sorted(names)[:_MAX_NAMED]) + more
