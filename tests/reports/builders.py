"""Runs with chosen words and grades."""

from collections import Counter
from dataclasses import replace

from tests.analysis.builders import played, run_of
from tokenfloor.core.results import CheckResult, Transcript, TurnScore, Verdict, Violation
from tokenfloor.core.summary import Conversations, Problem
from tokenfloor.core.transcript import Message, ToolCall, Turn
from tokenfloor.grading.checks import run_checks
from tokenfloor.grading.gate import judge_run
from tokenfloor.grading.headline import with_headline
from tokenfloor.providers.tool_calls import read_tool_calls
from tokenfloor.reports.contents import build_report
from tokenfloor.spec.checks import ArgumentCheck

MARKUP = "</script><img src=x> ]]> & @team #1 [a](b) ![c](d) www.example.com `` | \\| $x$ \x00\x1b[2J\uffff\n# Tromsø"
JUDGE = {"model": "m", "rubric": "5: right.\n1: wrong."}


def conversation_of(name, status="P", scores=(5, 4), words="Fine.", broken=(), kept_to_goal=True, **fields):
    outcome, spend = played(name, status, scores=scores, seconds=[0.5] * len(scores), **fields)
    grades = {
        "problems": () if status in "PU" else (words,),
        "checks": (CheckResult(check=words, breaches=[Violation(turn=turn, message=words) for turn in broken]),),
        "scores": tuple(TurnScore(turn=n, score=s, reason=f"Because {n}.") for n, s in enumerate(scores, 1)),
        "verdict": Verdict(passed=status == "P", reason="On the whole.", user_kept_to_goal=kept_to_goal),
    }
    messages = (
        Message(role="assistant", tool_calls=[ToolCall(id="c", name="look_up", arguments={"for": name})]),
        Message(role="tool", tool_call_id="c", text="found"),
        Message(role="assistant", text=words),
    )
    turns = [
        Turn(number=n, user=f"{name} asks {n}", scripted=True, messages=messages) for n in range(1, len(scores) + 1)
    ]
    return outcome.model_copy(update=grades), spend, Transcript(conversation=outcome.conversation, turns=turns)


PRICE_CHECK = ArgumentCheck(tool="book", argument="price", at_most=600)


def booking():
    """One long turn, whose seventh call breaks PRICE_CHECK. Its numbers are ones that parsing would change."""
    seats = ", ".join(f'{{"seat": {n}, "fee": 1.10, "city": "Troms\\u00f8"}}' for n in range(40))
    messages = []
    for number, price in enumerate(["500"] * 6 + ["610.10", "500"]):
        calls = read_tool_calls([("c", "book", f'{{"order":1234567890123456789,"price":{price}}}')], b"")
        messages.append(Message(role="assistant", tool_calls=calls, reasoning="Late is best." * (number == 1)))
        messages.append(Message(role="tool", tool_call_id="c", text=f"[{seats}]" if number < 6 else "done"))
    turn = Turn(number=1, user="Book me a seat.", scripted=True, messages=messages, output="DEBUG picked the late one")
    (outcome, spend), checks = played("booking", "F"), run_checks([PRICE_CHECK], [turn])
    outcome = outcome.model_copy(update={"checks": tuple(checks), "problems": (checks[0].breaches[0].message,)})
    return outcome, spend, Transcript(conversation=outcome.conversation, turns=[turn])


def _counts(outcomes):
    return Conversations(total=len(outcomes), **Counter(outcome.status for outcome in outcomes))


def run_with(conversations, **settings):
    run = run_of([(outcome, spend) for outcome, spend, _ in conversations], **({"judge": JUDGE} | settings))
    faulty = [outcome for outcome in run.outcomes if outcome.problems]
    problems = tuple(Problem(conversation=o.conversation, status=o.status, reasons=o.problems) for o in faulty)
    arms = {arm: _counts([o for o in run.outcomes if o.arm == arm]) for arm in run.manifest.suite.arms}
    summary = run.summary.model_copy(
        update={"conversations": _counts(run.outcomes), "arms": arms, "problems": problems}
    )
    summary = with_headline(summary, run.outcomes, None)
    summary = summary.model_copy(update={"gate": judge_run(run.manifest.suite.gate, summary, faulty)})
    return replace(run, summary=summary, transcripts=lambda: (transcript for *_, transcript in conversations))


def report_of(conversations, **settings):
    return build_report(run_with(conversations, **settings), lambda instrument: None)


def two_arms(scenarios=30):
    """The arm `short` falls at turn 3, and `full` holds."""
    conversations = [
        conversation_of(f"s{n}", arm="full", scores=(5, 5, 5, 5), tags=["even"] * (n % 2 == 0))
        for n in range(scenarios)
    ]
    conversations += [
        conversation_of(f"s{n}", "F", (5, 5, 2, 2), "Over the ceiling.", [3], n > 0, arm="short")
        for n in range(scenarios)
    ]
    return report_of(conversations, arms={"full": {}, "short": {}})
