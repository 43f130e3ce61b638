"""Compare first, probed and calibrated plans with what their suites then cost, as a real tokenizer counts."""

import argparse
import asyncio
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from uuid import uuid4

import yaml
from provider import CountingProvider
from tasks import CONTENTS, MIXED, NAMED, SCORED, TUNING, UNNAMED, StudySuite, suites_of

from tests.support.mock_provider import Settings, serve_in_thread
from tokenfloor import api
from tokenfloor.app.probe import run_probe
from tokenfloor.app.redis_server import private_redis
from tokenfloor.app.worker_pool import DEFAULT_CAPACITY, worker_command
from tokenfloor.archive import Archive, runs_folder
from tokenfloor.core.plan import Plan
from tokenfloor.planning.accuracy import Pair, errors_of
from tokenfloor.planning.planner import plan_to_freeze
from tokenfloor.reports.plan_accuracy import error_cells
from tokenfloor.reports.progress import LineProgress
from tokenfloor.runs.offers import standing_workers
from tokenfloor.spec.config import load_config
from tokenfloor.spec.suite import load_suite
from tokenfloor.store.connection import connected
from tokenfloor.store.queue import STANDING_QUEUE

PRICE = {"input": 3, "output": 15}
FIRST, PROBED, CALIBRATED = COLUMNS = ("First plan", "Probed", "Calibrated")
STEPS = ("probe", "whole", "earlier")
RUN_SECONDS = 600


@dataclass(frozen=True)
class Result:
    """A suite's three plans, and what one whole run of it used."""

    plans: dict[str, Plan]
    actual: Archive


@contextmanager
def serving(provider: CountingProvider, folder: Path) -> Iterator[None]:
    """Start the provider, a Redis and a worker, and write their config."""
    with (
        TemporaryDirectory() as for_redis,
        serve_in_thread(Settings(intercept=provider.answer)) as sandbox,
        private_redis(Path(for_redis)) as redis_url,
    ):
        os.environ.update(TOKENFLOOR_REDIS_URL=redis_url, TOKENFLOOR_HOME=for_redis, STUDY_KEY=uuid4().hex)
        limits = {"tokens_per_minute": 10**9, "requests_per_minute": 10**6}
        key = {"provider": "openai", "base_url": f"{sandbox.url}/v1", "env": "STUDY_KEY", "limits": limits}
        models = {role: {"key": "study", "name": role, "price": dict(PRICE)} for role in ("agent", "user", "judge")}
        (config := folder / "tokenfloor.yaml").write_text(yaml.safe_dump({"keys": {"study": key}, "models": models}))
        with subprocess.Popen(worker_command(config, STANDING_QUEUE, DEFAULT_CAPACITY), stdout=sys.stderr) as worker:
            try:
                asyncio.run(_wait_for_worker(redis_url))
                yield
            finally:
                worker.terminate()


async def _wait_for_worker(redis_url: str) -> None:
    async with connected(redis_url) as db, asyncio.timeout(RUN_SECONDS):
        while not await standing_workers(db):
            await asyncio.sleep(0.1)


def play(suite: StudySuite, step: str, provider: CountingProvider, folder: Path) -> None:
    """Play one of a suite's three runs, unless it is there. Each has its own data folder, and so sees no other."""
    home = folder / suite.name / step
    if (home / "played").exists():
        return
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir(parents=True)
    provider.expect(tasks := suite.tasks("earlier" if step == "earlier" else "scored"))
    file = home.with_name("earlier.yaml" if step == "earlier" else "suite.yaml")
    file.write_text(yaml.dump(suite.document(tasks), Dumper=yaml.CSafeDumper, allow_unicode=True), "utf-8")
    os.environ["TOKENFLOOR_HOME"] = str(home)
    config = load_config(folder / "tokenfloor.yaml")
    if step == "probe":  # one that its cap cuts short is scored like any other
        loaded = load_suite(file, config)
        run_probe(loaded, config, plan_to_freeze(loaded, config), None, LineProgress())
    else:
        api.submit(file, run_id=(run_id := f"{suite.name}-{step}"), config=config.path)
        summary = api.wait(run_id, seconds=RUN_SECONDS, config=config.path)
        if summary.conversations.passed != len(tasks):
            sys.exit(f"Run {run_id} did not go as written: {summary.reason or summary.problems}")
    (home / "played").touch()


def result_of(suite: StudySuite, folder: Path) -> Result:
    """Plan a suite with no run to go by, with its probe, and with a whole run of other scenarios."""
    config, plans = load_config(folder / "tokenfloor.yaml"), {}
    loaded = load_suite(folder / suite.name / "suite.yaml", config)
    for column, step in ((FIRST, "none"), (PROBED, "probe"), (CALIBRATED, "earlier")):
        os.environ["TOKENFLOOR_HOME"] = str(folder / suite.name / step)
        plans[column] = plan = plan_to_freeze(loaded, config)
        if bool(plan.calibrated_from) == (column == FIRST):
            sys.exit(f"The plan {column!r} of {suite.name} was calibrated from {plan.calibrated_from}.")
    os.environ["TOKENFLOOR_HOME"] = str(folder / suite.name / "whole")
    return Result(plans, Archive(next(runs_folder().glob("*/run.json")).parent))


def report(results: Mapping[StudySuite, Result]) -> Iterator[str]:
    yield f"| | {' | '.join(COLUMNS)} |"
    yield "|---" * (len(COLUMNS) + 1) + "|"
    yield _row("**Cost**", results, "cost_usd")
    for part in (*CONTENTS, MIXED, NAMED, UNNAMED):
        yield _row(f"Cost, {part}", {s: r for s, r in results.items() if part in (s.content, s.naming)}, "cost_usd")
    yield _row("Input tokens", results, "input_tokens")
    yield _row("Output tokens", results, "output_tokens")
    probed = [(result.plans[PROBED], result.actual.summary.cost_usd) for result in results.values()]
    margins = [plan.probe.margin for plan, _ in probed if plan.probe.margin]
    yield ""
    yield f"Suites: {len(probed)}. Probes cut short: {sum(not plan.probe.is_whole for plan, _ in probed)}."
    yield f"Probed plans within 10%: {sum(abs(plan.cost_usd / cost - 1) <= 0.1 for plan, cost in probed)}."
    yield f"Costs in the stated range: {sum(p.cost_low_usd <= cost <= p.cost_high_usd for p, cost in probed)}."
    yield f"Median margin: {median(margins):.0%}."
    yield f"Mean cost of a probe: {fmean(plan.probe.spent_usd / cost for plan, cost in probed):.0%} of its suite's."


def _row(label: str, results: Mapping[StudySuite, Result], measure: str) -> str:
    def figure(side: object) -> float:
        return float(getattr(side if measure == "cost_usd" else side.usage, measure))

    def cell(column: str) -> str:
        pairs = {
            suite.name: Pair(planned=figure(result.plans[column]), actual=figure(result.actual.summary))
            for suite, result in results.items()
        }
        return " / ".join(error_cells(errors_of(pairs))[1:])

    return f"| {label} | {' | '.join(map(cell, COLUMNS))} |"


def study(suites: Sequence[StudySuite], tokenizer: Path, folder: Path) -> None:
    provider = CountingProvider(tokenizer)
    with serving(provider, folder):
        for suite in suites:
            print(suite.name, file=sys.stderr)
            for step in STEPS:
                play(suite, step, provider, folder)
    print(*report({suite: result_of(suite, folder) for suite in suites}), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer", type=Path, help="a folder with tokenizer.json and tokenizer_config.json")
    parser.add_argument(
        "--trial", nargs="*", choices=TUNING, help="for tuning: use these families, or all, and not the scored ones"
    )
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the runs here, and plan again from any there")
    options = parser.parse_args()
    with TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        study(suites_of(SCORED if options.trial is None else options.trial or TUNING), options.tokenizer, folder)


if __name__ == "__main__":
    main()
