"""The conversations of a run, as the page's script reads them."""

import json
from collections.abc import Iterator, Sequence

from tokenfloor.analysis import RunData
from tokenfloor.analysis.rates import user_left_goal
from tokenfloor.core.record import Json
from tokenfloor.core.results import Outcome
from tokenfloor.core.transcript import Turn
from tokenfloor.grading.tool_calls import with_failures_flagged
from tokenfloor.reports.rating_sheet import written_arguments

# Of transcripts, in one page. Those that passed may fill only half, which keeps room for those that did not.
MOST_CHARACTERS = 100_000_000


def conversation_documents(run: RunData, most_characters: int = MOST_CHARACTERS) -> Iterator[str]:
    """One at a time, as JSON that cannot end the element it is in."""
    waiting = {outcome.conversation: outcome for outcome in run.outcomes}
    written = 0
    for transcript in run.transcripts():
        if outcome := waiting.pop(transcript.conversation, None):
            fits = written < most_characters / (2 if outcome.status == "passed" else 1)
            text = _as_json(_conversation(run, outcome, transcript.turns if fits else ()) | {"leftOut": not fits})
            written += len(text)
            yield text
    yield from (_as_json(_conversation(run, outcome, ())) for outcome in waiting.values())


def _as_json(document: Json) -> str:
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).replace("<", r"\u003c")


def _conversation(run: RunData, outcome: Outcome, turns: Sequence[Turn]) -> Json:
    scenario = run.scenarios.get(outcome.scenario)
    turns = with_failures_flagged(turns, scenario.tool_errors if scenario else None)
    breaches: dict[int | None, list[str]] = {}
    for check in outcome.checks:
        for breach in check.breaches:
            breaches.setdefault(breach.turn, []).append(breach.message)
    # By turn, and None for the whole conversation. The page shows any number of grades, each under its name.
    grades: dict[int | None, list[Json]] = {}
    for score in outcome.scores:
        name = "Screen" if score.by == "screen" else "Judge"
        grades.setdefault(score.turn, []).append(_grade(name, score.score, score.reason, score.raw))
    if verdict := outcome.verdict:
        word = None if verdict.passed is None else "pass" if verdict.passed else "fail"
        grades[None] = [_grade("Verdict", word, verdict.reason, verdict.raw)]
    for key, found in outcome.evaluations.results.items() if outcome.evaluations else ():
        shown = "n/a" if found.status == "not_applicable" else None if found.score is None else f"{found.score:.2f}"
        tone = {} if found.score is None else {"tone": round(1 + 4 * found.score)}  # as the judge's score of that size
        grades.setdefault(None, []).append(_grade("Evaluator", shown, f"{key}: {found.reason}", found.raw) | tone)
    ending, traceback = outcome.ending.reason, ""
    if outcome.ending.by == "agent_failure":
        ending, _, traceback = ending.partition("\n")
    return {
        "name": outcome.conversation,
        "status": outcome.status,
        "arm": outcome.arm,
        "tags": outcome.tags,
        "goal": scenario and scenario.goal,
        "problems": [problem.removesuffix(traceback).rstrip() for problem in outcome.problems],
        "apart": user_left_goal(outcome),
        "ending": ending,
        "traceback": traceback,
        "checks": [
            {"text": c.check, "broken": bool(c.breaches), "undecided": bool(c.undecided), "exercised": c.exercised}
            for c in outcome.checks
        ],
        "grades": grades.get(None, []),
        "turns": [_turn(turn, grades.get(turn.number, []), breaches.get(turn.number, [])) for turn in turns],
    }


def _turn(turn: Turn, grades: Sequence[Json], breaches: Sequence[str]) -> Json:
    said = {"number": turn.number, "user": turn.user, "steps": list(_steps(turn))}
    return said | {"crashed": turn.broken, "grades": grades, "breaches": breaches}


def _grade(name: str, value: int | str | None, reason: str, raw: str | None) -> Json:
    return {"name": name, "value": value, "reason": reason} | ({"raw": raw} if raw else {})


def _steps(turn: Turn) -> Iterator[Sequence[str]]:
    """A kind and its text."""
    for message in turn.messages:
        if message.role == "tool":
            yield "error" if message.is_error else "result", message.text
        elif message.text:
            yield "agent", message.text
        for call in message.tool_calls:
            yield "call", f"{call.name} {written_arguments(call)}"
