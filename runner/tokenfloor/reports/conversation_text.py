"""Writes one conversation as plain text: its turns and tool calls, its grades, and what the agent printed."""

from collections.abc import Iterable, Iterator, Sequence

from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Turn
from tokenfloor.reports.conversations import Listed, conversation_view
from tokenfloor.reports.wording import escape_controls

MAX_RESULT_CHARACTERS = 2_000
_TEXT_COLUMN = 13
_CUT_SHORT = {"length": "The output cap cut this reply off.", "refusal": "The provider refused or filtered this reply."}


def conversation_text(listed: Listed, turns: Sequence[Turn], *, full: bool = False) -> str:
    """Return what `tokenfloor show` prints. `full` adds the model's reasoning, and whole tool results.

    Control characters are escaped, and stored text is indented past the labels, so it cannot pass for a line of ours.
    """
    view = conversation_view(listed, turns)
    lines = [f"{escape_controls(listed.name)}: {listed.status}", *_about(view)]
    for turn in view["turns"]:
        lines += _turn(turn, full)
    if listed.outcome:
        lines += _end(view)
    return "\n".join(lines)


def _about(view: Json) -> Iterator[str]:
    yield from _entry("goal", view.get("goal"))
    if run_id := view.get("reused_from"):
        yield from _entry("note", f"This conversation was reused from run {run_id}.")
    if (start := view.get("played_from")) and start["turn"] > 1:
        yield from _entry("note", f"The turns before turn {start['turn']} were kept from run {start['run_id']}.")
    yield from _entry("note", view.get("missing"))


def _turn(turn: Json, full: bool) -> Iterator[str]:
    if "before" in turn:
        yield from ("", "Before turn 1 (not graded)")
        yield from _steps(turn["before"], full)
    yield from ("", f"Turn {turn['number']}" + " (not finished)" * turn.get("unanswered", False))
    yield from _steps(turn["steps"], full)
    if turn.get("crashed"):
        yield from _entry("note", "The agent failed before it had answered.")
    yield from _breaches(turn)
    yield from _entry("printed", turn.get("output"))
    yield from _grades(turn)


def _steps(steps: Iterable[Json], full: bool) -> Iterator[str]:
    for step in steps:
        kind = step["kind"]
        if kind == "call":
            call = f"{step.get('name', '')} {step.get('text', '')}" + " (run by the provider)" * step.get("hosted", 0)
            yield from _entry("user call" if step.get("by_user") else "call", call, marked="breaches" in step)
            yield from _breaches(step)
            if "result" in step:
                yield from _result(step["result"], full)
        elif kind == "result":
            yield from _result(step, full)
        elif kind != "reasoning" or full:
            yield from _entry(kind, step.get("text") or "(nothing)")
            yield from _entry("attached", ", ".join(step.get("attachments", ())))
            yield from _entry("note", _CUT_SHORT.get(step.get("finish", "")))


def _result(result: Json, full: bool) -> Iterator[str]:
    text = result["text"] or "(nothing)"
    if not full and (more := len(text) - MAX_RESULT_CHARACTERS) > 0:
        text = f"{text[:MAX_RESULT_CHARACTERS]}\n({more:,} more characters: `show --full` prints them)"
    yield from _entry("error" if result.get("failed") else "result", text)
    yield from _entry("attached", ", ".join(result.get("attachments", ())))


def _breaches(turn_or_call: Json) -> Iterator[str]:
    for message in turn_or_call.get("breaches", ()):
        yield from _entry("BROKEN", message, marked=True)


def _grades(turn_or_view: Json) -> Iterator[str]:
    for grade in turn_or_view.get("grades", ()):
        parts = (grade.get(part) for part in ("name", "state", "reason"))
        yield from _entry(grade["label"].lower(), ": ".join(filter(None, parts)))
        yield from _entry("its reply", grade.get("raw"))


def _end(view: Json) -> Iterator[str]:
    """Write how it ended and was graded. The reasons for its status come last, so that they stay on the screen."""
    yield from ("", "End")
    yield from _entry("ended", view.get("ending"))
    yield from _entry("printed", view.get("output"))
    for check in view.get("checks", ()):
        yield from _entry("check", f"{check['state']}: {check.get('text', '')}")
    yield from _grades(view)
    if view.get("set_apart"):
        yield from _entry("note", "The judge found that the simulated user did not keep to its goal.")
    if "problems" in view:
        yield from ("", f"Why it {view['status']}")
        for problem in view["problems"]:
            yield from _entry("reason", problem.get("text"))
    yield from _entry("traceback", view.get("traceback"))


def _entry(label: str, text: str | None, marked: bool = False) -> Iterator[str]:
    """Write text, if there is any, beside a label. Only a newline starts a line: other breaks are shown as escapes."""
    for number, line in enumerate(text.replace("\r\n", "\n").rstrip("\n").split("\n") if text else ()):
        start = "" if number else f"{'>' if marked else ' '} {label}"
        yield f"{start:<{_TEXT_COLUMN}}{escape_controls(line.expandtabs(4))}".rstrip()
