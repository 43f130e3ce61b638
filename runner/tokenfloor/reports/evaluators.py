"""Terminal output of `evaluators` and `evaluators check`."""

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tokenfloor.core.results import Evaluation
from tokenfloor.grading.evaluators.listing import Entry, EvaluatorCost, ExamplesChecked, Listing
from tokenfloor.reports.wording import counted, dollars, one_line


def listing_view(listing: Listing) -> RenderableType:
    rows = [_cells(entry) for entry in listing.evaluators]
    table = Table(box=None, pad_edge=False, header_style="dim")
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    for heading in headings:
        figures = heading in ("weight", "calls", "cost")
        table.add_column(heading, justify="right" if figures else "left", no_wrap=heading != "needs", overflow="fold")
    for row in rows:
        table.add_row(*(row[heading] for heading in headings))
    notes = [Text(f"Dropped: {each.key} ({each.reason}).", "yellow") for each in listing.dropped]
    if listing.model:
        notes.append(
            Text(f"Each price is for that evaluator alone, in one run of the suite on {one_line(listing.model)}.")
        )
    else:
        notes.append(Text("Give --suite to see what each would cost."))
    if listing.chosen:
        notes.append(Text(f"All the evaluators with a weight, together: {price_words(listing.chosen)}.", "bold"))
    return Group(table, "", Text(f"Presets: {', '.join(listing.presets)}."), *notes)


def _cells(entry: Entry) -> dict[str, str]:
    return {
        "evaluator": entry.key,
        "tier": entry.tier,
        "needs": ", ".join(entry.needs),
        "weight": f"{entry.weight:.2f}" if entry.weight else "",
        "calls": f"{entry.price.calls:,}" if entry.price else "",
        "cost": dollars(entry.price.cost_usd) if entry.price else "",
    }


def price_words(price: EvaluatorCost) -> str:
    return (
        f"{counted(price.calls, 'call')}, {'at an unknown cost' if price.cost_usd is None else dollars(price.cost_usd)}"
    )


def examples_view(checked: ExamplesChecked) -> RenderableType:
    table = Table("rubric", "good", "bad", "told apart", "labelled by", box=None, pad_edge=False, header_style="dim")
    for check in checked.checks:
        apart = Text("yes", "green") if check.told_apart else Text("no", "red")
        table.add_row(check.key, _mark(check.good), _mark(check.bad), apart, Text(one_line(check.labelled_by, 40)))
    unread = [found for check in checked.checks for found in (check.good, check.bad) if found.status == "unscored"]
    notes = [Text(f"Unscored: {one_line(why)}", "yellow") for why in list(dict.fromkeys(f.reason for f in unread))[:3]]
    if checked.stopped:
        notes.append(Text(f"The rest were not checked: {one_line(checked.stopped)}", "yellow"))
    told = f"{sum(check.told_apart for check in checked.checks)} of {len(checked.checks)}"
    result = f"{one_line(checked.model)} told {told} apart, in {price_words(checked)}."
    return Group(
        table,
        "",
        *notes,
        Text(result, "bold"),
        Text("These are easy examples, so they do not measure the judge's accuracy."),
    )


def _mark(found: Evaluation) -> str:
    return f"{found.value:g}" if found.value else "n/a" if found.status == "not_applicable" else "unscored"
