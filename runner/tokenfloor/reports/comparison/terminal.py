"""A comparison for a terminal. The result comes last, where a long one leaves it on the screen."""

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tokenfloor.analysis.comparison import Comparison
from tokenfloor.reports.comparison import words
from tokenfloor.reports.screen import labelled
from tokenfloor.reports.wording import inert

_STYLES = {"better": "green", "passed": "green", "worse": "red", "failed": "red", "undecided": "yellow"}


def comparison_view(comparison: Comparison) -> RenderableType:
    sides = labelled()
    for letter, side in (("a", comparison.a), ("b", comparison.b)):
        sides.add_row(letter, Text.assemble((inert(side.name), "bold"), f": {words.about(side)}"))

    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading, justify in zip(words.HEADINGS, "<>>>><", strict=True):
        table.add_column(heading, justify="left" if justify == "<" else "right", overflow="fold")
    for *cells, verdict in (*words.measure_rows(comparison), *words.turn_rows(comparison)):
        table.add_row(*cells, Text(verdict, _STYLES.get(verdict, "")))

    closing = labelled()
    for label, text in (words.flips(comparison) | words.winners(comparison)).items():
        closing.add_row(label, inert(text))
    for caveat in comparison.caveats:
        closing.add_row("Note", Text(inert(caveat), "yellow"))
    closing.add_row("Verdict", Text(words.headline(comparison), _STYLES.get(comparison.verdict or "", "")))
    if gate := comparison.gate:
        closing.add_row("Gate", Text(words.gate_words(gate), _STYLES[gate.result]))
    return Group(sides, "", table, "", closing)
