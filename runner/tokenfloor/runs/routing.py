"""Checks that an own agent's calls reach the gateway. If they do not, it may be spending production's allowance."""

from collections import Counter

from tokenfloor.spec.suite import Suite

MAX_UNPROVEN = 4  # conversations at once
MAX_SILENT_TURNS = 10  # enough for each of those to open with two canned replies

_ADVICE = (
    "Give its client the turn's base_url and api_key. If its calls cannot be routed, estimate them in agent.budget. "
    "If it calls no model, add `budget: {calls: 0}` to the suite's `agent`."
)


def routed(arm: str | None) -> str:
    """The total that counts turns with a call."""
    return f"routed:{arm or ''}"


def answered(arm: str | None) -> str:
    """The total that counts turns whose answer could be read."""
    return f"answered:{arm or ''}"


def called_model(arm: str | None, own: bool) -> str:
    """The total that counts turns which called the arm's own model, or those which called only others."""
    return f"{'own_model' if own else 'other_models'}:{arm or ''}"


def silent(arm: str | None) -> str:
    """The total that counts turns that were answered with no call."""
    return f"silent:{arm or ''}"


def unproven(suite: Suite, totals: Counter[str]) -> list[str | None]:
    """The arms that should be calling the gateway, and have not yet."""
    agents = {arm: suite.arm(arm).agent for arm in suite.arm_names}
    return [arm for arm, agent in agents.items() if agent.is_own and not agent.budget and not _proven(totals, arm)]


def bypassed(totals: Counter[str], arm: str | None) -> str | None:
    """Why the run must stop, if this arm has answered too many turns with no call through the gateway."""
    return _explain(totals, arm) if not _proven(totals, arm) and totals[silent(arm)] >= MAX_SILENT_TURNS else None


def unmetered(suite: Suite, totals: Counter[str]) -> str:
    """Why a finished run must not count: an arm's calls never reached the gateway. Empty when all did."""
    return " ".join(_explain(totals, arm) for arm in unproven(suite, totals) if totals[silent(arm)])


def unused_models(suite: Suite, totals: Counter[str]) -> list[str]:
    """Notices for agents that ignored their arm's model, or `--model`. Two models would only seem to do alike."""
    models = {arm: suite.arm(arm).agent.model for arm in suite.arm_names}
    matters = len(set(models.values())) > 1 or bool(suite.chosen and suite.chosen.model)
    return [
        f"The agent{f' of arm {arm!r}' if arm else ''} called other models, but never the suite's model, {model!r}. "
        "Make it use the turn's `model`."
        for arm, model in models.items()
        if matters and totals[called_model(arm, False)] and not totals[called_model(arm, True)]
    ]


def _proven(totals: Counter[str], arm: str | None) -> bool:
    return bool(totals[routed(arm)] or (arm is None and totals["agent:calls"]))


def _explain(totals: Counter[str], arm: str | None) -> str:
    whose = f" of arm {arm!r}" if arm else ""
    turns = "1 turn" if totals[silent(arm)] == 1 else f"{totals[silent(arm)]} turns"
    return f"The agent{whose} answered {turns}, but none of its calls reached the gateway. {_ADVICE}"
