"""A comparison for a pull request."""

from collections.abc import Iterable, Iterator

from tokenfloor.analysis.comparison import Comparison
from tokenfloor.reports.code_span import code_span
from tokenfloor.reports.comparison import words


def comparison_markdown(comparison: Comparison) -> Iterator[str]:
    yield from (f"### {code_span(comparison.b.name)} against {code_span(comparison.a.name)}", "")
    if comparison.gate:
        yield from (f"**Gate.** {words.gate_words(comparison.gate)}", "")
    yield from (words.headline(comparison), "")
    yield from _table(words.measure_rows(comparison))
    for letter, side in (("a", comparison.a), ("b", comparison.b)):
        yield f"- **{letter}**, {code_span(side.name)}: {words.about(side)}"
    yield from (f"- **{label}**: {text}" for label, text in words.winners(comparison).items())
    yield from (f"- **{label}**: {code_span(text)}" for label, text in words.flips(comparison).items())
    yield from (f"- **Note**: {code_span(caveat)}" for caveat in comparison.caveats)
    if turns := words.turn_rows(comparison):
        yield from ("", "<details><summary>Score by turn</summary>", "", *_table(turns), "</details>")


def _table(rows: Iterable[tuple[str, ...]]) -> Iterator[str]:
    for row in (words.HEADINGS, (":--", *["--:"] * 4, ":--"), *rows):
        yield "| " + " | ".join(row).replace("$", r"\$") + " |"
    yield ""
