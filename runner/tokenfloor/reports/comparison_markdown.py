"""A comparison for a pull request."""

import re
from collections.abc import Iterable, Iterator

from tokenfloor.analysis.comparison import Comparison
from tokenfloor.reports import comparison_words as words
from tokenfloor.reports.wording import inert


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


def code_span(text: str) -> str:
    """Only in a code span does GitHub leave alone links, mentions and markup."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {inert(text)} {fence}" if "`" in text else f"`{inert(text)}`"
