"""Runs with chosen words and grades."""

from dataclasses import replace

from tests.analysis.builders import played, run_of
from tokenfloor.core.results import CheckResult, Transcript, TurnScore, Verdict, Violation
from tokenfloor.core.summary import Conversations, Problem
from tokenfloor.core.transcript import Message, ToolCall, Turn
from tokenfloor.grading.gate import judge_run
from tokenfloor.reports.contents import build_report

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


def run_with(conversations, **settings):
    run = run_of([(outcome, spend) for outcome, spend, _ in conversations], **({"judge": JUDGE} | settings))
    statuses = [outcome.status for outcome in run.outcomes]
    faulty = [outcome for outcome in run.outcomes if outcome.problems]
    counts = Conversations(total=len(conversations), **{status: statuses.count(status) for status in set(statuses)})
    problems = tuple(Problem(conversation=o.conversation, status=o.status, reasons=o.problems) for o in faulty)
    summary = run.summary.model_copy(update={"conversations": counts, "problems": problems})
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
