"""`keys what-if`, for a suite or for an archived run."""

from dataclasses import replace

from tokenfloor.core.errors import InputError
from tokenfloor.core.plan import WhatIf
from tokenfloor.planning.calibration.facts import Calibration
from tokenfloor.planning.suite.voices import BEST_EFFORT_HITS, CACHE_HIT_RATE
from tokenfloor.planning.suite.workload import suite_workload
from tokenfloor.planning.what_if import what_if
from tokenfloor.runs.archive import Archive
from tokenfloor.runs.earlier import DAMAGE, calibration_from
from tokenfloor.runs.planned import calibrated
from tokenfloor.spec.config import Config
from tokenfloor.spec.suite import Suite

WORKING_HITS = 0.75  # with fewer, caching is taken to be off or broken


def what_if_for_suite(suite: Suite, config: Config, minutes: float | None) -> WhatIf:
    answer, notices = calibrated(suite, config, lambda past: _answer(suite, config, past, minutes))
    return answer.model_copy(update={"notices": (*notices, *answer.notices)})


def what_if_for_run(archive: Archive, config: Config, minutes: float | None) -> WhatIf:
    manifest, summary = archive.manifest, archive.summary
    if summary.imported or manifest.suite.recorded:
        raise InputError(f"Run {summary.run_id!r} did not play its conversations. Name a run that did, or a suite.")
    for name in manifest.suite.all_model_names():
        if name not in config.models or config.models[name].name != manifest.models[name].name:
            raise InputError(
                f"Run {summary.run_id!r} had {manifest.models[name].name!r} as model {name!r}, and {config.path} "
                "does not. Give its config with --config, or name a suite."
            )
    suite = manifest.suite.model_copy(update={"scenarios": list(archive.scenarios())})
    try:
        answer = _answer(suite, config, calibration_from(archive, config), minutes)
    except DAMAGE:
        raise InputError(f"The archive in {archive.folder} is damaged. Name another run, or a suite.") from None
    return answer.model_copy(update={"took_seconds": summary.wall_seconds if summary.complete else None})


def _answer(suite: Suite, config: Config, past: Calibration | None, minutes: float | None) -> WhatIf:
    workload = suite_workload(suite, config, past)
    unheld = {name: key.model_copy(update={"hold_to": None}) for name, key in config.keys.items()}
    alone = suite_workload(suite, config.model_copy(update={"keys": unheld}), past and replace(past, left_by_others=1))
    cold = {
        assumption.name.partition(" ")[0]  # without its arm
        for assumption in workload.assumptions
        if CACHE_HIT_RATE in assumption.name and float(assumption.value or 0) < WORKING_HITS
    }
    cached = suite_workload(suite, config, past, [f"{name}={BEST_EFFORT_HITS}" for name in cold]) if cold else None
    return what_if(workload, alone, cached, minutes)
