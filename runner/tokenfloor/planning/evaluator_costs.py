"""Lists the evaluators, with what each would add to the cost of a suite."""

from tokenfloor.core.errors import InputError
from tokenfloor.grading.evaluators import Selection, choose, listed, presets
from tokenfloor.grading.evaluators.catalogue import defined
from tokenfloor.grading.evaluators.listing import Entry, EvaluatorCost, Listing
from tokenfloor.grading.evaluators.selection import BUDGET_TIERS
from tokenfloor.planning.planner import last_calibration
from tokenfloor.planning.pricing import price
from tokenfloor.planning.suite.workload import suite_workload
from tokenfloor.spec.config import Config, require_model
from tokenfloor.spec.evaluators import Evaluators
from tokenfloor.spec.roles import Arm
from tokenfloor.spec.suite import Suite


class Pricer:
    """Prices evaluators by planning the suite with them as its only graders."""

    def __init__(self, suite: Suite, config: Config, model: str | None) -> None:
        self.suite, self._config = suite, config
        spec = suite.evaluators or Evaluators()
        self.model = model or spec.model or (suite.judge.model if suite.judge else None)
        if self.model is None:
            raise InputError("The suite has no judge and no `evaluators.model`. Say whose prices to use with --model.")
        require_model(config, self.model)
        self._past, _ = last_calibration(suite, config)

    def price(self, keys: list[str]) -> EvaluatorCost:
        stated = self.suite.evaluators or Evaluators()
        own = [each for each in stated.own if each.key in keys]
        spec = Evaluators(include=[key for key in keys if key not in {e.key for e in own}], own=own, model=self.model)
        if not choose(spec).calls_a_model:
            return EvaluatorCost()
        arms = {name: Arm(agent=arm.agent, user=arm.user) for name, arm in self.suite.arms.items()}
        alone = self.suite.model_copy(update={"judge": None, "arms": arms, "evaluators": spec})
        spend = price(suite_workload(alone, self._config, self._past)).roles.get("judge")
        return EvaluatorCost(calls=spend.calls, cost_usd=spend.cost_usd) if spend else EvaluatorCost()


def listing(pricer: Pricer | None, preset: str | None, budget_tier: str | None) -> Listing:
    """Lists every evaluator, or only those that a preset or a budget tier keeps."""
    spec = pricer.suite.evaluators if pricer else None
    every = [*listed(), *map(defined, spec.own if spec else ())]
    chosen: Selection | None = choose(spec, preset, budget_tier) if spec or preset else None
    if chosen and (preset or budget_tier):
        every = [chosen.evaluators[key] for key in chosen.weights]
    elif budget_tier:
        kept = choose(Evaluators(include=[each.key for each in every]), None, budget_tier).weights
        every = [each for each in every if each.key in kept]
    entries = [
        Entry(
            **each.model_dump(exclude={"definition"}),
            weight=chosen.weights.get(each.key) if chosen else None,
            price=pricer.price([each.key]) if pricer else None,
        )
        for each in sorted(every, key=lambda each: (BUDGET_TIERS.index(each.tier), each.key))
    ]
    return Listing(
        evaluators=tuple(entries),
        presets=presets(),
        dropped=chosen.dropped if chosen else (),
        model=pricer.model if pricer else None,
        chosen=pricer.price([*chosen.weights]) if pricer and chosen else None,
    )
