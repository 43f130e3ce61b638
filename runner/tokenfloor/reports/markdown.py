"""Renders a report as Markdown, for a pull request comment."""

from collections.abc import Iterable, Iterator, Sequence

from tokenfloor.core.summary import Problem
from tokenfloor.reports.compare import verdicts_markdown
from tokenfloor.reports.contents import Grid, Note, Report, Row, Section, UntrustedText, headline_notes
from tokenfloor.reports.sections import report_sections
from tokenfloor.reports.summary import gate_words
from tokenfloor.reports.wording import code_span, one_line

MAX_BYTES = 60_000  # a comment on GitHub holds 65,536 characters; the rest is for what a workflow adds
_ITEMS_SHOWN = (200, 50, 20, 8, 3, 1)
_EXPANDED_SECTIONS = ("rates",)


def report_markdown(report: Report) -> str:
    """Render the report within MAX_BYTES, by cutting every list to the longest length at which it fits."""
    sections = sorted(
        [*_problems(report.run.summary.problems), *report_sections(report)],
        key=lambda s: s.key not in _EXPANDED_SECTIONS,
    )
    for limit in _ITEMS_SHOWN:
        text = "\n".join([*_opening(report, sections, limit), *(line for s in sections for line in _section(s, limit))])
        if len(text.encode()) <= MAX_BYTES:
            break
    return text


def _opening(report: Report, sections: Iterable[Section], limit: int) -> Iterator[str]:
    summary = report.run.summary
    word, reason = gate_words(summary)
    yield from (f"### {word}: {_text(UntrustedText(summary.suite))}, run {_text(UntrustedText(summary.run_id))}", "")
    if reason:
        yield from (_text(UntrustedText(reason)), "")
    yield from (*map(_note, headline_notes(report)), "")
    yield from verdicts_markdown(report.comparisons[:limit])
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


def _section(section: Section, limit: int) -> Iterator[str]:
    folded = section.key not in _EXPANDED_SECTIONS
    if folded:
        yield from (f"<details><summary>{section.title}</summary>", "")
    for grid in section.grids[:limit]:
        yield from _table(grid, limit)
    yield from _left_out(section.grids, limit, "tables")
    if section.notes:
        yield from (*map(_note, section.notes[:limit]), "")
    yield from _left_out(section.notes, limit, "lines")
    if folded:
        yield from ("</details>", "")


def _table(grid: Grid, limit: int) -> Iterator[str]:
    if grid.caption:
        yield from (_text(grid.caption), "")
    for row in (Row(grid.headings), Row((":--", *["--:"] * (len(grid.headings) - 1))), *grid.rows[:limit]):
        yield "| " + " | ".join(_text(cell).replace("|", r"\|") for cell in row.cells) + " |"
    yield ""
    yield from _left_out(grid.rows, limit, "rows")


def _left_out(items: Sequence[object], limit: int, noun: str) -> Iterator[str]:
    if len(items) > limit:
        yield from (f"Further {noun}, which the HTML report has: {len(items) - limit:,}.", "")


def _note(note: Note) -> str:
    return "- " + "".join(map(_text, note.parts))


def _text(text: str) -> str:
    if isinstance(text, UntrustedText):
        return code_span(line) if (line := one_line(text, 300)) else ""
    return text.replace("$", r"\$")  # two of them would make a formula
