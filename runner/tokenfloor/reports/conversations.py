"""Turns conversations into JSON for a person to read: one in full, and one as a row of a list.

The viewer (page/viewer.js) draws this data, both in `serve` and in the HTML report. Tool arguments and results are
text here, never parsed values, so that no reader can round their numbers.
"""

import json
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tokenfloor.analysis.rates import user_left_goal
from tokenfloor.core.record import Json
from tokenfloor.core.results import CheckResult, Outcome, Violation
from tokenfloor.core.summary import Summary
from tokenfloor.core.transcript import Message, ToolCall, Turn
from tokenfloor.grading.checks import run_checks
from tokenfloor.grading.tool_calls import steps_in
from tokenfloor.providers.parsing import parse
from tokenfloor.reports.csv import arguments_text
from tokenfloor.reports.wording import one_line
from tokenfloor.spec.suite import Scenario
from tokenfloor.store.manifest import Manifest

LOW_SCORE = 2
MISSING_TRANSCRIPT = "Its transcript is missing from transcripts.jsonl, so the archive is damaged. Copy it again."

_NOT_SEARCHED = frozenset({"kind", "id", "at", "status", "state", "tone", "label", "finish", "missing"})  # as search.js
_UNICODE_ESCAPES = re.compile(r"\\\\|((?:\\u(?!00[0-7])[0-9a-fA-F]{4})+)")


@dataclass(frozen=True, slots=True)
class Listed:
    """One conversation of a run, without its turns."""

    number: int
    name: str
    scenario: Scenario | None
    outcome: Outcome | None
    progress: str = "unfinished"  # or waiting, or playing; it stands for the status until there is an outcome
    arm: str | None = None

    @property
    def status(self) -> str:
        return self.outcome.status if self.outcome else self.progress


def list_conversations(
    manifest: Manifest, summary: Summary, scenarios: Sequence[Scenario], outcomes: Iterable[Outcome]
) -> Iterator[Listed]:
    """Yield all the conversations of an archived run, unfinished ones too, under the numbers they had in Redis."""
    remaining = iter(outcomes)
    if summary.conversations.done == summary.conversations.total:
        by_id = {scenario.id: scenario for scenario in scenarios}
        for number, each in enumerate(remaining):
            yield Listed(number, each.conversation, by_id.get(each.scenario), each, arm=each.arm)
        return
    upcoming = next(remaining, None)
    for number in range(manifest.conversations):
        slot = manifest.slot(number)
        scenario = scenarios[slot.scenario_index]
        name, outcome = manifest.name_of(number, scenario), None
        if upcoming and upcoming.conversation == name:
            outcome, upcoming = upcoming, next(remaining, None)
        yield Listed(number, name, scenario, outcome, arm=slot.arm)


def conversation_row(listed: Listed, turns: Sequence[Turn]) -> Json:
    """Return a conversation's row in a list. `squares` has a character for each turn: its score, "-", or "x"."""
    outcome, scenario = listed.outcome, listed.scenario
    scores, failing = _scores(outcome), _failing_turns(outcome, turns)
    opening = turns[0].user if turns else scenario.script.get(1, "") if scenario else ""
    return _without_empty(
        name=listed.name,
        status=listed.status,
        arm=listed.arm,
        tags=outcome.tags if outcome else scenario and scenario.tags,
        set_apart=outcome and user_left_goal(outcome),
        why="; ".join(_problems(outcome)) if outcome else "",
        about=one_line(((scenario and scenario.goal) or opening)[:1000], 240),
        squares="".join("x" if turn.number in failing else str(scores.get(turn.number, "-")) for turn in turns),
        score=round(sum(scores.values()) / len(scores), 2) if scores else None,
    ) | {"number": listed.number}


def conversation_view(listed: Listed, turns: Sequence[Turn]) -> Json:
    """Return all that is shown of one conversation. Keys whose values are empty are left out, except `turns`.

    A turn has `steps`, each with a `kind`: user, agent, reasoning, call or result. A call holds its own `result`, and
    the `breaches` of checks that it caused. A problem's `at` is the `id` of the call or the turn that it is about.
    """
    outcome, scenario = listed.outcome, listed.scenario
    breaches = _located_breaches(outcome, scenario, turns)
    failing, grades = _failing_turns(outcome, turns), _turn_grades(outcome)
    shown = [
        _turn(turn, scenario, [each for each in breaches if each.turn == turn.number])
        | _without_empty(failing=turn.number in failing, grades=grades.get(turn.number))
        for turn in turns
    ]
    if unanswered := _unanswered_turn(listed, turns):
        shown.append(_turn(unanswered, scenario, []) | {"unanswered": True})
    view = _without_empty(
        name=listed.name,
        status=listed.status,
        arm=listed.arm,
        goal=scenario and scenario.goal,
        tags=outcome.tags if outcome else scenario and scenario.tags,
    )
    if outcome:
        ending, traceback = _ending(outcome)
        places = {each.message: _place(each) for each in reversed(breaches)}
        if shown and (unanswered or outcome.ending.by == "agent_failure"):
            places[ending] = shown[-1]["id"]
        problems = _problems(outcome)
        view |= _without_empty(
            problems=[_without_empty(text=text, at=places.get(text)) for text in problems],
            checks=list(map(_check, outcome.checks)),
            grades=list(_conversation_grades(outcome)),
            set_apart=user_left_goal(outcome),
            reused_from=outcome.reused_from,
            played_from=outcome.played_from and outcome.played_from.model_dump(),
            ending=ending if ending not in problems else "",
            traceback=traceback,
            output=outcome.output,
            missing=MISSING_TRANSCRIPT if lacks_transcript(outcome, turns) else "",
        )
    return view | {"turns": shown}


def lacks_transcript(outcome: Outcome, turns: Sequence[Turn]) -> bool:
    """Return whether there are no turns, though the outcome shows that some were played."""
    may_have_none = outcome.ending.by == "error" or re.search(r"ended it at turn 1\b", outcome.ending.reason)
    return not turns and (bool(outcome.scores) or not may_have_none)


def searched_text(listed: Listed, turns: Sequence[Turn]) -> str:
    """Return the text that a search looks in, in lower case.

    It has the words of `conversation_view`, which is what page/search.js searches. The turns are read directly, since
    shaping them would take most of the time.
    """
    found = texts_in(conversation_view(listed, ()))
    for score in listed.outcome.scores if listed.outcome else ():
        found += (score.reason, score.raw or "")
    for turn in turns:
        found += (turn.user, turn.output)
        for messages, has_speech in ((turn.before, True), (turn.user_steps, False), (turn.messages, True)):
            for message in messages:
                if message.role == "tool":
                    found += (_unescaped(message.text), *message.attachments)
                elif has_speech:
                    found += (message.text, message.reasoning, *message.attachments)
                for call in message.tool_calls:
                    found += (call.name, _arguments(call))
    return "\n".join(found).lower()


def texts_in(view: Json) -> list[str]:
    """List the texts in a `conversation_view` that users, models and graders wrote."""
    found: list[str] = []
    pending: list[Any] = [view]
    for value in pending:
        if isinstance(value, str):
            found.append(value)
        elif isinstance(value, dict):
            pending += [each for key, each in value.items() if key not in _NOT_SEARCHED]
        elif isinstance(value, (list, tuple)):
            pending += value
    return found


def _without_empty(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value}


def _ending(outcome: Outcome) -> tuple[str, str]:
    """Return why it ended, and the agent's traceback if there is one."""
    if outcome.ending.by != "agent_failure":
        return outcome.ending.reason, ""
    first, _, rest = outcome.ending.reason.partition("\n")
    return first, rest


def _problems(outcome: Outcome) -> list[str]:
    return [_ending(outcome)[0] if text == outcome.ending.reason else text for text in outcome.problems]


def _scores(outcome: Outcome | None) -> dict[int, int]:
    return {each.turn: each.score for each in outcome.scores if each.score is not None} if outcome else {}


def _failing_turns(outcome: Outcome | None, turns: Sequence[Turn]) -> set[int]:
    """A check or a crash names its turn. A verdict does not, so there the judge's low scores stand for it."""
    named = {turn.number for turn in turns if turn.broken}
    if outcome is None:
        return named
    named |= {breach.turn for check in outcome.checks for breach in check.breaches if breach.turn}
    if named or outcome.status != "failed":
        return named
    return {turn for turn, score in _scores(outcome).items() if score <= LOW_SCORE}


def _located_breaches(outcome: Outcome | None, scenario: Scenario | None, turns: Sequence[Turn]) -> list[Violation]:
    """List the breaches. Format 1 does not say which call caused one, so there the checks are run again to find it."""
    breaches = [breach for check in outcome.checks for breach in check.breaches] if outcome else []
    if scenario is None or not any(each.turn and each.call is None for each in breaches):
        return breaches
    calls: dict[str, deque[int | None]] = defaultdict(deque)
    for check in run_checks([each for each in scenario.checks if each.reads_tool_calls], turns, scenario.tool_errors):
        for each in check.breaches:
            calls[each.message].append(each.call)
    return [
        each.model_copy(update={"call": calls[each.message].popleft()}) if calls[each.message] else each
        for each in breaches
    ]


def _place(breach: Violation) -> str | None:
    if breach.turn is None:
        return None
    return f"turn-{breach.turn}-call-{breach.call}" if breach.call else f"turn-{breach.turn}"


def _unanswered_turn(listed: Listed, turns: Sequence[Turn]) -> Turn | None:
    """Return the turn that an error cut short. Format 1 did not keep it, but a script tells the opening words."""
    if listed.outcome is None or listed.outcome.ending.by != "error":
        return None
    if listed.outcome.unanswered_turn or turns or listed.outcome.scores:
        return listed.outcome.unanswered_turn
    opening = listed.scenario and listed.scenario.script.get(1)
    return Turn(number=1, user=opening, scripted=True) if opening else None


def _turn(turn: Turn, scenario: Scenario | None, breaches: Sequence[Violation]) -> Json:
    place = f"turn-{turn.number}"
    steps = _steps(turn.messages, place, scenario)
    calls = [step for step in steps if step["kind"] == "call"]
    for number, call in enumerate(calls, 1):
        call |= _without_empty(breaches=[each.message for each in breaches if each.call == number])
    user_steps = _steps(turn.user_steps, f"{place}-user")
    by_user = [step | {"by_user": True} for step in user_steps if step["kind"] in ("call", "result")]
    return _without_empty(
        number=turn.number,
        id=place,
        before=_steps(turn.before, "before"),
        steps=[*by_user, _without_empty(kind="user", text=turn.user, scripted=turn.scripted), *steps],
        seconds=turn.agent_seconds,
        breaches=[each.message for each in breaches if not each.call or each.call > len(calls)],
        crashed=turn.broken,
        output=turn.output,
    )


def _steps(messages: Sequence[Message], place: str, scenario: Scenario | None = None) -> list[Json]:
    """List what was said, thought and called, in order. A result goes with its call, as the checks pair them."""
    paired = []
    if any(message.tool_calls for message in messages):
        turn = Turn(number=1, user="", scripted=False, messages=tuple(messages))
        paired = steps_in([turn], scenario.tool_errors if scenario else None)
    answers, calls, steps = {id(each.result) for each in paired}, iter(paired), []
    for message in messages:
        if message.role == "tool":
            if id(message) not in answers:
                steps.append({"kind": "result"} | _result(message, bool(message.is_error)))
            continue
        if message.reasoning:
            steps.append({"kind": "reasoning", "text": message.reasoning})
        finish = message.finish if message.finish in ("length", "refusal") else None
        if said := _without_empty(text=message.text, attachments=message.attachments, finish=finish):
            steps.append({"kind": "user" if message.role == "user" else "agent"} | said)
        for call, step in zip(message.tool_calls, calls, strict=False):
            result = step.result and _result(step.result, step.failed)
            steps.append(_call(call) | _without_empty(id=f"{place}-call-{step.number}", result=result))
    return steps


def _arguments(call: ToolCall) -> str:
    return _unescaped(call.written_arguments or arguments_text(call))


def _call(call: ToolCall) -> Json:
    text = _arguments(call)
    return _without_empty(kind="call", name=call.name, text=text, hosted=call.hosted, malformed=call.arguments is None)


def _result(message: Message, failed: bool) -> Json:
    return {"text": _unescaped(message.text)} | _without_empty(failed=failed, attachments=message.attachments)


def _unescaped(text: str) -> str:
    """Write the escaped letters of JSON text as letters, so that they can be read and searched for."""
    if "\\u" not in text or parse(text) is None:
        return text

    def letters(found: re.Match[str]) -> str:
        decoded: str = json.loads(f'"{found[1]}"') if found[1] else found[0]
        return decoded if decoded.isprintable() else found[0]

    return _UNICODE_ESCAPES.sub(letters, text)


def _check(result: CheckResult) -> Json:
    unbroken = "undecided" if result.undecided else "held" if result.exercised else "not exercised"
    text = result.check if result.score is None else f"{result.check}: scored {result.score:.3g}"
    return _without_empty(text=text, state="broken" if result.breaches else unbroken, reason=result.undecided)


def _grade(label: str, state: str, tone: str | None, reason: str, raw: str | None = None, name: str = "") -> Json:
    return _without_empty(label=label, state=state, tone=tone, name=name, reason=reason, raw=raw)


def _tone(score: float) -> str:
    return "failed" if score <= LOW_SCORE else "errored" if score < 4 else "passed"


def _turn_grades(outcome: Outcome | None) -> dict[int, list[Json]]:
    grades = defaultdict(list)
    for each in outcome.scores if outcome else ():
        state, tone = ("unscored", None) if each.score is None else (f"{each.score} of 5", _tone(each.score))
        grades[each.turn].append(_grade(each.by.capitalize(), state, tone, each.reason, each.raw))
    return grades


def _conversation_grades(outcome: Outcome) -> Iterator[Json]:
    if verdict := outcome.verdict:
        word = None if verdict.passed is None else "passed" if verdict.passed else "failed"
        yield _grade("Verdict", word or "unscored", word, verdict.reason, verdict.raw)
        for each in verdict.criteria:
            state, tone = ("met", "passed") if each.met else ("not met", "failed")
            yield _grade("Criteria", state, tone, each.reason, name=each.criterion)
    for key, found in outcome.evaluations.results.items() if outcome.evaluations else ():
        if found.score is None:
            yield _grade("Evaluators", found.status.replace("_", " "), None, found.reason, found.raw, key)
        else:
            yield _grade("Evaluators", f"{found.score:.2f}", _tone(round(1 + 4 * found.score)), found.reason, None, key)
