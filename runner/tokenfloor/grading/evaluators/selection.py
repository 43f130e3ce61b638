"""Which evaluators a run uses, at what weights, and which it leaves out."""

import hashlib
import json
from collections.abc import Container, Iterable, Mapping
from typing import get_args

from pydantic import Field

from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json, Record
from tokenfloor.grading.evaluators.catalogue import Evaluator, catalogue, defined, presets
from tokenfloor.spec.evaluators import BudgetTier, Evaluators, Targets, Tier
from tokenfloor.spec.problems import suggestion
from tokenfloor.spec.roles import Judge
from tokenfloor.spec.suite import Suite

BUDGET_TIERS: tuple[str, ...] = get_args(BudgetTier)  # cheapest first


class Dropped(Record):
    """An evaluator that was chosen but is not run, with the reason."""

    key: str
    tier: Tier
    reason: str


class Selection(Record):
    """A run's evaluators and their settings. It holds their rubrics, so editing those files does not change a run."""

    preset: str | None = None
    budget_tier: str = "all"
    weights: dict[str, float]  # of those kept; they add up to 1
    evaluators: dict[str, Evaluator]  # those kept and their parts, each once, and every part before its whole
    dropped: tuple[Dropped, ...] = ()
    fingerprint: str  # of the weights, rubrics and targets
    targets: Targets = Targets()
    pass_score: float | None = None
    model: str | None = None  # its name in the config
    max_tokens: int | None = None
    temperature: float | None = None
    params: Json = Field(default={})

    @property
    def calls_a_model(self) -> bool:
        return any(evaluator.calls_a_model for evaluator in self.evaluators.values())

    def most_calls(self, turns: int, known: Container[str] = ()) -> int:
        """Count the model calls for one conversation, if all that are not `known` apply and none is asked again."""
        asking = (each for key, each in self.evaluators.items() if each.calls_a_model and key not in known)
        return sum(turns if each.per == "turn" else 1 for each in asking)


def choose_for(suite: Suite, preset: str | None = None, budget_tier: str | None = None) -> Selection | None:
    """Choose a suite's evaluators. None when neither it nor a flag asks for any. All arms use the suite's own judge."""
    if suite.evaluators is None and preset is None and budget_tier in (None, "all"):
        return None
    selection = choose(suite.evaluators, preset, budget_tier, suite.judge)
    if selection.calls_a_model and selection.model is None:
        raise InputError(
            "these evaluators need a model: set `evaluators.model`, give the suite a `judge`, or use --budget-tier "
            "trivial"
        )
    return selection


def with_flags(suite: Suite, preset: str | None, budget_tier: str | None) -> Suite:
    """Return the suite as if it had stated these flags itself. Raises InputError if no evaluators can be chosen."""
    if (selection := choose_for(suite, preset, budget_tier)) is None:
        return suite
    spec = suite.evaluators or Evaluators()
    wanted = {*selection.weights, *(dropped.key for dropped in selection.dropped)}
    weights = {key: weight for key, weight in spec.weights.items() if key in wanted}
    stated = {"preset": selection.preset, "budget_tier": selection.budget_tier, "weights": weights}
    return suite.model_copy(update={"evaluators": spec.model_copy(update=stated)})


def choose(
    spec: Evaluators | None, preset: str | None = None, budget_tier: str | None = None, judge: Judge | None = None
) -> Selection:
    """Choose evaluators. `preset` and `budget_tier` are the command's flags, and take the place of the suite's."""
    spec = spec or Evaluators()
    preset = spec.preset if preset is None else preset
    budget = spec.budget_tier if budget_tier is None else budget_tier
    if budget not in BUDGET_TIERS:
        raise InputError(f"--budget-tier must be one of {', '.join(BUDGET_TIERS)}, and not {budget!r}")
    known = {**catalogue(), **{own.key: defined(own) for own in spec.own}}
    wanted = _wanted(spec, preset, known)
    why = {key: _why_dropped(known[key], weight, budget) for key, weight in wanted.items()}
    kept = {key: weight for key, weight in wanted.items() if not why[key]}
    if not kept:
        raise InputError("no evaluator is left:\n" + "\n".join(f"  {key}: {reason}" for key, reason in why.items()))
    if spec.pass_score is not None and all(known[key].per == "run" for key in kept):
        raise InputError(
            "`evaluators.pass_score` is for a conversation, and these evaluators score only a whole run; "
            "remove it, or `include` one that scores a conversation"
        )
    weights = {key: weight / sum(kept.values()) for key, weight in kept.items()}
    evaluators = _with_parts(kept, known)
    asking: Json = {"model": spec.model}
    if judge and spec.model in (None, judge.model):
        asking = judge.model_dump(include={"model", "max_tokens", "temperature", "params"})
    return Selection(
        preset=preset,
        budget_tier=budget,
        weights=weights,
        evaluators=evaluators,
        dropped=tuple(Dropped(key=key, tier=known[key].tier, reason=reason) for key, reason in why.items() if reason),
        fingerprint=_fingerprint(weights, evaluators, spec.targets),
        targets=spec.targets,
        pass_score=spec.pass_score,
        **asking | ({"max_tokens": spec.max_tokens} if spec.max_tokens else {}),
    )


def _wanted(spec: Evaluators, preset: str | None, known: Mapping[str, Evaluator]) -> dict[str, float]:
    sets, own = presets(), [own.key for own in spec.own]
    wanted = dict.fromkeys([*spec.include, *own], 1.0) | sets.get(preset or "", {})
    faults = [
        f"there is no preset {name!r}{suggestion(name, sets)}"
        for name in dict.fromkeys((preset, spec.preset))
        if name is not None and name not in sets
    ]
    faults += [
        f"your evaluator {key!r} has the same key as a built-in evaluator; give it another key"
        for key in own
        if key in catalogue()
    ]
    for key in dict.fromkeys([*spec.include, *spec.weights]):
        if key not in known:
            faults.append(f"there is no evaluator {key!r}{suggestion(key, known)}")
        elif key not in wanted and key not in sets.get(spec.preset or "", ()):
            faults.append(f"`evaluators.weights` names {key}, which is not chosen; add it to `include`")
    if not wanted and not faults:
        faults.append("no evaluator is chosen; give --preset, or `preset`, `include` or `own` under `evaluators`")
    if faults:
        raise InputError("\n".join(faults))
    return {key: spec.weights.get(key, weight) for key, weight in wanted.items()}


def _why_dropped(evaluator: Evaluator, weight: float, budget: str) -> str:
    if BUDGET_TIERS.index(evaluator.tier) > BUDGET_TIERS.index(budget):
        return f"tier {evaluator.tier} is above the budget tier, {budget}"
    return "" if weight else "its weight is 0"


def _with_parts(keys: Iterable[str], known: Mapping[str, Evaluator]) -> dict[str, Evaluator]:
    found: dict[str, Evaluator] = {}
    for key in keys:
        found |= _with_parts(known[key].parts, known) | {key: known[key]}
    return found


def _fingerprint(weights: Mapping[str, float], evaluators: Mapping[str, Evaluator], targets: Targets) -> str:
    """Hash what decides a score, which leaves out tiers, descriptions and examples."""
    measures = {
        key: [each.parts, each.definition and each.definition.model_dump(exclude={"about", "tier", "examples"})]
        for key, each in evaluators.items()
    }
    shares = {key: round(weight, 9) for key, weight in weights.items()}
    held_to = {name: float(target) for name, target in targets}
    return hashlib.sha256(json.dumps([shares, measures, held_to], sort_keys=True).encode()).hexdigest()[:16]
