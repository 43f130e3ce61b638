"""All that the editor shows, already in words, so that its script does no arithmetic."""

from collections.abc import Iterable
from itertools import islice

from tokenfloor.core.record import Json
from tokenfloor.planning.ownership_cost import whole_plan
from tokenfloor.planning.pricing import turn_ledger
from tokenfloor.planning.profile.workload import profile_workload
from tokenfloor.reports import plan_wording as words
from tokenfloor.spec.profile_file import Loaded, profile_text

LEDGER_ROWS = 200


def editor_view(loaded: Loaded) -> Json:
    workload = profile_workload(loaded)
    plan = whole_plan(workload, loaded.profile.costs)
    ledger = [words.ledger_cells(line) for line in islice(turn_ledger(workload), LEDGER_ROWS + 1)]
    return {
        "name": plan.name,
        "profile": profile_text(loaded.profile),
        "size": words.size(plan),
        "figures": {
            "bill": words.bill(plan),
            "floor": words.time_or_unknown(plan.floor_seconds),
            "wall": words.time_or_unknown(plan.wall_seconds),
        },
        "time": list(words.time_sentences(plan)),
        "notices": list(words.caveats(plan)),
        "assumptions": [a.model_dump() | {"origin": words.origin(a)} for a in plan.assumptions],
        "costs": words.cost_sentences(plan, plan.costs) if plan.costs else {},
        "tables": {
            "roles": _table(words.ROLE_HEADINGS, words.role_rows(plan)),
            "levers": _table(words.LEVER_HEADINGS, map(words.lever_cells, plan.levers))
            | {"notes": [lever.catch for lever in plan.levers]},
            "cadence": _table(words.CADENCE_HEADINGS, words.cadence_rows(plan.costs) if plan.costs else ()),
            "ledger": _table(words.LEDGER_HEADINGS, ledger[:LEDGER_ROWS]),
        },
        "ledger_is_cut": len(ledger) > LEDGER_ROWS,
    }


def _table(headings: words.Cells, rows: Iterable[words.Cells]) -> Json:
    return {"headings": headings, "rows": list(rows)}
