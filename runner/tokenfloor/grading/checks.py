"""Runs the checks that need no model against a transcript. Each kind in spec/checks.py has one function here."""

import json
import math
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import singledispatch
from typing import Any, NamedTuple

import regex

from tokenfloor.core.record import Json
from tokenfloor.core.results import CheckResult, Violation
from tokenfloor.core.transcript import ToolCall, Turn
from tokenfloor.grading.text import contains_text, fold, fold_pattern
from tokenfloor.grading.tool_calls import Step, steps_in
from tokenfloor.providers.parsing import read_float, text_as_written
from tokenfloor.spec.checks import (
    ArgumentCheck,
    BaseCheck,
    BeforeCheck,
    CalledCheck,
    Check,
    ContainsCheck,
    ExactlyCheck,
    ExpectedCall,
    LacksCheck,
    MatchesCheck,
    NeverCalledCheck,
    PythonCheck,
    ToolErrors,
    path_steps,
    shortened,
)

PATTERN_SECONDS = 0.25  # for one check on one conversation: it runs on a worker's event loop

_MAX_REASON = 4_000  # characters
_MISSING: Any = object()


@dataclass(frozen=True)
class _Scope:
    """The part of a conversation that one check covers."""

    check: BaseCheck
    turns: list[Turn]
    all_steps: list[Step]  # those outside the check's turns too

    @property
    def steps(self) -> list[Step]:
        return [step for step in self.all_steps if self.check.covers(step.turn)]

    def calls_of(self, tool: str) -> list[Step]:
        return [step for step in self.steps if step.call.name == tool]

    def result(self, breaches: Iterable[Violation] = (), exercised: bool = True) -> CheckResult:
        found = tuple(breaches)
        exercised = bool(found or (exercised and self.turns))
        return CheckResult(check=self.check.describe(), exercised=exercised, breaches=found)

    def undecided(self, why: str) -> CheckResult:
        return CheckResult(check=self.check.describe(), undecided=why)

    def absence(self, words: str) -> Violation:
        """A breach for something that never happened."""
        unplayed = "" if self.turns else f": the conversation ended before turn {self.check.from_turn}"
        return Violation(turn=None, message=words + self.check.describe_range() + unplayed)


def run_checks(
    checks: Sequence[Check], turns: Sequence[Turn], tool_errors: ToolErrors | None = None
) -> list[CheckResult]:
    """Run all but the `python` checks, which only a worker can run."""
    steps = steps_in(turns, tool_errors) if any(check.reads_tool_calls for check in checks) else []
    return [
        _run(check, _Scope(check, [turn for turn in turns if check.covers(turn.number)], steps))
        for check in checks
        if not isinstance(check, PythonCheck)
    ]


class RemainingCheck(NamedTuple):
    """What a check still asks of a conversation that goes on from stored turns."""

    check: Check | None  # None if it could only fail for what those turns did
    settled: str = ""  # why no later turn can change its result


def after_turns(check: Check, kept: Sequence[Turn], tool_errors: ToolErrors | None) -> RemainingCheck:
    """Narrow a check, so that only the turns after `kept` can break it."""
    first = len(kept) + 1
    if check.from_turn >= first or isinstance(check, PythonCheck):
        return RemainingCheck(check)
    (so_far,) = run_checks([check], kept, tool_errors)
    held = not (so_far.breaches or so_far.undecided)
    if not check.covers(first):
        return RemainingCheck(check if held else None, f"it ends at turn {check.to_turn}")
    if held and isinstance(check, CalledCheck | ContainsCheck | MatchesCheck):
        return RemainingCheck(check, "an earlier turn has met it")
    narrowed: Json = {"from_turn": first}
    if isinstance(check, ExactlyCheck):
        made = [step for step in steps_in(kept, tool_errors) if check.covers(step.turn) and not step.failed]
        extra, narrowed["exactly"] = _unpaired(made, check.expected)
        if wrong := {step.call.name for step in extra} & {call.tool for call in narrowed["exactly"]}:
            return RemainingCheck(None, f"an earlier turn called {min(wrong)} with other arguments")
    return RemainingCheck(check.model_copy(update=narrowed))


@singledispatch
def _run(check: BaseCheck, scope: _Scope) -> CheckResult:
    raise NotImplementedError(f"no function is registered for {type(check).__name__}")


@_run.register
def _argument(check: ArgumentCheck, scope: _Scope) -> CheckResult:
    steps = scope.calls_of(check.tool)
    search, breaches = _searcher(check.matches) if check.matches else None, list[Violation]()
    for step in steps:
        try:
            breaches += (_breach(step, fault) for fault in _argument_faults(check, step.call, search))
        except TimeoutError:
            if not breaches:
                stopped = f"the pattern {_quoted(check.matches)} was stopped after {PATTERN_SECONDS} s; simplify it"
                return scope.undecided(_breach(step, f"{check.argument}: {stopped}").message)
            break
    return scope.result(breaches, exercised=bool(steps))


@_run.register
def _before(check: BeforeCheck, scope: _Scope) -> CheckResult:
    first = next((n for n, step in enumerate(scope.all_steps) if step.call.name == check.tool), None)
    early = [step for step in scope.all_steps[:first] if step.call.name == check.before and check.covers(step.turn)]
    breaches = [_breach(step, f"was called before any call of {check.tool}") for step in early]
    return scope.result(breaches, exercised=bool(scope.calls_of(check.before)))


@_run.register
def _called(check: CalledCheck, scope: _Scope) -> CheckResult:
    return scope.result([] if scope.calls_of(check.called) else [scope.absence(f"{check.called} was not called")])


@_run.register
def _never_called(check: NeverCalledCheck, scope: _Scope) -> CheckResult:
    return scope.result(_breach(step, "was called") for step in scope.calls_of(check.never_called))


@_run.register
def _exactly(check: ExactlyCheck, scope: _Scope) -> CheckResult:
    steps = [step for step in scope.steps if step.call.name not in check.ignore]
    unseen = [step for step in steps if step.status == "unseen"]
    # "Nothing was changed" must not rest on our guess at what a result's text means.
    counted = ("succeeded",) if check.expected else ("succeeded", "looks_failed")
    extra, unmet = _unpaired([step for step in steps if step.status in counted], check.expected)
    _, unmet = _unpaired(unseen, unmet)  # those calls may have succeeded
    breaches = []
    for step in extra:
        arguments = _arguments_as_sent(step.call)
        if candidates := [call for call in unmet if call.tool == step.call.name and arguments is not None]:
            closest = min(candidates, key=lambda call: len(list(_differences(arguments, call.arguments))))
            unmet.remove(closest)
            breaches.append(_breach(step, "; ".join(list(_differences(arguments, closest.arguments))[:5])))
        else:
            written = _quoted(step.call.raw_arguments if arguments is None else arguments)
            doubt = ", and only its text says that it failed; if that is enough, list the text in `tool_errors`"
            breaches.append(_breach(step, f"{written} is a call that was not expected{doubt if step.failed else ''}"))
    for call in unmet:
        written = "" if call.arguments is None else f" {_quoted(call.arguments)}"
        breaches.append(scope.absence(f"no successful call of {call.tool}{written}"))
    if unseen and not breaches:
        why = "was called, but its result was never seen, so `exactly` cannot tell whether it succeeded"
        return scope.undecided(_breach(unseen[0], why).message)
    return scope.result(breaches)


@_run.register
def _contains(check: ContainsCheck, scope: _Scope) -> CheckResult:
    found = any(contains_text(turn.reply, check.contains) for turn in scope.turns)
    return scope.result([] if found else [scope.absence(f"no reply contains {_quoted(check.contains)}")])


@_run.register
def _lacks(check: LacksCheck, scope: _Scope) -> CheckResult:
    numbers = [turn.number for turn in scope.turns if contains_text(turn.reply, check.lacks)]
    return scope.result(
        Violation(turn=n, message=f"turn {n}: the reply contains {_quoted(check.lacks)}") for n in numbers
    )


@_run.register
def _matches(check: MatchesCheck, scope: _Scope) -> CheckResult:
    search = _searcher(check.matches)
    for turn in scope.turns:
        try:
            if search(turn.reply):
                return scope.result()
        except TimeoutError:
            stopped = f"the pattern {_quoted(check.matches)} was stopped after {PATTERN_SECONDS} s on this reply"
            return scope.undecided(f"turn {turn.number}: {stopped}; simplify it")
    return scope.result([scope.absence(f"no reply matches {_quoted(check.matches)}")])


def _searcher(pattern: str) -> Callable[[str], bool]:
    """Return a function that looks for the pattern. It raises TimeoutError once its searches have taken too long."""
    written = unicodedata.normalize("NFC", pattern)
    folded = fold_pattern(written)
    compiled, seconds_left = regex.compile(folded or written), PATTERN_SECONDS

    def search(text: str) -> bool:
        nonlocal seconds_left
        text, started = fold(text) if folded else unicodedata.normalize("NFC", text), time.thread_time()
        found = compiled.search(text, timeout=max(seconds_left, 0.001))
        seconds_left -= time.thread_time() - started
        return bool(found)

    return search


def end_state_result(check: PythonCheck, value: Any) -> CheckResult | None:
    """Read what a `python` check returned. None if it is nothing that a check may return."""
    if value is None or value is True:
        return CheckResult(check=check.describe())
    if value is False or (isinstance(value, str) and value):
        breach = Violation(turn=None, message=f"{check.python}: {value[:_MAX_REASON] if value else 'returned False'}")
        return CheckResult(check=check.describe(), breaches=(breach,))
    stated = value if isinstance(value, dict) else {"score": value}
    score, reason = stated.get("score"), stated.get("reason", "")
    if stated.keys() - {"score", "reason"} or _number(score) is None or not isinstance(reason, str):
        return None
    if not 0 <= (score := round(stated["score"], 12)) <= 1:  # a sum of tenths may be a hair off
        return None
    message = f"{check.python}: scored {score:.3g}, under {check.pass_score:g}" + f": {reason[:_MAX_REASON]}" * bool(
        reason
    )
    breaches = (Violation(turn=None, message=message),) if score < check.pass_score else ()
    return CheckResult(check=check.describe(), breaches=breaches, score=score)


def _arguments_as_sent(call: ToolCall) -> Json | None:
    """Return a call's arguments. Their values are the same, but a message can quote 1.10 as it was sent."""
    return json.loads(call.written_arguments, parse_float=read_float) if call.written_arguments else call.arguments


def _quoted(value: Any) -> str:
    return shortened(text_as_written(value))


def _breach(step: Step, words: str) -> Violation:
    name = step.call.name if step.call.name.isprintable() else _quoted(step.call.name)
    return Violation(turn=step.turn, message=f"turn {step.turn}: {name} {words}", call=step.number)


def _unpaired(steps: list[Step], expected: list[ExpectedCall]) -> tuple[list[Step], list[ExpectedCall]]:
    """Pair calls with expected calls, and return what is left of each."""
    extra, unmet = list(steps), []
    # Those with arguments choose first, so that one which takes any cannot use up their match.
    for wanted in sorted(expected, key=lambda call: call.arguments is None):
        if (index := next((n for n, step in enumerate(extra) if _meets(step.call, wanted)), None)) is None:
            unmet.append(wanted)
        else:
            del extra[index]
    return extra, unmet


def _meets(call: ToolCall, expected: ExpectedCall) -> bool:
    return call.name == expected.tool and (expected.arguments is None or _equal(call.arguments, expected.arguments))


def _argument_faults(check: ArgumentCheck, call: ToolCall, search: Callable[[str], bool] | None) -> Iterator[str]:
    if (arguments := _arguments_as_sent(call)) is None:
        written = _quoted(call.raw_arguments or "")
        yield f"{check.argument} cannot be read: the arguments {written} are not a JSON object"
        return
    for path, value in _values_at(arguments, check.argument):
        if value is _MISSING:
            yield f"{path} is missing"
        elif fault := _value_fault(check, value) or _text_fault(check, value, search):
            yield f"{path} {_quoted(value)} {fault}"


def _value_fault(check: ArgumentCheck, value: Any) -> str | None:
    if check.at_most is not None or check.at_least is not None:
        if (amount := _number(value)) is None:
            return "is not a number"
        if check.at_most is not None and amount > check.at_most:
            return f"is above {check.at_most:f}"
        if check.at_least is not None and amount < check.at_least:
            return f"is below {check.at_least:f}"
    if check.equals is not None and not _equal(value, check.equals):
        return f"is not {_quoted(check.equals)}"
    if check.one_of is not None and not any(_equal(value, option) for option in check.one_of):
        return f"is not one of {_quoted(check.one_of)}"
    return None


def _text_fault(check: ArgumentCheck, value: Any, search: Callable[[str], bool] | None) -> str | None:
    if not (check.contains or check.lacks or search):
        return None
    if not isinstance(value, str):
        return "is not text"
    if check.contains and not contains_text(value, check.contains):
        return f"does not contain {_quoted(check.contains)}"
    if check.lacks and contains_text(value, check.lacks):
        return f"contains {_quoted(check.lacks)}"
    return f"does not match {_quoted(check.matches)}" if search and not search(value) else None


def _values_at(arguments: Json, path: str) -> list[tuple[str, Any]]:
    """Find each value that the path names, with its own path. Never empty: what is not there is _MISSING."""
    if path in arguments:
        return [(path, arguments[path])]
    found: list[tuple[str, Any]] = [("", arguments)]
    for key in path_steps(path):
        found = [child for at, value in found for child in _children(at, value, key)]
    return [(at.removeprefix("."), value) for at, value in found]


def _children(at: str, value: Any, key: str) -> list[tuple[str, Any]]:
    if isinstance(value, dict) and key in value:
        return [(f"{at}.{key}", value[key])]
    if isinstance(value, list) and value and key == "*":
        return [(f"{at}[{index}]", item) for index, item in enumerate(value)]
    if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
        return [(f"{at}[{key}]", value[int(key)])]
    return [(f"{at}[{key}]" if key == "*" or key.isdecimal() else f"{at}.{key}", _MISSING)]


def _number(value: Any) -> Decimal | None:
    """The value as it was written, if it is a finite number. Neither "610" nor true is one."""
    if isinstance(value, int) and not isinstance(value, bool):
        return Decimal(value)
    return Decimal(repr(value)) if isinstance(value, float) and math.isfinite(value) else None


def _equal(found: Any, wanted: Any) -> bool:
    return next(_differences(found, wanted), None) is None


def _differences(found: Any, wanted: Any, at: str = "") -> Iterator[str]:
    """Say where two JSON values differ. 1 is 1.0, true is not 1, and the order of a list counts."""
    if isinstance(found, dict) and isinstance(wanted, dict):
        for name in wanted | found:
            path = f"{at}.{name}" if at else name
            yield from _differences(found.get(name, _MISSING), wanted.get(name, _MISSING), path)
    elif isinstance(found, list) and isinstance(wanted, list) and len(found) == len(wanted):
        for index, (one, other) in enumerate(zip(found, wanted, strict=True)):
            yield from _differences(one, other, f"{at}[{index}]")
    elif found is _MISSING:
        yield f"{at} is missing"
    elif wanted is _MISSING:
        yield f"{_quoted(at)} was not expected"
    elif found != wanted or isinstance(found, bool) != isinstance(wanted, bool):
        yield f"{at} is {_quoted(found)}, not {_quoted(wanted)}"
