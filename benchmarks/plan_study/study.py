"""Set the plans that real runs froze against their ledgers, where a real tokenizer did the counting."""

import argparse
import asyncio
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import yaml
from provider import CountingProvider
from tasks import CALIBRATING, CONTENTS, DOCUMENT_BYTES, SCORED, TOOLS, Task, suite_of, tasks_of

from tests.support.mock_provider import Settings, serve_in_thread
from tokenfloor import api
from tokenfloor.app.redis_server import private_redis
from tokenfloor.app.worker_pool import DEFAULT_CAPACITY, worker_command
from tokenfloor.archive import Archive, folder_of, runs_folder
from tokenfloor.planning.accuracy import Measure, Pair, errors_of, score
from tokenfloor.planning.planner import calibration_from, sample_of
from tokenfloor.planning.role_calibration import rebuilt
from tokenfloor.planning.suite.arm import ArmEstimate
from tokenfloor.planning.suite.assumptions import Assumptions
from tokenfloor.reports.plan_accuracy import error_cells
from tokenfloor.runs.offers import standing_workers
from tokenfloor.spec.config import Config, load_config
from tokenfloor.store.connection import connected
from tokenfloor.store.queue import STANDING_QUEUE

PRICE = {"input": 3, "output": 15}
RUN_SECONDS = 60

Results = dict[str, dict[Task, Archive]]  # by how the plan was calibrated
Columns = list[dict[Task, Pair]]


class Bench:
    """Each run has a data folder of its own, so that its plan can learn only from the run that is put there."""

    def __init__(self, folder: Path, config: Path) -> None:
        self._folder, self.config = folder, config

    def play(self, run_id: str, tasks: Sequence[Task], after: Archive | None = None) -> Archive:
        os.environ["TOKENFLOOR_HOME"] = str(self._folder / run_id)
        runs_folder().mkdir(parents=True)
        if after:
            shutil.copytree(after.folder, folder_of(after.manifest.run_id))
        suite = self._folder / "suite.yaml"
        suite.write_text(yaml.safe_dump(suite_of(tasks), allow_unicode=True), "utf-8")
        api.submit(suite, run_id=run_id, config=self.config)
        summary = api.wait(run_id, seconds=RUN_SECONDS, config=self.config)
        if summary.conversations.passed != len(tasks):
            sys.exit(f"Run {run_id} did not go as written: {summary.reason or summary.problems}")
        archive = Archive(folder_of(run_id))
        if (source := archive.manifest.plan.calibrated_from) != (after and after.manifest.run_id):
            sys.exit(f"The plan of {run_id} was calibrated from {source}, which the study did not intend.")
        return archive


@contextmanager
def bench_for(provider: CountingProvider, folder: Path) -> Iterator[Bench]:
    with serve_in_thread(Settings(intercept=provider.answer)) as sandbox, private_redis(folder) as redis_url:
        os.environ.update(TOKENFLOOR_REDIS_URL=redis_url, TOKENFLOOR_HOME=str(folder), STUDY_KEY=uuid4().hex)
        limits = {"tokens_per_minute": 10**9, "requests_per_minute": 10**6}
        key = {"provider": "openai", "base_url": f"{sandbox.url}/v1", "env": "STUDY_KEY", "limits": limits}
        models = {role: {"key": "study", "name": role, "price": dict(PRICE)} for role in ("agent", "user", "judge")}
        config = folder / "tokenfloor.yaml"
        config.write_text(yaml.safe_dump({"keys": {"study": key}, "models": models}))
        with subprocess.Popen(worker_command(config, STANDING_QUEUE, DEFAULT_CAPACITY), stdout=sys.stderr) as worker:
            try:
                asyncio.run(_worker_arrives(redis_url))
                yield Bench(folder, config)
            finally:
                worker.terminate()


async def _worker_arrives(redis_url: str) -> None:
    async with connected(redis_url) as db, asyncio.timeout(RUN_SECONDS):
        while not await standing_workers(db):
            await asyncio.sleep(0.1)


def study(bench: Bench, calibrating: Sequence[Task], scored: Sequence[Task]) -> Results:
    on_all = bench.play("all-kinds", calibrating)
    on_like = {task.kind: [like for like in calibrating if like.kind == task.kind] for task in scored}
    earlier = {kind: bench.play(f"kind-{n}", tasks) for n, (kind, tasks) in enumerate(on_like.items())}
    return {
        "Uncalibrated": {t: bench.play(f"raw-{t.name}", [t]) for t in scored},
        "Calibrated on all kinds": {t: bench.play(f"all-{t.name}", [t], on_all) for t in scored},
        "Calibrated on the same kind": {t: bench.play(f"like-{t.name}", [t], earlier[t.kind]) for t in scored},
    }


def tables(results: Results, config: Config) -> Iterator[str]:
    def of_runs(measure: Measure) -> Columns:
        return [{task: score(run).whole[measure] for task, run in runs.items()} for runs in results.values()]

    costs = of_runs("cost_usd")
    yield from _head("Before the run", results)
    yield _row("**Cost**", costs)
    yield from (_row(f"Cost, {part}", costs, part) for part in (*CONTENTS, *DOCUMENT_BYTES, *TOOLS))
    yield _row("Input tokens", of_runs("input_tokens"))
    yield _row("Output tokens", of_runs("output_tokens"))
    given = [{task: given_the_text(run, config) for task, run in runs.items()} for runs in results.values()]
    yield ""
    yield from _head("Given the run's text", results)
    yield _row("**Input tokens**", given)
    yield from (_row(f"Input tokens, {part}", given, part) for part in CONTENTS)


def given_the_text(run: Archive, config: Config) -> Pair:
    """The planner's count of the very prompts that were sent, by the rates that the run's plan had."""
    earlier = run.manifest.plan.calibrated_from
    past = earlier and calibration_from(Archive(run.folder.with_name(earlier)), config)
    arm = ArmEstimate(None, run.manifest.suite, config, past, Assumptions((), earlier), None)
    pairs = [
        (estimate.prefix_tokens + size.at(estimate.rates).tokens, counted)
        for played in sample_of(run)
        for caller, estimate in arm.roles.items()
        for size, counted in rebuilt(caller, arm.prompts, played)
    ]
    assert len(pairs) == run.summary.usage.calls
    return Pair(planned=sum(planned for planned, _ in pairs), actual=sum(counted for _, counted in pairs))


def _head(title: str, results: Results) -> tuple[str, str]:
    return f"| {title} | {' | '.join(results)} |", "|---" * (len(results) + 1) + "|"


def _row(label: str, columns: Columns, part: str = "") -> str:
    errors = (errors_of({t.name: pair for t, pair in pairs.items() if not part or part in t.kind}) for pairs in columns)
    return f"| {label} | {' | '.join(' / '.join(error_cells(found)[1:]) for found in errors)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer", type=Path, help="a folder with tokenizer.json and tokenizer_config.json")
    parser.add_argument("--trial", action="store_true", help="keep the scored families unseen, for tuning")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="copy every run's archive to FOLDER/runs")
    options = parser.parse_args()
    calibrating, scored = map(tasks_of, (CALIBRATING[:1], CALIBRATING[1:]) if options.trial else (CALIBRATING, SCORED))
    provider = CountingProvider(options.tokenizer, [*calibrating, *scored])
    with TemporaryDirectory() as name, bench_for(provider, Path(name)) as bench:
        print(*tables(study(bench, calibrating, scored), load_config(bench.config)), sep="\n")
        for runs in Path(name).glob("*/runs") if options.keep else ():
            shutil.copytree(runs, options.keep / "runs", dirs_exist_ok=True)


if __name__ == "__main__":
    main()
