"""Grading an archived run again, and the `evaluators` command."""

import json

import pytest
from typer.testing import CliRunner

from tests.grading.evaluators.test_in_a_run import answer, scoring
from tests.support.books import calls_by
from tests.support.in_process import load, play
from tests.support.project import SECRET, Project, config_for, scripted, suite_of
from tokenfloor.analysis.agreement import calibrate, judged_turns, save_calibration
from tokenfloor.analysis.data import read_results
from tokenfloor.app.run import RegradingStore
from tokenfloor.archive import Archive
from tokenfloor.cli.app import build_app
from tokenfloor.core.errors import InputError
from tokenfloor.grading.evaluators import catalogue
from tokenfloor.importing.run import import_run
from tokenfloor.runs.regrade import Changes, Regrading, regrade_cost
from tokenfloor.store.connection import connected

JUDGE = {"model": "judge", "rubric": "5: kind. 1: rude.", "max_tokens": 100}


async def again(redis_url, config, archive, run_id, changes):
    regrading = Regrading(archive, changes, load(config)[0], run_id)
    async with connected(redis_url) as db:
        await RegradingStore(db, regrading).create(regrading.manifest, regrading.suite.scenarios)
    graded = await play(redis_url, config, run_id=run_id)
    assert graded.summary.usage.calls == regrade_cost(regrading).calls
    return graded


def contents(archive):
    return {path.name: path.read_bytes() for path in archive.folder.iterdir()}


async def test_only_what_has_changed_is_paid_for(sandbox, redis_url):
    provider = sandbox(respond=scoring(answer(5)))
    config, chosen = config_for(provider), {"preset": "conversational", "budget_tier": "low"}
    suite = suite_of(2, 2, judge=JUDGE, evaluators=chosen, arms={"one": {}, "two": {"agent": {"system": "Be brief."}}})
    first = await play(redis_url, config, suite)
    before, provider.respond = contents(first), scoring(answer(2, verdict="fail"))

    strict = await again(redis_url, config, first, "strict", Changes(rubric="5: flawless."))
    assert (strict.summary.usage.calls, strict.summary.conversations.failed, strict.summary.scores.mean) == (12, 4, 2)
    assert (strict.summary.evaluations.score, strict.summary.judged_from) == (1, "trial")
    assert list(strict.transcripts()) == list(first.transcripts())
    assert [s.agent_tokens for s in read_results(strict).spend.values()] == [
        s.agent_tokens for s in read_results(first).spend.values()
    ]

    wider = await again(redis_url, config, first, "wider", Changes(budget_tier="medium"))
    assert (wider.summary.usage.calls, wider.summary.conversations.passed) == (4, 4)
    assert {key: total.score for key, total in wider.summary.evaluations.evaluators.items()} == {
        "clarification_appropriateness": 1,
        "turn_coherence": 0.25,
    }

    drift = await again(redis_url, config, first, "drift", Changes(preset="judge-quality", fresh=True))
    assert drift.summary.evaluations.evaluators["judge_drift"].score == 0.25

    checks = [{"contains": "sorry"}]
    _, checked = load(config, suite_of([scripted("case-0", checks=checks), scripted("else")], judge=JUDGE))
    rechecked = await again(redis_url, config, first, "checked", Changes(suite=checked))
    assert {o.scenario: o.status for o in rechecked.outcomes()} == {"case-0": "failed", "case-1": "passed"}
    assert rechecked.summary.usage.calls == 0 and "matches 1 of the run's 2" in rechecked.summary.notices[0]
    assert (len(calls_by("agent", provider)), contents(first)) == (8, before)


async def test_unscored_turns_leave_the_gate_undecided_and_alone_are_asked_again(sandbox, redis_url):
    provider = sandbox(respond=lambda body: "Hm." if "Score turn 2" in json.dumps(body) else answer(5))
    config, chosen = config_for(provider), {"include": ["fluency"], "model": "judge"}
    suite = suite_of(1, 2, evaluators=chosen, gate={"score": 0.9})
    first = await play(redis_url, config, suite)
    assert first.summary.exit_status == 3 and "fluency left turns unscored" in first.summary.reason
    provider.respond = scoring(answer(5))
    second = await again(redis_url, config, first, "second", Changes(suite=load(config, suite)[1]))
    assert (second.summary.usage.calls, second.summary.exit_status) == (1, 0)


async def test_a_judge_is_held_to_peoples_ratings_under_the_same_rubric(sandbox, redis_url):
    config = config_for(sandbox(respond=scoring(answer(5))))
    first = await play(redis_url, config, suite_of(2, 2, judge=JUDGE))
    instrument, turns = judged_turns(read_results(first))
    ratings = {turn.id: {"rater": score} for turn, score in zip(turns, (5, 5, 5, 2), strict=True)}
    save_calibration(instrument, calibrate(turns, ratings, "trial", "judge", first.summary.created_at))
    for name, rubric, matched in (("same", None, 0.75), ("other", "5: brief.", None)):
        graded = await again(redis_url, config, first, name, Changes(preset="judge-quality", rubric=rubric))
        assert graded.summary.evaluations.evaluators["calibration_accuracy"].score == matched


@pytest.fixture
def imported(tmp_path):
    """With uneven repeats, and no grades."""
    said = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."}]
    rows = [
        {"id": name, "messages": [*said, {"role": "user", "content": f"No. {n}"}, said[1]]}
        for n, name in enumerate("aab")
    ]
    (tmp_path / "chats.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Archive(import_run([tmp_path / "chats.jsonl"], "chats").folder)


async def test_evaluators_alone_measure_an_import_and_pass_nothing(sandbox, redis_url, imported):
    config = config_for(sandbox())
    summary = (await again(redis_url, config, imported, "measured", Changes(preset="telemetry"))).summary
    assert (summary.conversations.ungraded, summary.usage.calls, summary.exit_status) == (3, 0, 0)
    assert [key for key, total in summary.evaluations.evaluators.items() if total.scored] == ["error_rate"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (Changes(), "has no judge and no evaluators"),
        (Changes(rubric="5: kind."), "--rubric needs --model"),
        (Changes(rubric="5: kind.", model="jugde"), "no model 'jugde'"),
        (Changes(preset="safety"), "need a model"),
    ],
)
def test_what_cannot_be_judged_is_refused(sandbox, imported, changes, words):
    with pytest.raises(InputError, match=words):
        Regrading(imported, changes, load(config_for(sandbox()))[0], "new")


async def test_the_command_stops_at_its_cap_and_the_run_is_resumed(sandbox, redis_url, imported, tmp_path):
    provider = sandbox()
    config = config_for(provider, redis_url=redis_url)
    (tmp_path / "rubric.txt").write_text("5: kind.")
    with Project(tmp_path, config) as project:
        options = ("--rubric", "rubric.txt", "--model", "judge", "--max-cost", 0.015, "--workers", 1, "--json")
        capped = project.cli("judge", "chats", "--id", "judged", *options)
    assert (capped.status, capped.json["state"]) == (3, "capped") and 0 < capped.json["cost_usd"] <= 0.015
    assert 0 < capped.json["progress"] < 1
    archive = await play(redis_url, config, run_id="judged", max_cost_usd=1)
    assert [(o.conversation, o.status) for o in archive.outcomes()] == [(n, "passed") for n in ("a", "a#2", "b")]
    assert archive.summary.usage.calls == len(provider.books.answered) == 9


def command(*arguments):
    result = CliRunner().invoke(build_app(), ["evaluators", *arguments, "--json"], catch_exceptions=False)
    return result.exit_code, json.loads(result.stdout)


def test_the_list_prices_a_suite_and_check_asks_the_judge(sandbox, redis_url, tmp_path, monkeypatch):
    bad = catalogue()["fluency"].definition.examples.bad.agent.split()[:3]
    provider = sandbox(respond=lambda body: answer(1 if " ".join(bad) in json.dumps(body) else 5))
    Project(tmp_path, config_for(provider, redis_url=redis_url), suite_of(2, 3, judge=JUDGE))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SANDBOX_KEY", SECRET)
    assert len(command()[1]["evaluators"]) == 60

    _, priced = command("--suite", "suite.yaml", "--preset", "conversational", "--budget-tier", "medium")
    assert [(each["tier"], each["price"]["calls"]) for each in priced["evaluators"]] == [("low", 6), ("medium", 4)]
    assert (priced["chosen"]["calls"], len(priced["dropped"]), provider.books.calls) == (10, 3, [])
    assert priced["chosen"]["cost_usd"] > 0

    status, checked = command("check", "fluency", "relevance", "--suite", "suite.yaml")
    assert {each["key"]: each["told_apart"] for each in checked["checks"]} == {"fluency": True, "relevance": False}
    assert (status, checked["calls"]) == (1, 4)
    status, capped = command("check", "--model", "judge", "--max-cost", "0.001")
    assert (status, capped["calls"]) == (3, 0) and "cap" in capped["stopped"]


async def test_an_empty_answer_in_a_recording_fails_whatever_the_judge_would_say(sandbox, redis_url, tmp_path):
    said = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": ""}]
    (tmp_path / "chats.jsonl").write_text(json.dumps({"id": "silent", "messages": said}) + "\n")
    archive = Archive(import_run([tmp_path / "chats.jsonl"], "chats").folder)
    config = config_for(sandbox(respond=scoring(answer(5))))
    (outcome,) = (
        await again(redis_url, config, archive, "judged", Changes(model="judge", rubric="5: kind."))
    ).outcomes()
    assert (outcome.status, outcome.problems) == ("failed", ("turn 1: the agent said nothing",))
