"""Narrows a suite to the scenarios, arms and model that a command asks for."""

from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase

from tokenfloor.core.errors import InputError
from tokenfloor.spec.problems import suggestion
from tokenfloor.spec.roles import Agent
from tokenfloor.spec.suite import MAX_CONVERSATIONS, MAX_REPEATS, Chosen, Suite


def select(
    suite: Suite,
    tags: Sequence[str],
    only: Sequence[str],
    repeats: int | None,
    arms: Sequence[str] = (),
    model: str | None = None,
) -> Suite:
    """Keep the scenarios that have any of `tags` and match `only`, in the arms that match `arms`.

    An empty list rules nothing out. `model` takes the place of the agent's.
    """
    known_tags = {tag for scenario in suite.scenarios for tag in scenario.tags}
    faults = [f"no scenario has the tag {t!r}{suggestion(t, known_tags)}" for t in tags if t not in known_tags]
    ids = _matching(only, {scenario.id for scenario in suite.scenarios}, "scenario", "id", faults)
    scenarios = [s for s in suite.scenarios if s.id in ids and (not tags or not set(tags).isdisjoint(s.tags))]
    if not scenarios and not faults:
        faults.append("no scenario matches both --tag and --only")
    if arms and not suite.arms:
        raise InputError("--arm needs a suite with `arms`, and this one has none")
    arm_names = _matching(arms, suite.arms.keys(), "arm", "name", faults)
    repeats = suite.repeats if repeats is None else repeats
    if not 1 <= repeats <= MAX_REPEATS:
        faults.append(f"--repeats must be from 1 to {MAX_REPEATS:,}")
    elif (total := len(scenarios) * repeats * max(1, len(arm_names))) > MAX_CONVERSATIONS:
        faults.append(f"{total:,} conversations are more than the limit of {MAX_CONVERSATIONS:,}")
    if faults:
        raise InputError("\n".join(faults))
    whole = suite.chosen or Chosen(of_scenarios=len(suite.scenarios), of_arms=len(suite.arms), of_repeats=suite.repeats)
    kept_arms = {name: arm for name, arm in suite.arms.items() if name in arm_names}
    suite = suite.model_copy(update={"scenarios": scenarios, "repeats": repeats, "arms": kept_arms, "chosen": whole})
    return suite if model is None else _with_model(suite, whole, model)


def _matching(patterns: Sequence[str], names: Collection[str], thing: str, key: str, faults: list[str]) -> set[str]:
    """Return the names that the patterns match, or all if there are none. One that matches nothing is a fault."""
    found = set() if patterns else set(names)
    for pattern in _split(patterns, names):
        matched = [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
        found.update(matched)
        if not matched and any(sign in pattern for sign in "*?["):
            faults.append(f"no {thing}'s {key} matches the pattern {pattern!r}")
        elif not matched:
            faults.append(f"no {thing} has the {key} {pattern!r}{suggestion(pattern, names)}")
    return found


def _split(patterns: Sequence[str], names: Collection[str]) -> Iterator[str]:
    """Split lists at their commas. A name that has a comma in it stays whole."""
    for pattern in patterns:
        parts = [part.strip() for part in pattern.split(",") if part.strip()]
        yield from [pattern] if pattern in names or not parts else parts


def _with_model(suite: Suite, whole: Chosen, model: str) -> Suite:
    """Give the agent of every arm this model."""
    agents = [arm.agent for arm in suite.played()]
    if any(agent.url for agent in agents):
        raise InputError("--model cannot go with an agent at a `url`: a service chooses its own model")
    if len({agent.model for agent in agents}) > 1:
        raise InputError("--model would give one model to arms that compare models; choose one of them with --arm")
    if agents[0].model == model:
        return suite

    def changed(agent: Agent | None) -> Agent | None:
        return agent and agent.model_copy(update={"model": model})

    arms = {name: arm.model_copy(update={"agent": changed(arm.agent)}) for name, arm in suite.arms.items()}
    chosen = whole.model_copy(update={"model": model})
    return suite.model_copy(update={"agent": changed(suite.agent), "arms": arms, "chosen": chosen})
