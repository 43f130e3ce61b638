"""How far a plan is from its run on the referee, when one earlier run has calibrated it."""

import argparse
import json
import shutil
import signal
import sys
import time
from typing import Any

import yaml
from measure import Json, hardware, race, table

MAX_COST_ERROR, MAX_WALL_ERROR = 0.03, 0.05
CACHE_SECONDS = 300
COLUMNS = {
    "Run": ("name", ""),
    "Calls": ("calls", ","),
    "Planned, USD": ("planned_usd", ".4f"),
    "Spent, USD": ("spent_usd", ".4f"),
    "Cost error": ("cost_error", "+.1%"),
    "Planned, s": ("planned_seconds", ".1f"),
    "Took, s": ("took_seconds", ".1f"),
    "Wall clock error": ("wall_error", "+.1%"),
}


def planned_and_run(track: Any, name: str, case: Any, scenarios: int, turns: int) -> Json:
    suite = race.orbit.suite(scenarios, turns, case.own_agent)
    (track.folder / "suite.yaml").write_text(yaml.safe_dump(suite, sort_keys=False), "utf-8")
    plan = json.loads(track.tokenfloor("plan", "suite.yaml", "--json"))
    time.sleep(CACHE_SECONDS / case.speed)  # a plan starts from a cold cache and a full bucket
    run = json.loads(track.tokenfloor("run", "suite.yaml", "--id", name.replace(" ", "-"), "--workers", 1, "--json"))
    return {
        "name": name,
        "calls": run["usage"]["calls"],
        "planned_usd": plan["cost_usd"],
        "spent_usd": run["cost_usd"],
        "cost_error": plan["cost_usd"] / run["cost_usd"] - 1,
        "planned_seconds": plan["wall_seconds"],
        "took_seconds": run["wall_seconds"],
        "wall_error": plan["wall_seconds"] and plan["wall_seconds"] / run["wall_seconds"] - 1,
        "plan": plan,
        "run": run,
    }


def measured(case: Any) -> list[Json]:
    """The first run alone calibrates each of the others."""
    scenarios, turns = case.scenarios, case.turns
    sizes = {
        "the same": (scenarios, turns),
        "4 x scenarios": (4 * scenarios, turns),
        "2 x turns": (scenarios, 2 * turns),
    }
    with race.track(case) as track:
        rows = [planned_and_run(track, "uncalibrated", case, scenarios, turns)]
        for name, size in sizes.items():
            rows.append(planned_and_run(track, name, case, *size))
            shutil.rmtree(track.folder / "home" / "runs" / rows[-1]["run"]["run_id"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=race.CASES, default="orbit", help="the referee's provider and limits")
    parser.add_argument("--scenarios", type=int, default=40)
    parser.add_argument("--turns", type=int, default=6)
    parser.add_argument("--speed", type=float, default=40, help="the referee's speed-up")
    parser.add_argument("--json", action="store_true", help="print each plan and summary in full")
    asked = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that what was started is stopped
    sizes = {name: getattr(asked, name) for name in ("scenarios", "turns", "speed")}
    rows = measured(race.Case(**vars(race.CASES[asked.case]) | sizes))
    print(json.dumps(rows) if asked.json else f"{table(COLUMNS, rows)}\n\n{hardware()}")
    sys.exit(any(abs(r["cost_error"]) > MAX_COST_ERROR or abs(r["wall_error"]) > MAX_WALL_ERROR for r in rows[1:]))


if __name__ == "__main__":
    main()
