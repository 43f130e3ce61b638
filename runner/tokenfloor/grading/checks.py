"""Runs the checks that need no model against a transcript."""

import time
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import regex

from tokenfloor.core.results import Breach, CheckResult
from tokenfloor.core.transcript import ToolCall, Turn
from tokenfloor.grading.arguments import MISSING, differences, number, same, shown, values_at
from tokenfloor.grading.steps import Step, steps_in
from tokenfloor.spec.checks import Check, ExpectedCall

PATTERN_SECONDS = 0.25  # for one check on one conversation: it runs on a worker's event loop


def run_checks(checks: Sequence[Check], turns: Sequence[Turn]) -> list[CheckResult]:
    """All but the `python` checks, which only a worker can run."""
    calls = steps_in(turns)
    return [_run(check, turns, calls) for check in checks if not check.python]


def describe(check: Check) -> str:
    return _subject(check) + _range(check)


def _breach(made: Step, words: str) -> Breach:
    name = made.call.name if made.call.name.isprintable() else shown(made.call.name)
    return Breach(turn=made.turn, message=f"turn {made.turn}: {name} {words}")


def _run(check: Check, all_turns: Sequence[Turn], all_calls: list[Step]) -> CheckResult:
    def in_range(turn: int) -> bool:
        return check.from_turn <= turn <= (check.to_turn or turn)

    turns = [turn for turn in all_turns if in_range(turn.number)]
    calls = [made for made in all_calls if in_range(made.turn)]
    about = check.before or check.tool or check.called or check.never_called
    own = [made for made in calls if made.call.name == about]
    exercised = bool(own if check.tool else turns)
    if check.argument is not None:
        breaches = [
            _breach(made, fault) for made in own for fault in _argument_faults(check, check.argument, made.call)
        ]
    elif check.before is not None:
        first = next((n for n, made in enumerate(all_calls) if made.call.name == check.tool), len(all_calls))
        early = [made for made in all_calls[:first] if made.call.name == check.before and in_range(made.turn)]
        breaches = [_breach(made, f"was called before any call of {check.tool}") for made in early]
    elif check.called is not None:
        breaches = [] if own else [_absence(f"{check.called} was not called", check, turns)]
    elif check.never_called is not None:
        breaches = [_breach(made, "was called") for made in own]
    elif check.exactly is not None:
        breaches = _exactly(check, calls, turns)
    elif check.lacks is not None:
        said = [turn.number for turn in turns if _folded(check.lacks) in _folded(turn.reply)]
        breaches = [Breach(turn=n, message=f"turn {n}: the reply contains {shown(check.lacks)}") for n in said]
    elif check.contains is not None:
        found = any(_folded(check.contains) in _folded(turn.reply) for turn in turns)
        breaches = [] if found else [_absence(f"no reply contains {shown(check.contains)}", check, turns)]
    else:
        breaches = _matches(check, turns)
    return CheckResult(check=describe(check), exercised=exercised or bool(breaches), breaches=tuple(breaches))


def _absence(words: str, check: Check, turns: Sequence[Turn]) -> Breach:
    unplayed = "" if turns else f": the conversation ended before turn {check.from_turn}"
    return Breach(turn=None, message=words + _range(check) + unplayed)


def _argument_faults(check: Check, path: str, call: ToolCall) -> Iterator[str]:
    if call.arguments is None:
        yield f"{path} cannot be read: the arguments {shown(call.raw_arguments or '')} are not a JSON object"
        return
    for at, value in values_at(call.arguments, path):
        if value is MISSING:
            yield f"{at} is missing"
        elif fault := _value_fault(check, value):
            yield f"{at} {shown(value)} {fault}"


def _value_fault(check: Check, value: Any) -> str | None:
    if check.at_most is not None or check.at_least is not None:
        if (amount := number(value)) is None:
            return "is not a number"
        if check.at_most is not None and amount > check.at_most:
            return f"is above {check.at_most:f}"
        if check.at_least is not None and amount < check.at_least:
            return f"is below {check.at_least:f}"
    if check.equals is not None and not same(value, check.equals):
        return f"is not {shown(check.equals)}"
    if check.one_of is not None and not any(same(value, option) for option in check.one_of):
        return f"is not one of {shown(check.one_of)}"
    return None


def _exactly(check: Check, calls: list[Step], turns: Sequence[Turn]) -> list[Breach]:
    extra = [made for made in calls if made.result and not made.result.is_error and made.call.name not in check.ignore]
    wanted = [call for call in check.exactly or () if call.tool not in check.ignore]
    unmet = []
    # Those with arguments choose first, so that one which takes any cannot use up their match.
    for expected in sorted(wanted, key=lambda call: call.arguments is None):
        if (index := next((n for n, made in enumerate(extra) if _meets(made.call, expected)), None)) is None:
            unmet.append(expected)
        else:
            del extra[index]
    breaches = []
    for made in extra:
        arguments = made.call.arguments
        rivals = [call for call in unmet if call.tool == made.call.name and arguments is not None]
        if rivals:
            closest = min(rivals, key=lambda call: len(list(differences(arguments, call.arguments))))
            unmet.remove(closest)
            breaches.append(_breach(made, "; ".join(list(differences(arguments, closest.arguments))[:5])))
        else:
            written = made.call.raw_arguments if arguments is None else arguments
            breaches.append(_breach(made, f"{shown(written)} is a call that was not expected"))
    return breaches + [_absence(f"no successful call of {_expected(call)}", check, turns) for call in unmet]


def _meets(call: ToolCall, expected: ExpectedCall) -> bool:
    return call.name == expected.tool and (expected.arguments is None or same(call.arguments, expected.arguments))


def _expected(call: ExpectedCall) -> str:
    return call.tool if call.arguments is None else f"{call.tool} {shown(call.arguments)}"


def _matches(check: Check, turns: Sequence[Turn]) -> list[Breach]:
    pattern = regex.compile(unicodedata.normalize("NFC", check.matches or ""))
    started = time.thread_time()
    for turn in turns:
        seconds_left = max(PATTERN_SECONDS - (time.thread_time() - started), 0.001)
        try:
            if pattern.search(unicodedata.normalize("NFC", turn.reply), timeout=seconds_left):
                return []
        except TimeoutError:
            words = (
                f"the pattern {shown(check.matches)} was stopped after {PATTERN_SECONDS} s on this reply; simplify it"
            )
            return [Breach(turn=turn.number, message=f"turn {turn.number}: {words}")]
    return [_absence(f"no reply matches {shown(check.matches)}", check, turns)]


def _folded(text: str) -> str:
    """Without the differences that a reader would not count: case, spacing and the shape of an apostrophe."""
    return " ".join(unicodedata.normalize("NFKC", text.casefold()).replace("\u2019", "'").split())


def _subject(check: Check) -> str:
    if check.argument is not None:
        conditions = [
            check.at_least is not None and f"at least {check.at_least:f}",
            check.at_most is not None and f"at most {check.at_most:f}",
            check.equals is not None and f"equals {shown(check.equals)}",
            check.one_of is not None and f"one of {shown(check.one_of)}",
        ]
        return f"{check.tool} {check.argument} " + " and ".join(words for words in conditions if words)
    if check.before is not None:
        return f"{check.tool} before {check.before}"
    if check.called is not None:
        return f"calls {check.called}"
    if check.never_called is not None:
        return f"never calls {check.never_called}"
    if check.exactly is not None:
        tools = [call.tool for call in check.exactly if call.tool not in check.ignore]
        return f"exactly these calls: {', '.join(tools) or 'none'}"
    if check.python is not None:
        return f"python {check.python}"
    kind = next(kind for kind in ("contains", "lacks", "matches") if getattr(check, kind) is not None)
    return f"{kind} {shown(getattr(check, kind))}"


def _range(check: Check) -> str:
    if check.to_turn is None:
        return f" from turn {check.from_turn}" if check.from_turn > 1 else ""
    if check.to_turn == check.from_turn:
        return f" in turn {check.to_turn}"
    return f" in turns {check.from_turn} to {check.to_turn}"
