import io
from decimal import Decimal
from pathlib import Path

import pytest

from tokenfloor.analysis import Estimate
from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.summary import Summary
from tokenfloor.reports.progress import progress_line, progress_view
from tokenfloor.reports.summary import summary_view
from tokenfloor.reports.tables import ledger_table, runs_table
from tokenfloor.reports.terminal import render_lines
from tokenfloor.reports.wording import bottleneck_in_words, dollars, duration, figure_with_interval, share

TRICK = "[/bold][link=x]:smile:\x1b]0;title\x07\x9b2J\u202e\r\nGate Passed"
ALLOWANCE = {
    **{"keys": ["eval"], "models": ["mid"], "meter": "tokens", "limit": 400_000, "period_seconds": 60},
    **{"burst_seconds": 60, "source": "config", "charged": 600_000, "floor_seconds": 90, "saturation": 0.97},
}
FINISHED = {
    **{"run_id": "nightly", "suite": "orbit", "state": "finished", "created_at": "2026-03-03T09:00:00Z"},
    **{"conversations": {"total": 4, "passed": 4}, "progress": 1, "usage": {"calls": 8}, "cost_usd": 1.5},
    **{"wall_seconds": 92, "floor_seconds": 90, "binding": "allowance", "allowances": [ALLOWANCE]},
    **{"roles": {"agent": {"calls": 8, "cost_usd": 1.5}}, "attempts": {}, "scores": {}, "gate": {"passed": True}},
}
FOLDER = Path("/runs", "long-" * 30)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def summary(**changes):
    return Summary.model_validate(FINISHED | changes)


def shown(stream=None, **changes):
    view = summary_view(summary(**changes), FOLDER, "tokenfloor resume nightly")
    return "\n".join(render_lines(view, stream or io.StringIO()))


def problem(name, reason, status="failed"):
    return {"conversation": name, "status": status, "reasons": [reason]}


@pytest.mark.parametrize(
    ("cost", "text"),
    [("0", "$0.00"), ("0.0000123", "$0.000012"), ("0.0118", "$0.012"), ("0.5", "$0.50"), ("1234.567", "$1,234.57")],
)
def test_small_costs_stay_visible(cost, text):
    assert dollars(Decimal(cost)) == text


def test_rounding_hides_nothing():
    assert [share(part / 20_000) for part in (0, 1, 19_999, 20_000)] == ["0%", "0.1%", "99.9%", "100%"]
    assert list(map(duration, (59.99, 119.7, 3600))) == ["1 min 00 s", "2 min 00 s", "1 h 00 min"]


def test_an_unknown_cost_is_never_zero():
    text = shown(cost_usd=None, roles={"agent": {"calls": 8, "cost_usd": None}})
    assert "unknown" in text and "$" not in text


def test_what_bound_the_run_and_the_head_start_are_said_in_words():
    assert "400,000 tokens a minute on key eval set the pace" in shown()
    assert "burst at the start" not in shown()
    assert "burst at the start" in shown(wall_seconds=35)


def test_an_incomplete_run_shows_what_is_missing_and_how_to_go_on():
    text = shown(
        state="stopped",
        reason="quota is spent",
        gate=None,
        conversations={"total": 9, "passed": 3, "failed": 1, "errored": 2},
        scores={"scored": 5, "unscored": 4, "mean": 4},
        attempts={"unconfirmed": 2},
        checks_not_exercised=1,
    )
    assert "3 passed, 1 failed, 2 errored, 3 unfinished.\n" in text and "left 4 of 9 turns unscored" in text
    for part in ("Incomplete: quota is spent", "2 unconfirmed", "1 check not exercised", "tokenfloor resume nightly"):
        assert part in text


def test_two_thousand_problems_are_grouped_and_all_counted():
    problems = [problem(f"same-{n}", "no reference") for n in range(1000)]
    problems += [problem(f"own-{n}", f"price {n}") for n in range(1000)] + [problem("late", "timed out", "errored")]
    text = shown(problems=problems)
    assert len(text.splitlines()) < 70 and text.count("no reference") == 1
    assert all(part in text for part in ("and 988 more", "and 969 more", "late", "timed out"))


def test_a_traceback_keeps_its_lines_and_its_end_and_is_shown_once():
    frames = "".join(f'  File "clerk.py", line {number}, in step\n    step()\n' for number in range(50))
    crash = f"turn 1: the agent raised KeyError\nTraceback:\n{frames}KeyError: 'order'\n"
    text = shown(problems=[problem("a", crash), problem("b", crash) | {"reasons": [crash, "no reference"]}])
    assert text.count("line 49") == 1 and "    | (as above)\n    no reference" in text
    assert "    turn 1: the agent raised KeyError\n    | (94 earlier lines)\n" in text
    assert """    |   File "clerk.py", line 49, in step\n    |     step()\n    | KeyError: 'order'\n""" in text


def test_a_narrow_terminal_wraps_all_but_what_is_to_be_copied(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TERM", "dumb")
    lines = shown(Terminal(), problems=[problem("a", "word " * 40)]).splitlines()
    assert [line for line in lines if len(line) > 80] == [f"Archive   {FOLDER}"]


def test_progress_shows_the_pace_and_why_it_waits():
    live = summary(state="running", progress=0.5, seconds_left=20, reason="paused for 9 s more: 429", gate=None)
    for text in (progress_line(live), "\n".join(render_lines(progress_view(live), io.StringIO()))):
        assert all(part in text for part in ("$1.50", "97%", "floor of 1 min 30 s", "20 s left", "paused for 9 s"))


def test_other_peoples_text_stays_text():
    tricky = {"suite": TRICK, "reason": TRICK, "notices": [TRICK], "problems": [problem(TRICK, TRICK)], "gate": None}
    tricky["allowances"] = [ALLOWANCE | {"keys": [TRICK]}]
    row = {"attempt": "a", "at": FINISHED["created_at"], "turn": 1, "role": "agent", "key": "k", "status": "error"}
    for lines in (
        shown(**tricky).split("\n"),
        render_lines(progress_view(summary(**tricky)), io.StringIO()),
        list(ledger_table([LedgerRow(**row, conversation=TRICK, model=TRICK, detail=TRICK)])),
        list(runs_table([summary(run_id=TRICK)])),
    ):
        assert all(line.isprintable() and not line.strip().startswith("Gate Passed") for line in lines)
        assert r"[/bold][link=x]:smile:\x1b]0;title\x07" in "".join(lines)


def test_each_arm_has_its_counts():
    text = shown(arms={"full": {"total": 2, "passed": 2}, "short": {"total": 2, "failed": 1, "errored": 1}})
    assert "Arm full: 2 passed, 0 failed, 0 errored" in text and "Arm short: 0 passed, 1 failed, 1 errored" in text


def test_a_figure_that_rounds_to_zero_has_no_minus_sign():
    assert figure_with_interval(Estimate(value=-0.001, low=-0.3, high=-0.0, scenarios=9)) == "0.00 (-0.30 to 0.00)"


def test_a_run_that_only_grades_is_given_no_advice_about_turns():
    said = bottleneck_in_words(summary(binding="latency", judged_from="first"))
    assert "faster judge" in said and "turn" not in said and "conversations" not in said
