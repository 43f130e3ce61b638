"""Runs with chosen results."""

from datetime import UTC, datetime
from decimal import Decimal

from tokenfloor.analysis import RunData, Spend
from tokenfloor.core.price import Price
from tokenfloor.core.results import CheckResult, Outcome, TurnScore, Violation
from tokenfloor.core.summary import Attempts, Calls, Conversations, Scores, Summary
from tokenfloor.core.transcript import Ending
from tokenfloor.spec.suite import Scenario, Suite
from tokenfloor.store.manifest import FrozenModel, Manifest

NOW = datetime(2026, 3, 3, tzinfo=UTC)
STATUSES = {"P": "passed", "F": "failed", "E": "errored", "U": "ungraded"}


def played(scenario, status="P", repeat=1, scores=(), broken=None, tokens=None, cost=None, seconds=(), **fields):
    checks = (
        [] if broken is None else [CheckResult(check="c", breaches=[Violation(turn=t, message="") for t in broken])]
    )
    outcome = Outcome(
        conversation=f"{scenario}@{fields.get('arm')}#{repeat}",
        scenario=str(scenario),
        repeat=repeat,
        status=STATUSES[status],
        ending=Ending(by="script", reason=""),
        scores=[TurnScore(turn=turn, score=score) for turn, score in enumerate(scores, 1)],
        checks=checks,
        **fields,
    )
    cost = None if cost is None else Decimal(str(cost))
    return outcome, Spend(max(1, len(scores), len(seconds)), tokens, cost, tokens, cost, tuple(seconds))


def graded(*scenarios, **fields):
    """A word for each scenario, and in it a letter for each repeat: `graded("PPF", "FEF")`."""
    return [
        played(number, status, repeat, **fields)
        for number, word in enumerate(scenarios)
        for repeat, status in enumerate(word, 1)
    ]


def run_of(conversations, name="run", state="finished", price=1, goal="", wall=0, floor=0, **suite):
    outcomes = tuple(outcome for outcome, _ in conversations)
    scenarios = {o.scenario: Scenario(id=o.scenario, turns=1, goal=goal) for o in outcomes}
    manifest = Manifest(
        run_id=name,
        token=name,
        created_at=NOW,
        suite=Suite(name="suite", agent={"model": "m"}, scenarios=[], **suite),
        scenario_count=len(scenarios),
        total_turns=len(outcomes),
        models={"m": FrozenModel(name="model", prices={"key": Price(input=price, output=price)})},
        opening=1,
    )
    summary = Summary(
        run_id=name,
        suite="suite",
        state=state,
        created_at=NOW,
        conversations=Conversations(total=len(outcomes)),
        progress=1,
        usage=Calls(),
        cost_usd=None,
        wall_seconds=wall,
        floor_seconds=floor,
        roles={},
        attempts=Attempts(),
        scores=Scores(),
    )
    spend = {outcome.conversation: spent for outcome, spent in conversations}
    return RunData(manifest, summary, scenarios, outcomes, spend, lambda: iter(()), lambda: iter(()))
