"""A probe is a run of a few of a suite's scenarios. This chooses them, and works out how sure a plan from them is."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal
from statistics import fmean, stdev

from tokenfloor.archive import Archive
from tokenfloor.core.plan import ProbeResult
from tokenfloor.planning.calibration import Calibration
from tokenfloor.planning.pricing import price
from tokenfloor.planning.role_calibration import PlayedConversation
from tokenfloor.planning.sizes.named_results import ScriptReader
from tokenfloor.planning.suite.workload import scenario_bytes, suite_workload
from tokenfloor.spec.config import Config
from tokenfloor.spec.suite import Scenario, Suite

DEFAULT_CAP_USD = Decimal(5)
MIN_SCENARIOS, MAX_SCENARIOS = 3, 12
ONE_IN = 5  # of the suite's scenarios are played
GUESS_FACTOR = 2  # the cap leaves room for this many times the first plan, which is a guess
MIN_MARGIN = 0.05  # scenarios that all cost the same still leave the error of counting tokens

_TURN_BYTES = 2_000  # about what a turn adds to later prompts, beside the scenario's own text
_WARM_REPEATS = 100  # over which a cache's first write is spread
# Student's t for a two-sided 90% interval, by the number of scenarios.
_T_90 = dict(enumerate((6.31, 2.92, 2.35, 2.13, 2.02, 1.94, 1.89, 1.86, 1.83, 1.81, 1.80), 2))


def probe_suite(suite: Suite, guess_usd: Decimal, cap_usd: Decimal) -> Suite:
    """Return what a probe plays: one repeat of a few scenarios, in every arm. `guess_usd` is for the whole suite."""
    count = min(MAX_SCENARIOS, math.ceil(len(suite.scenarios) / ONE_IN))
    if each := guess_usd / (len(suite.scenarios) * suite.repeats):
        count = min(count, int(cap_usd / (GUESS_FACTOR * each)))
    scenarios = choose_scenarios(suite, max(MIN_SCENARIOS, count))
    return suite.model_copy(update={"scenarios": scenarios, "repeats": 1, "gate": None, "profile": None})


def choose_scenarios(suite: Suite, count: int) -> list[Scenario]:
    """Choose a stratified sample, the same each time.

    The scenarios are sorted by expected size and cut into equal groups. Each group gives one: of those whose tags the
    sample lacks most, the nearest to the group's middle.
    """
    reader, total = ScriptReader(suite.agent.tools), len(suite.scenarios)

    def size(scenario: Scenario) -> int:
        named = sum(len(row.text) for rows in reader.named(scenario).values() for row in rows)
        return scenario.last_turn * (scenario.last_turn * _TURN_BYTES + scenario_bytes(scenario) + named)

    ordered, count = sorted(suite.scenarios, key=size), min(count, total)
    lacking, chosen = Counter[str](), set[str]()  # by tag: its scenarios so far, less those that the sample stands for
    for number in range(count):
        group = ordered[number * total // count : (number + 1) * total // count]
        lacking.update(tag for scenario in group for tag in scenario.tags or [""])
        ranks = [
            (-fmean(lacking[tag] for tag in scenario.tags or [""]), abs(place - (len(group) - 1) / 2))
            for place, scenario in enumerate(group)
        ]
        best = group[ranks.index(min(ranks))]
        lacking.subtract(dict.fromkeys(best.tags or [""], len(group)))
        chosen.add(best.id)
    return [scenario for scenario in suite.scenarios if scenario.id in chosen]


def probe_result(archive: Archive, played: Sequence[PlayedConversation], margin: float | None = None) -> ProbeResult:
    """Sum up a probe. `played` are its conversations that ran to their end."""
    return ProbeResult(
        run_id=archive.manifest.run_id,
        scenarios=archive.manifest.scenario_count,
        conversations=archive.manifest.conversations,
        measured=len(played),
        spent_usd=archive.summary.cost_usd,
        state=archive.summary.state,
        margin=margin,
    )


def margin_of_error(past: Calibration, suite: Suite, config: Config) -> float | None:
    """Return the half-width of a 90% interval for the planned cost, as a part of it.

    Each of the probe's scenarios is planned by itself and compared with what it cost, so only the differences that a
    plan cannot foresee count. It is None unless the probe is a whole sample of this suite.
    """
    manifest, spent = past.archive.manifest, defaultdict[str, float](float)
    for one in past.played:
        spent[one.scenario.id] += sum(float(row.cost_usd or 0) for row in one.rows)
    scenarios = choose_scenarios(suite, manifest.scenario_count)
    is_sample = len(past.played) == manifest.conversations and spent.keys() == {each.id for each in scenarios}
    if not is_sample or len(scenarios) not in _T_90:
        return None
    alone = (suite.model_copy(update={"scenarios": [each], "repeats": _WARM_REPEATS}) for each in scenarios)
    planned = [float(price(suite_workload(each, config, past)).cost_usd or 0) for each in alone]
    actual = [spent[each.id] for each in scenarios]
    if not (sum(planned) and sum(actual)):
        return None
    misses = [a / fmean(actual) - p / fmean(planned) for a, p in zip(actual, planned, strict=True)]
    return round(max(MIN_MARGIN, _T_90[len(misses)] * stdev(misses) / math.sqrt(len(misses))), 2)
