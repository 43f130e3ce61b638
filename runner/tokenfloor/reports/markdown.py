"""A report for a pull request."""

from collections.abc import Iterable, Iterator, Sequence

from tokenfloor.core.summary import Problem
from tokenfloor.reports.contents import Grid, Note, Report, Row, Section, UntrustedText
from tokenfloor.reports.sections.outline import outline
from tokenfloor.reports.summary import gate_words
from tokenfloor.reports.wording import code_span, counts_in_words, one_line, rate_in_words

MAX_BYTES = 60_000  # a comment on GitHub holds 65,536 characters; the rest is for what a workflow adds
_ITEMS_SHOWN = (200, 50, 20, 8, 3, 1)
_OPEN = ("rates",)


def report_markdown(report: Report) -> str:
    """Every list is cut to the same length, which is the longest that lets the whole fit."""
    sections = sorted([*_problems(report.run.summary.problems), *outline(report)], key=lambda s: s.key not in _OPEN)
    for most in _ITEMS_SHOWN:
        text = "\n".join([*_opening(report, sections), *(line for s in sections for line in _section(s, most))])
        if len(text.encode()) <= MAX_BYTES:
            break
    return text


def _opening(report: Report, sections: Iterable[Section]) -> Iterator[str]:
    summary, rate = report.run.summary, report.findings.pass_rate
    word, reason = gate_words(summary)
    yield from (f"### {word}: {_text(UntrustedText(summary.suite))}, run {_text(UntrustedText(summary.run_id))}", "")
    if reason:
        yield from (_text(UntrustedText(reason)), "")
    yield from (f"**Pass rate: {rate_in_words(rate)}**; {counts_in_words(rate)}.", "")
    if cliffs := [note for section in sections if section.key == "turns" for note in section.notes if note.warns]:
        yield from (*map(_note, cliffs[:4]), "")


def _problems(problems: Sequence[Problem]) -> Iterator[Section]:
    for status in ("failed", "errored"):
        notes = [
            Note(UntrustedText(p.conversation), ": ", UntrustedText("; ".join(p.reasons)))
            for p in problems
            if p.status == status
        ]
        if notes:
            yield Section(status, f"{status.capitalize()} ({len(notes):,})", notes=notes)


def _section(section: Section, most: int) -> Iterator[str]:
    folded = section.key not in _OPEN
    if folded:
        yield from (f"<details><summary>{section.title}</summary>", "")
    for grid in section.grids[:most]:
        yield from _table(grid, most)
    yield from _left_out(section.grids, most, "tables")
    if section.notes:
        yield from (*map(_note, section.notes[:most]), "")
    yield from _left_out(section.notes, most, "lines")
    if folded:
        yield from ("</details>", "")


def _table(grid: Grid, most: int) -> Iterator[str]:
    if grid.caption:
        yield from (_text(grid.caption), "")
    for row in (Row(grid.headings), Row((":--", *["--:"] * (len(grid.headings) - 1))), *grid.rows[:most]):
        yield "| " + " | ".join(_text(cell).replace("|", r"\|") for cell in row.cells) + " |"
    yield ""
    yield from _left_out(grid.rows, most, "rows")


def _left_out(items: Sequence[object], most: int, noun: str) -> Iterator[str]:
    if len(items) > most:
        yield from (f"Further {noun}, which the HTML report has: {len(items) - most:,}.", "")


def _note(note: Note) -> str:
    return "- " + "".join(map(_text, note.parts))


def _text(text: str) -> str:
    if isinstance(text, UntrustedText):
        return code_span(line) if (line := one_line(text, 300)) else ""
    return text.replace("$", r"\$")  # two of them would make a formula
