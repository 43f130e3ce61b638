"""Three presets over the imported tau-bench conversations, by the referee's books.

The referee's judge answers at random, so some questions are asked again. A few trials of one task have a turn in
common, word for word, and the referee counts those as the same request.
"""

import argparse
import json
import sys

import measure
from measure import ROOT, Json, race

TAU_BENCH = ROOT.parent / "shared" / "data" / "tau-bench"
# Each allowance is a multiple of 400,000 tokens a minute, chosen so that all three take under 90 s.
SPEEDS = {"conversational": 24, "agentic-execution": 60, "telemetry": 40}
COLUMNS = {
    "Preset": ("preset", ""),
    "Conversations": ("conversations", ","),
    "Calls": ("calls", ","),
    "Span, s": ("span_seconds", ".1f"),
    "Span / bound": ("over_bound", ".3f"),
    "429s": ("refused", ","),
    "Same request twice": ("twice", ","),
    "Ledger equals books": ("agrees", ""),
}


def judged(preset: str, slower: float, workers: int) -> Json:
    print(f"Judging by {preset}", file=sys.stderr)
    with race.track(race.Case(preset, speed=SPEEDS[preset] / slower, scenarios=1)) as track:
        track.tokenfloor("import", TAU_BENCH, "--id", "tau", "--json")
        options = ("--preset", preset, "--model", "grader", "--workers", workers, "--json")
        summary = json.loads(track.tokenfloor("judge", "tau", "--id", "bench", *options))
        rows = [row for row in json.loads(track.tokenfloor("ledger", "bench", "--json")) if row["status"] == "ok"]
        books = measure.books(track)
    billed = books.get("usage", {}).get("judge", {})
    ledger = {kind: sum(row["usage"][f"{kind}_tokens"] for row in rows) for kind in race.KINDS} | {"calls": len(rows)}
    span = books["last_at"] - books["first_at"] if books else None
    return {
        "preset": preset,
        "conversations": summary["conversations"]["passed"] + summary["conversations"]["failed"],
        "calls": books.get("ok", 0),
        "span_seconds": span,
        "over_bound": span / books["bound_seconds"] if books.get("bound_seconds") else None,
        "refused": books.get("refused_429", 0),
        "twice": books.get("answered_twice", 0),
        "agrees": "yes" if all(count == billed.get(name, 0) for name, count in ledger.items()) else "NO",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", action="append", choices=SPEEDS, help="repeatable; by default all three")
    parser.add_argument("--slower", type=float, default=1, metavar="N", help="divide the allowance by this")
    parser.add_argument("--workers", type=int, default=2, metavar="N")
    options = parser.parse_args()
    print(measure.table(COLUMNS, [judged(name, options.slower, options.workers) for name in options.preset or SPEEDS]))
    print(f"\n{measure.hardware()}.")


if __name__ == "__main__":
    main()
