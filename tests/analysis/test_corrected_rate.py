"""Every rating here is synthetic."""

import csv
import io
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from benchmarks import corrected_rates as benchmark
from tests.reports.builders import conversation_of, run_with
from tokenfloor.analysis import corrected_rate as corrected
from tokenfloor.core.errors import InputError
from tokenfloor.reports.contents import build_report
from tokenfloor.reports.csv import verdict_sheet
from tokenfloor.reports.sections import rates_section
from tokenfloor.spec.ratings import read_ratings

JUDGES = Path(__file__).parents[3] / "shared/data/judges"


def lenient_run():
    """The judge passes 60 of 100 and fails 20, and checks fail the rest. People fail the 20 named `wrong`."""
    kinds = [("right", "P", ())] * 40 + [("wrong", "P", ())] * 20 + [("bad", "F", ())] * 20 + [("broke", "F", [1])] * 20
    return run_with(
        [conversation_of(f"{kind}{n}", status, broken=broken) for n, (kind, status, broken) in enumerate(kinds)]
    )


def rate(run, size, days_ago=0):
    judge, judged = corrected.judged_conversations(run)
    chosen = corrected.sample_conversations(judged, size, 0)
    ratings = {name: {"a": int(judged[name].scenario.startswith("right"))} for name in chosen}
    corrected.save_rated_run(judge, corrected.rated_run(run, judged, ratings, datetime.now(UTC) - timedelta(days_ago)))


def report_of(run):
    report = build_report(run, lambda _: None, corrected.rated_runs)
    return report.judges[0].corrected[0], " ".join(map(str, rates_section(report).notes))


def test_a_lenient_judges_rate_is_corrected_and_checks_still_count():
    rate(run := lenient_run(), 50)
    found, words = report_of(run)
    assert found.pass_rate.low < 0.4 < found.pass_rate.high < found.judges_rate == 0.6
    assert "Allowing for the judge" in words and "old" not in words
    rate(run, 80)
    assert report_of(run)[0].pass_rate.value == pytest.approx(0.4)


def test_another_runs_ratings_are_said_to_be_old_and_give_a_wider_interval():
    rate(run := lenient_run(), 50, days_ago=45)
    found, words = report_of(replace(run, manifest=run.manifest.model_copy(update={"token": "later"})))
    assert "That calibration is old" in words and "45 days ago" in words
    assert found.pass_rate.high > report_of(run)[0].pass_rate.high


@pytest.mark.parametrize("borrowed", [False, True])
@pytest.mark.parametrize("fails_rated", [0, 1])
def test_ratings_of_passes_say_nothing_of_the_judges_fails(borrowed, fails_rated):
    """The judge fails 40% of the run, and people agree with every verdict that they see."""
    rated, passes = np.array([fails_rated, 50]), np.array([0, 50])
    value, low, high = corrected.prediction_powered(np.array([0.4, 0.6]), rated, passes, 100, borrowed)
    assert low < value == pytest.approx(0.6) and high > (0.8 if fails_rated else 0.999)


def test_a_few_ratings_correct_nothing():
    rate(run := lenient_run(), 3)
    assert report_of(run)[0].pass_rate is None


def test_the_sheet_hides_the_verdict_and_reads_back(tmp_path):
    judge, judged = corrected.judged_conversations(run := lenient_run())
    text = "".join(verdict_sheet(run, judge.rubric, dict([*judged.items()][:4]), ","))
    rows = list(csv.DictReader(io.StringIO(text[1:])))
    assert "On the whole" not in text and "asks 2" in rows[0]["conversation"]
    sheet = tmp_path / "a.csv"
    for cells, outcome in ((("Pass", "FAIL", "yes", ""), [1, 0, 1]), (("4", "", "", ""), None)):
        sheet.write_text(
            "id;Verdict\n" + "".join(f"{row['id']};{cell}\n" for row, cell in zip(rows, cells, strict=True))
        )
        if outcome:
            assert [each["a"] for each in read_ratings([sheet], judged).verdicts.values()] == outcome
        else:
            with pytest.raises(InputError, match="give pass or fail"):
                read_ratings([sheet], judged)


def test_with_every_conversation_rated_the_interval_is_wilsons():
    from statsmodels.stats.proportion import proportion_confint

    found = corrected.prediction_powered(np.array([0.4, 0.6]), np.array([20, 30]), np.array([5, 26]), 50)
    assert found == pytest.approx((31 / 50, *proportion_confint(31, 50, method="wilson")))


@pytest.mark.skipif(not JUDGES.exists(), reason="the judges' verdicts are not beside the repository")
def test_on_real_judges_it_covers_the_truth_and_is_no_wider_than_the_labels_alone():
    for groups in benchmark.read_groups(JUDGES).values():
        _, covers, width, labels_alone = benchmark.study(groups, 100, 2000).T
        assert covers.min() >= 0.93 and width.mean() <= labels_alone.mean()
