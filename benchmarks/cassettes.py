"""How often one real trial's tool calls are missing from a cassette of other trials of the same task.

python benchmarks/cassettes.py PATH/gpt-4o-airline.json    # from sierra-research/tau-bench, historical_trajectories/
"""

import argparse
import json
from collections import Counter, defaultdict
from itertools import permutations
from pathlib import Path

from tokenfloor.spec.tools import Cassettes
from tokenfloor_workers.tools.cassette import Result, comparable, pooled
from tokenfloor_workers.tools.replay_cursor import ReplayCursor, Use

STEADY = ("calculate", "think", "list_all_airports")
FREE_TEXT = {"think": ["thought"], "transfer_to_human_agents": ["summary"]}


def kind_of(tool):
    return "steady" if tool in STEADY else "lookup" if tool.startswith(("get_", "search_")) else "write"


def calls_in(trial):
    asked = {}
    for message in trial["traj"]:
        asked |= {call["id"]: call["function"] for call in message.get("tool_calls") or ()}
        if message["role"] == "tool":
            function, text = asked[message["tool_call_id"]], message["content"]
            outcome = Result(error=text) if text.startswith("Error") else Result(result=text)
            yield function["name"], json.loads(function["arguments"]), outcome


def uses_in(trial, ignore):
    for tool, arguments, outcome in calls_in(trial):
        yield Use(tool, comparable(arguments, ignore(tool)), kind_of(tool)), outcome


def record(trials, ignore):
    tracks = {}
    for trial in trials:
        cursor = ReplayCursor({}, str(trial["trial"]), ignore)
        for use, outcome in uses_in(trial, ignore):
            use.outcome = outcome
            cursor.begin(use)
        tracks = pooled(tracks, cursor.drain()[0])
    return tracks


def replay(trial, tracks, ignore):
    """Counts up to the first miss, where a run would stop. `wrong` is a result that the trial did not really get."""
    cursor, counts = ReplayCursor(tracks, str(trial["trial"]), ignore), Counter(replays=1)
    for use, really in uses_in(trial, ignore):
        use.outcome, use.replayed = cursor.find(use, reuse_last=True), True
        if use.outcome is None:
            return counts + Counter(missed=1)
        counts.update(served=1, wrong=int(use.outcome != really))
        cursor.begin(use)
    return counts


def measure(trials, ignore):
    tasks, counts = defaultdict(list), defaultdict(Counter)
    for trial in trials:
        tasks[trial["task_id"]].append(trial)
    for group in tasks.values():
        for trial, other in permutations(group, 2):
            counts["one other trial"] += replay(trial, record([other], ignore), ignore)
        for trial in group:
            others = [other for other in group if other is not trial]
            counts["the other three"] += replay(trial, record(others, ignore), ignore)
            counts["all four"] += replay(trial, record(group, ignore), ignore)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=Path)
    trials = json.loads(parser.parse_args().trials.read_bytes())
    for label, ignore in (("exact arguments", {}), ("free text ignored", FREE_TEXT)):
        for pool, n in measure(trials, Cassettes(ignore=ignore).ignored).items():
            print(
                f"{label}, against {pool}: {n['missed']} of {n['replays']} replays miss "
                f"({n['missed'] / n['replays']:.1%}); {n['wrong']} of {n['served']} results served were wrong"
            )


if __name__ == "__main__":
    main()
