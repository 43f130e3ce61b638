"""One figure has one name and one value, wherever it is shown."""

import asyncio
import io
import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal

import pytest

from tests.analysis.builders import graded, run_of
from tests.grading.evaluators.test_in_a_run import answer
from tests.grading.evaluators.test_judging_again import JUDGE, again
from tests.reports.builders import conversation_of, run_with
from tests.reports.commands import cli
from tests.support.browser import page  # noqa: F401
from tests.support.in_process import play, playing
from tests.support.mock_provider import RawResponse
from tests.support.project import config_for, scripted, suite_of
from tests.support.waiting import eventually
from tests.web.rig import TOKEN
from tokenfloor.analysis import analyse
from tokenfloor.analysis.comparison import compare
from tokenfloor.analysis.rates import pass_k
from tokenfloor.analysis.sides import side_of
from tokenfloor.core.summary import GateResult
from tokenfloor.reports.summary import gate_words, summary_view
from tokenfloor.reports.tables import runs_table
from tokenfloor.reports.terminal import render_lines
from tokenfloor.reports.wording import dollars, duration, share
from tokenfloor.runs.regrade import Changes
from tokenfloor.spec.config import Config
from tokenfloor.web.server import service_app, serving_in_thread
from tokenfloor.web.token import Token

STATUSES = ("passed", "failed", "errored", "ungraded")


def completion(text):
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    return RawResponse(200, body={"choices": [choice], "usage": {"prompt_tokens": 900, "completion_tokens": 40}})


async def play_four_runs(redis_url, sandbox):
    """The short scenario fails with low scores, so means over turns and over scenarios differ."""
    refusals = [RawResponse(400, body={"error": {"message": "not now"}})]

    def reply(_, body):
        asked = json.dumps(body["messages"])
        if body["model"] == "judge":
            return completion(answer(1, verdict="fail") if "forbidden" in asked else answer(5, verdict="pass"))
        if "short says" in asked and refusals:
            return refusals.pop()
        return completion("That is forbidden." if "short says" in asked and "Be kind" not in asked else "Gladly.")

    config = config_for(sandbox(intercept=reply))
    scenarios = [scripted("short", 1), scripted("long", 3), scripted("middling", 2)]
    await play(redis_url, config, suite_of(scenarios, judge=JUDGE, repeats=2), run_id="plain")
    arms = {"curt": {}, "kind": {"agent": {"system": "Be kind."}}}
    await play(redis_url, config, suite_of(scenarios, judge=JUDGE, arms=arms), run_id="arms")
    whole = await play(redis_url, config, suite_of(scenarios, judge=JUDGE), run_id="original")
    await again(redis_url, config, whole, "rejudged", Changes())

    endless = suite_of([*scenarios, scripted("endless", 200)], judge=JUDGE)
    async with playing(redis_url, config, endless, run_id="interrupted") as run:

        async def three_are_done():
            return (await run.summary()).conversations.done == 3

        await eventually(three_are_done)


def figures_in_json(summary):
    figures = {"pass rate": [], "mean score": [], "passed": [], "failed": [], "unfinished": []}
    for headline in summary["headline"]:
        counts = summary["arms"].get(headline["arm"], summary["conversations"])
        figures["pass rate"].append(share(headline["pass_rate"]))
        figures["mean score"].append(f"{headline['mean_score']:.2f}")
        unfinished = counts["total"] - sum(counts[status] for status in STATUSES)
        for name, count in (("passed", counts["passed"]), ("failed", counts["failed"]), ("unfinished", unfinished)):
            figures[name] += [str(count)] * bool(count)
    return figures


def figures_in_text(text):
    """Every figure under each name, so that one more, such as a rate over all arms, is a difference too."""
    patterns = {"pass rate": r"Pass rate(?: so far)? ([\d.]+%)", "mean score": r"Mean score (\d\.\d\d)"}
    patterns |= {name: rf"\b([1-9]\d*) {name}" for name in ("passed", "failed", "unfinished")}
    return {name: re.findall(pattern, text) for name, pattern in patterns.items()}


def flat(text):
    return " ".join(text.replace("\\$", "$").replace("|", " ").split())


@pytest.mark.slow
def test_the_terminal_the_pages_and_the_json_agree_on_every_headline_figure(page, redis_url, sandbox, tmp_path):  # noqa: F811
    with ThreadPoolExecutor() as thread:
        thread.submit(asyncio.run, play_four_runs(redis_url, sandbox)).result()
    server, documents, shown = Config(keys={}, models={}, redis_url=redis_url), {}, {}
    with serving_in_thread(service_app, server, 0, Token(TOKEN, True)) as address:
        page.goto(f"{address}/?token={TOKEN}")
        for run in ("plain", "arms", "interrupted", "rejudged"):
            summary = documents[run] = cli(tmp_path, "report", run, "--json", "--html", "report.html").json
            status = cli(tmp_path, "status", run, "--json").json
            assert status.items() <= summary.items()
            for headline, arm in zip(summary["headline"], summary["analysis"]["arms"], strict=True):
                assert (headline["pass_rate"], headline["mean_score"]) == (
                    arm["pass_rate"]["value"],
                    arm["score"]["value"],
                )

            texts = shown[run] = {
                "summary": cli(tmp_path, "status", run).stdout,
                "report": cli(tmp_path, "report", run).stdout,
                "markdown": cli(tmp_path, "report", run, "--markdown").stdout,
            }
            page.goto((tmp_path / "report.html").as_uri())
            texts["page"] = " ".join(page.locator(".verdicts, .sides, .tiles").all_inner_texts())
            page.goto(f"{address}/#/runs/{run}")
            texts["serve"] = page.inner_text(".run:has-text('Pass rate')")
            texts |= {where: flat(text) for where, text in texts.items()}

            for where, text in texts.items():
                assert figures_in_text(text) == figures_in_json(summary), f"{run}, {where}: {text}"
                assert dollars(Decimal(str(summary["cost_usd"]))) in text, (run, where)
                assert duration(summary["wall_seconds"]) in text, (run, where)
                assert ("Grading cost" in text) == (run == "rejudged"), (run, where)
        page.goto("about:blank")

    assert figures_in_json(documents["plain"])["pass rate"] == ["66.7%"]  # and not 4 of 5 conversations
    assert documents["plain"]["scores"]["mean"] == pytest.approx(11 / 3)  # and not 51 over 11 turns
    assert figures_in_json(documents["arms"])["pass rate"] == ["66.7%", "100%"]
    [comparison] = documents["arms"]["comparisons"]
    assert cli(tmp_path, "compare", "arms", "--json").json == comparison
    assert all(
        comparison["sentence"] in shown["arms"][where].replace("`", "") for where in ("report", "markdown", "page")
    )
    assert figures_in_json(documents["interrupted"])["unfinished"] == ["1"]
    assert documents["interrupted"]["analysis"]["arms"][0]["resolution"]["five_points"]["cost_usd"] is None

    original = cli(tmp_path, "status", "original", "--json").json
    assert documents["rejudged"]["original"] == {key: original[key] for key in ("run_id", "cost_usd", "wall_seconds")}
    for text in shown["rejudged"].values():
        assert f"cost {dollars(Decimal(str(original['cost_usd'])))}" in text
        assert f"took {duration(original['wall_seconds'])}" in text
    listed = flat(cli(tmp_path, "runs").stdout)
    assert "curt 2/3, kind 3/3" in listed and listed.count("grading $") == 1


@pytest.mark.parametrize(
    ("scenarios", "ks"),
    [
        (["PPP", *["F"] * 5], [1]),
        ([*["PPP"] * 19, "PFE"], [1, 2]),  # without the one that fails, three tries would seem easier than two
        ([*["PPF"] * 19, "PPE"], [1, 2, 3]),
    ],
)
def test_no_pass_k_comes_from_a_remnant_of_the_scenarios(scenarios, ks):
    assert list(pass_k([outcome for outcome, _ in graded(*scenarios)])) == ks


def test_a_comparison_and_its_baselines_report_agree_on_what_five_points_would_take():
    before, after = run_of(graded(*["PPF", "PPP"] * 10), "before"), run_of(graded(*["PFF", "PPP"] * 10), "after")
    reported, compared = analyse(before).arms[0].resolution, compare(side_of(before), side_of(after)).resolution
    assert compared.scenarios_for_five_points == reported.five_points.scenarios > 20
    assert compared.repeats_for_five_points == reported.five_points_by_repeats.repeats > 3
    of_repeats = compare(side_of(before, repeat=1), side_of(before, repeat=3)).resolution
    assert of_repeats.model_dump(exclude={"change"}) == compared.model_dump(exclude={"change"})


def test_an_unfinished_run_prices_nothing():
    finished = run_of(graded("P", "F", cost=1), wall=60)
    stopped = replace(finished, summary=finished.summary.model_copy(update={"state": "interrupted"}))
    needed = [analyse(run).arms[0].resolution.five_points for run in (finished, stopped)]
    assert needed[0].cost_usd and needed[0].minutes and (needed[1].cost_usd, needed[1].minutes) == (None, None)


def test_ungraded_is_never_shown_as_passed():
    summary = run_with([conversation_of("a", "U")]).summary.model_copy(update={"gate": GateResult(passed=True)})
    text = " ".join(render_lines(summary_view(summary, None, ""), io.StringIO()))
    assert "Ungraded" in text and "Passed" not in text and summary.exit_status == 0
    assert "ungraded" in list(runs_table([summary]))[1]
    assert gate_words(summary.model_copy(update={"gated_on_scores": True}))[0] == "Passed"
