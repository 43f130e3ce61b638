"""Writes the archives of runs with chosen results."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import count

from tokenfloor import archive
from tokenfloor.core.results import CheckResult, Outcome, Transcript
from tokenfloor.core.summary import Attempts, Calls, Conversations, Origin, Scores, Summary
from tokenfloor.core.transcript import Ending, Turn
from tokenfloor.spec.project import this_project
from tokenfloor.spec.suite import Scenario, Suite
from tokenfloor.store.manifest import Manifest

# "u" passes without exercising its check, "f" fails likewise, and "r" is a failure that was reused.
STATUSES = {"P": "passed", "F": "failed", "E": "errored", "u": "passed", "f": "failed", "r": "failed"}
_numbers = count()


def write_run(run_id, results, *, goals=None, of=None, days_ago=0, cost=1, label=None, suite=None, **manifest_fields):
    """`results` has a letter for each repeat, by scenario or by "scenario@arm". `of` is the suite's whole size."""
    created_at = datetime.now(UTC) - timedelta(days=days_ago) + timedelta(microseconds=next(_numbers))
    outcomes = [
        _outcome(name, letter, repeat, len(word))
        for name, word in results.items()
        for repeat, letter in enumerate(word, 1)
    ]
    ids, arms = dict.fromkeys(o.scenario for o in outcomes), {o.arm: {} for o in outcomes if o.arm}
    chosen = {"of_scenarios": of or len(ids), "of_arms": len(arms), "of_repeats": 1}
    settings = {"name": "orbit", "agent": {"model": "m"}, "arms": arms, "chosen": chosen} | (suite or {})
    fields = {"origin": Origin(project=this_project()), "models": {}} | manifest_fields
    manifest = Manifest(
        run_id=run_id,
        token=f"{run_id}-{created_at}",
        created_at=created_at,
        suite=Suite(scenarios=[], **settings),
        scenario_count=len(ids),
        total_turns=len(outcomes),
        opening=1,
        **fields,
    )
    summary = Summary(
        run_id=run_id,
        suite=manifest.suite.name,
        state="finished",
        created_at=created_at,
        label=label,
        origin=manifest.origin,
        conversations=_counts(outcomes),
        arms={arm: _counts([o for o in outcomes if o.arm == arm]) for arm in arms},
        progress=1,
        usage=Calls(),
        cost_usd=None if cost is None else Decimal(str(cost)),
        wall_seconds=90,
        floor_seconds=0,
        roles={},
        attempts=Attempts(),
        scores=Scores(),
    )
    with archive.writing_rows(archive.folder_of(run_id)) as write:
        for name in ids:
            write(Scenario(id=name, turns=1, goal=(goals or {}).get(name, "")))
        for outcome in outcomes:
            write(outcome)
            turn = Turn(number=1, user=f"{outcome.conversation} asks in {run_id}", scripted=True)
            write(Transcript(conversation=outcome.conversation, turns=[turn]))
    archive.write_head(archive.folder_of(run_id), manifest, summary)


def _outcome(name, letter, repeat, repeats):
    scenario, _, arm = name.partition("@")
    return Outcome(
        conversation=name + f"#{repeat}" * (repeats > 1),
        scenario=scenario,
        arm=arm or None,
        repeat=repeat,
        status=STATUSES[letter],
        ending=Ending(by="script", reason=""),
        checks=[CheckResult(check="book price at most 600", exercised=letter not in "ufE")],
        reused_from="earlier" if letter == "r" else None,
    )


def _counts(outcomes):
    statuses = [outcome.status for outcome in outcomes]
    return Conversations(total=len(statuses), **{status: statuses.count(status) for status in set(statuses)})


def planted(chance, runs=30, flake_rate=0.5):
    """Returns a letter for each run by scenario, the run in which `edited` is edited, and what should be named."""

    def switching(before, after, least=3):
        at = chance.randint(least, runs - 3)
        return before * at + after * (runs - at)

    def flaky(length):
        return "".join("F" if chance.random() < flake_rate else "P" for _ in range(length))

    start, edit = chance.randint(3, 15), chance.randint(15, runs - 3)
    words = {f"steady-{n}": "P" * runs for n in range(8)} | {
        "broken-1": switching("P", "F"),
        "broken-2": "P" * (runs - 1) + "F",
        "hopeless": "F" * runs,
        "flaky-1": flaky(runs),
        "flaky-2": flaky(runs),
        "idle": switching("P", "u"),
        "fixed": switching("F", "P"),
        "broken-and-fixed": ("P" * start + "F" * chance.randint(5, 8)).ljust(runs, "P"),
        "edited": flaky(edit).ljust(runs, "P"),
    }
    for name, word in words.items():  # the provider fails now and then, though not in the first or the last runs
        words[name] = "".join("E" if 1 < n < runs - 2 and chance.random() < 0.03 else c for n, c in enumerate(word))
    named = {"broken-1": "newly_broken", "broken-2": "newly_broken", "hopeless": "always_failing"}
    return words, edit, named | {"flaky-1": "flaky", "flaky-2": "flaky", "idle": "not_exercised"}


def write_planted(chance):
    """Writes 30 runs of an agent whose commit changes now and then. Returns what should be named."""
    words, edit, named = planted(chance)
    commit = None
    for n in range(30):
        commit = f"{chance.getrandbits(160):040x}" if n == 0 or chance.random() < 0.5 else commit
        write_run(
            f"nightly-{n + 1}",
            {name: word[n] for name, word in words.items()},
            goals={"edited": "Be clear." * (n >= edit)},
            label="nightly",
            runs_code=True,
            origin=Origin(project=this_project(), git_commit=commit, git_dirty=n == 7),
        )
    return named
