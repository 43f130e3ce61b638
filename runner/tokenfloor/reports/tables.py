"""Formats the ledger and the list of runs with one line to a row, so that they can be searched and streamed."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC
from itertools import chain, compress, islice

from rich.cells import cell_len

from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.record import Json
from tokenfloor.core.summary import Summary
from tokenfloor.core.usage import Usage
from tokenfloor.reports.csv import Value, csv_rows
from tokenfloor.reports.wording import dollars, duration, one_line

ROWS_MEASURED = 1000
_MAX_ARMS = 3


def ledger_document(row: LedgerRow) -> Json:
    costs = {"cost_usd": row.cost_usd, "uncached_cost_usd": row.uncached_cost_usd}
    return row.model_dump(mode="json") | {name: None if cost is None else float(cost) for name, cost in costs.items()}


def ledger_csv(rows: Iterable[LedgerRow]) -> Iterator[str]:
    columns = [
        column for name in LedgerRow.model_fields for column in (Usage.model_fields if name == "usage" else [name])
    ]
    return csv_rows(chain([columns], (_ledger_values(row, columns) for row in rows)))


def _ledger_values(row: LedgerRow, columns: Sequence[str]) -> list[Value]:
    """Return a row's CSV values. An unanswered attempt has empty token counts, because they are unknown."""
    values = dict(row) | (dict(row.usage) if row.status == "ok" else {})
    values |= {"at": row.at.astimezone(UTC).isoformat(timespec="milliseconds")}
    values |= {name: round(values[name], 3) for name in ("seconds", "waited_seconds")}
    return [values.get(column) for column in columns]


def ledger_table(rows: Iterable[LedgerRow]) -> Iterator[str]:
    headings = ("UTC", "conversation", "turn", "role", "model", "in", "cached", "out", "cost", "status")
    return aligned(headings, "<<><<>>>><", map(_ledger_cells, rows))


def runs_table(summaries: Iterable[Summary]) -> Iterator[str]:
    headings = ("id", "started (UTC)", "result", "passed", "errored", "unfinished", "cost", "time", "commit", "label")
    return aligned(headings, "<<<>>>>><<", map(_run_cells, summaries), drop_empty=True)


def result_of(summary: Summary) -> str:
    """Sum a run up in a word: passed, failed, ungraded or incomplete if it has finished, and otherwise its state."""
    if summary.gate_result:
        return summary.gate_result
    return "incomplete" if summary.state == "finished" and not summary.proxy else summary.state


def commit_in_words(commit: str | None, dirty: bool | None) -> str:
    return f"{commit[:7]}{'-dirty' if dirty else ''}" if commit else ""


def conversations_table(rows: Iterable[tuple[str, str, Sequence[str]]]) -> Iterator[str]:
    """Format conversations, each given as its name, its status and the reasons for that."""
    cells = ((name, status, one_line("; ".join(reasons), 160)) for name, status, reasons in rows)
    return aligned(("conversation", "status", "why"), "<<<", cells)


def _ledger_cells(row: LedgerRow) -> list[str]:
    tokens = (row.usage.input_tokens, row.usage.cache_read_tokens, row.usage.output_tokens)
    role = f"{row.role}: {row.evaluator}" if row.evaluator else row.role
    notes = ("" if row.status == "ok" else str(row.http_status or ""), "estimated" * row.estimated, row.detail)
    return [
        *(f"{row.at.astimezone(UTC):%H:%M:%S}", row.conversation, str(row.turn), role, row.model),
        *(f"{count:,}" if row.status == "ok" else "-" for count in tokens),
        dollars(row.cost_usd) if row.status in ("ok", "unconfirmed") else "-",
        " ".join((row.status, *notes)),
    ]


def _run_cells(summary: Summary) -> list[str]:
    counts, grading = summary.conversations, "grading " if summary.judged_from else ""
    return [
        *(summary.run_id, f"{summary.created_at.astimezone(UTC):%Y-%m-%d %H:%M}", result_of(summary)),
        *(("-", "-") if summary.proxy else (_passed_by_arm(summary), str(counts.errored))),
        str(counts.unfinished or ""),
        *(
            grading + dollars(summary.cost_usd),
            "unknown" if summary.imported else grading + duration(summary.wall_seconds),
        ),
        *(commit_in_words(summary.origin.git_commit, summary.origin.git_dirty), summary.label or ""),
    ]


def _passed_by_arm(summary: Summary) -> str:
    """Give each arm's passes out of its graded conversations."""
    cells = [
        f"{one_line(arm or '', 20)} {counts.passed}/{counts.passed + counts.failed}".lstrip()
        for arm, counts in summary.counts_by_arm.items()
    ]
    more = f" and {len(cells) - _MAX_ARMS} more" if len(cells) > _MAX_ARMS else ""
    return ", ".join(cells[:_MAX_ARMS]) + more


def aligned(
    headings: Sequence[str], sides: str, rows: Iterable[Sequence[str]], drop_empty: bool = False
) -> Iterator[str]:
    """Pad rows into columns. The first rows set the widths, and a wider cell that comes later is not cut.

    `drop_empty` reads all the rows first, and leaves out each column that has nothing in it.
    """
    cleaned = ([one_line(cell) for cell in row] for row in chain([headings], rows))
    first = list(islice(cleaned, None if drop_empty else ROWS_MEASURED))
    kept = [not drop_empty or any(column[1:]) for column in zip(*first, strict=True)]
    widths = [max(map(cell_len, column)) for column in zip(*first, strict=True)]
    for row in chain(first, cleaned):
        yield "  ".join(compress(map(_padded, row, sides, widths), kept)).rstrip()


def _padded(cell: str, side: str, width: int) -> str:
    gap = " " * (width - cell_len(cell))
    return cell + gap if side == "<" else gap + cell
