"""The gate in each of its forms, and the exit status that follows."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tests.support.books import opening
from tests.support.in_process import play
from tests.support.project import config_for, scripted, suite_of
from tokenfloor.core.errors import InputError
from tokenfloor.core.results import Outcome
from tokenfloor.core.summary import Summary
from tokenfloor.grading.gate import judge_run
from tokenfloor.spec.suite import Gate

STATUSES = {"p": "passed", "f": "failed", "e": "errored"}


def gated(gate, results, **fields):
    """A letter for each conversation. A capital has the tag `vital`."""
    outcomes = [
        Outcome(
            conversation=f"case-{number}",
            scenario=f"case-{number}",
            repeat=1,
            tags=("vital",) * letter.isupper(),
            status=STATUSES[letter.lower()],
            ending={"by": "script", "reason": ""},
        )
        for number, letter in enumerate(results)
    ]
    counts = {status: results.lower().count(letter) for letter, status in STATUSES.items()}
    usual = {"run_id": "r", "suite": "s", "state": "finished", "created_at": datetime.now(UTC), "progress": 1}
    usual |= {"cost_usd": Decimal("0.3"), "wall_seconds": 90, "floor_seconds": 0}
    usual |= {name: {} for name in ("usage", "roles", "attempts", "scores")}
    summary = Summary(conversations={"total": len(results), **counts}, **usual | fields)
    result = judge_run(gate and Gate(**gate), summary, [o for o in outcomes if o.status != "passed"])
    return summary.model_copy(update={"gate": result})


@pytest.mark.parametrize(
    ("gate", "results", "status", "reason"),
    [
        (None, "pp", 0, None),
        (None, "pf", 1, "1 of 2 conversations failed"),
        (None, "pfe", 3, None),
        ({"pass_rate": 0.9}, "p" * 9 + "f", 0, None),
        ({"pass_rate": 0.9}, "p" * 8 + "f", 1, "8 of 9 passed, which is under 90%"),
        ({"pass_rate": 0}, "ff", 0, None),
        ({"pass_rate": 1, "max_errored": 0.25}, "pppe", 0, None),
        ({"pass_rate": 1, "max_errored": 0.25}, "ppe", 3, None),
        ({"max_errored": 1}, "ee", 3, None),
        ({"must_pass": ["vital"]}, "Pf", 0, None),
        ({"must_pass": ["vital"], "pass_rate": 0.5}, "pF", 1, "must pass, and failed: case-1"),
        ({"must_pass": ["case-0"]}, "fp", 1, "must pass, and failed: case-0"),
        ({"must_pass": ["vital"], "max_errored": 1}, "pE", 3, None),
        ({"must_pass": ["vital"], "max_errored": 1}, "EF", 1, "must pass, and failed: case-1"),
        ({"max_cost_usd": 0.3}, "p", 0, None),
        ({"max_cost_usd": 0.2}, "p", 1, "it cost $0.3000, and the most allowed is $0.2"),
        ({"max_cost_usd": 1}, "pf", 1, "1 of 2 conversations failed"),
        ({"max_minutes": 1.5}, "p", 0, None),
        ({"max_minutes": 1}, "p", 1, "it took 1.50 minutes, and the most allowed is 1"),
    ],
)
def test_exit_status(gate, results, status, reason):
    summary = gated(gate, results)
    assert summary.exit_status == status
    assert (summary.gate.reasons if summary.gate else ()) == ((reason,) if reason else ())


def test_what_is_unknown_never_passes():
    assert gated(None, "p", state="interrupted").exit_status == 3
    assert gated({"max_cost_usd": 1}, "p", cost_usd=None).exit_status == 1


async def test_a_played_run_is_gated_by_its_suite(sandbox, redis_url):
    provider = sandbox(respond=lambda body: "forbidden" if opening(body).startswith("refund") else None)
    scenarios = [scripted("hello"), scripted("refund", tags=["vital"])]
    suite = suite_of(scenarios, repeats=2, gate={"pass_rate": 0.5, "must_pass": ["vital"]})
    summary = (await play(redis_url, config_for(provider), suite)).summary
    assert summary.gate.reasons == ("must pass, and failed: refund#1, refund#2",)


async def test_a_cost_gate_with_no_price_is_refused_before_any_call(sandbox, redis_url):
    config = config_for(provider := sandbox())
    del config["models"]["agent"]["price"]
    with pytest.raises(InputError, match="needs a price for model 'agent'"):
        await play(redis_url, config, suite_of(gate={"max_cost_usd": 1}))
    assert provider.books.calls == []


def test_a_good_arm_does_not_carry_a_bad_one():
    arms = {"a": {"total": 4, "passed": 4}, "b": {"total": 4, "passed": 1, "failed": 3}}
    assert gated({"pass_rate": 0.6}, "pppppfff", arms=arms).gate.reasons == (
        "in arm 'b', 1 of 4 passed, which is under 60%",
    )
    arms["b"] = {"total": 4, "errored": 4}
    assert gated({"pass_rate": 0.6, "max_errored": 1}, "ppppeeee", arms=arms).exit_status == 3


def test_the_gate_uses_the_pass_rate_that_is_shown():
    summary = gated({"pass_rate": 0.75, "max_errored": 1}, "ppppfe", headline=[{"pass_rate": 2 / 3}])
    assert summary.gate.reasons == ("the pass rate is 66.7%, which is under 75%",)
