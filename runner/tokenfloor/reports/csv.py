"""Writes CSV that is safe to open in a spreadsheet, and the sheets on which people rate turns and verdicts."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal

from tokenfloor.analysis import RunData
from tokenfloor.analysis.agreement import JudgedTurn
from tokenfloor.core.results import Outcome
from tokenfloor.core.transcript import ToolCall, Turn
from tokenfloor.grading.tool_calls import with_failures_flagged
from tokenfloor.reports.wording import escape_controls
from tokenfloor.spec.ratings import COLUMNS, VERDICT_COLUMNS
from tokenfloor.spec.suite import Scenario

Value = str | int | float | Decimal | None

MAX_CELL_CHARACTERS = 32_000  # Excel holds 32,767, counted in UTF-16
_FORMULA = r"""(?=[ "]*[-+=@\uff0d\uff0b\uff1d\uff20])"""


def csv_rows(rows: Iterable[Sequence[Value]], delimiter: str = ",") -> Iterator[str]:
    """Yield each row as CSV without a line end. None is an empty cell, and no text is read as a formula."""
    # A spreadsheet that expects the other delimiter starts a cell there, and at each line, whatever the quotes.
    formula_starts = re.compile(f"(?:^|(?<=[\n{',;'.replace(delimiter, '')}])){_FORMULA}")
    for row in rows:
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter).writerow(_cell(value, formula_starts) for value in row)
        yield line.getvalue().removesuffix("\r\n")


def _cell(value: Value, formula_starts: re.Pattern[str]) -> Value:
    if not isinstance(value, str):
        return f"{value:f}" if isinstance(value, Decimal) else value
    text = formula_starts.sub("'", "\n".join(map(escape_controls, value.expandtabs(4).splitlines())))
    units = text.encode("utf-16-le")
    if len(units) <= 2 * MAX_CELL_CHARACTERS:
        return text
    start, end = units[: MAX_CELL_CHARACTERS // 2], units[-3 * MAX_CELL_CHARACTERS // 2 :]
    return f"{start.decode('utf-16-le', 'ignore')}\n[cut to fit a cell] {end.decode('utf-16-le', 'ignore')}"


def rating_sheet(run: RunData, rubric: str, chosen: Sequence[JudgedTurn], delimiter: str) -> Iterator[str]:
    """Yield the lines of a sheet for human raters. It shows what the judge saw, but not the judge's scores."""
    wanted = defaultdict(list)
    for turn in chosen:
        wanted[turn.conversation].append(turn)
    rows = {}
    for transcript in run.transcripts():
        for turn in wanted.get(transcript.conversation, ()):
            scenario = run.scenarios[turn.scenario]
            so_far = [each for each in transcript.turns if each.number <= turn.number]
            *earlier, last = with_failures_flagged(so_far, scenario.tool_errors)
            before = "\n\n".join(filter(None, [*map(_exchange, earlier), _before_the_words(last)]))
            rows[turn.id] = (_aims(scenario), before, last.user, _answer(last), rubric)
    return _sheet(COLUMNS, {turn.id: rows[turn.id] for turn in chosen}, delimiter)


def verdict_sheet(run: RunData, rubric: str, chosen: Mapping[str, Outcome], delimiter: str) -> Iterator[str]:
    """Yield the lines of a sheet on which people pass or fail whole conversations. `chosen` is keyed by row id."""
    wanted = {outcome.conversation: name for name, outcome in chosen.items()}
    rows = {}
    for transcript in run.transcripts():
        if name := wanted.get(transcript.conversation):
            scenario = run.scenarios[chosen[name].scenario]
            turns = with_failures_flagged(transcript.turns, scenario.tool_errors)
            rows[name] = (_aims(scenario), "\n\n".join(map(_exchange, turns)), rubric)
    return _sheet(VERDICT_COLUMNS, {name: rows[name] for name in chosen}, delimiter)


def _sheet(columns: Sequence[str], rows: Mapping[str, Sequence[str]], delimiter: str) -> Iterator[str]:
    yield "\ufeff" + delimiter.join(columns) + "\r\n"  # without the mark, Excel does not take it for UTF-8
    for name, context in rows.items():
        # A list's dash would have to be marked as no formula.
        cells = [re.sub(r"(?m)^( *)- ", r"\1• ", text) for text in context]
        yield from (line + "\r\n" for line in csv_rows([(name, *cells, None, None)], delimiter))


def _aims(scenario: Scenario) -> str:
    aims = {"Goal": scenario.goal, "Criteria": scenario.criteria_text, "A right answer": scenario.reference_text}
    return "\n".join(f"{label}: {text}" for label, text in aims.items() if text)


def _exchange(turn: Turn) -> str:
    return f"{_before_the_words(turn)}\nUser: {turn.user}\n{_answer(turn, 'Agent: ')}".lstrip()


def _before_the_words(turn: Turn) -> str:
    """Write the greeting, the history and the user's own tool calls, which the judge was shown too."""
    lines = []
    for label, messages in (("Earlier", turn.before), ("The user's own", turn.user_steps)):
        for message in messages:
            who = {"user": "user", "assistant": "agent", "tool": "result"}[message.role]
            if message.text and (messages is turn.before or message.role == "tool"):
                lines.append(f"{label} {who}: {message.text}")
            lines += [f"{label} call: {call.name} {arguments_text(call)}" for call in message.tool_calls]
    return "\n".join(lines)


def arguments_text(call: ToolCall) -> str:
    """Return a tool call's arguments as JSON, or as the model wrote them if they did not parse."""
    return (call.raw_arguments or "") if call.arguments is None else json.dumps(call.arguments, ensure_ascii=False)


def _answer(turn: Turn, label: str = "") -> str:
    lines = []
    for message in turn.messages:
        if message.role == "tool":
            lines.append(f"[Tool {'error' if message.is_error else 'result'}: {message.text}]")
        elif message.text:
            lines.append(label + message.text)
        lines += [f"[Tool call: {call.name} {arguments_text(call)}]" for call in message.tool_calls]
    return "\n".join(lines)
