"""Evaluators, and the screening judge, as workers run them."""

import io
import json
from xml.etree import ElementTree

import pytest

from tests.support.books import assert_books_agree, calls_by, said
from tests.support.in_process import load, play
from tests.support.mock_provider import Answer, RawResponse
from tests.support.project import config_for, scripted, suite_of
from tokenfloor.analysis.comparison import Tolerance, compare
from tokenfloor.analysis.data import read_results
from tokenfloor.analysis.sides import side_of
from tokenfloor.core.errors import InputError
from tokenfloor.grading.evaluators import catalogue
from tokenfloor.planning.planner import workload_of
from tokenfloor.reports.contents import build_report, report_document
from tokenfloor.reports.html import report_page
from tokenfloor.reports.junit import report_junit
from tokenfloor.reports.markdown import report_markdown
from tokenfloor.reports.terminal import render_lines
from tokenfloor.reports.terminal_report import report_view
from tokenfloor.runs.options import Choice
from tokenfloor.runs.start import freeze

LOW, MEDIUM = {"clarification_appropriateness"}, {"clarification_appropriateness", "turn_coherence"}
ALL = MEDIUM | {"memory_recall_accuracy", "long_conversation_coherence", "goal_tracking"}


def answer(score, **more):
    return json.dumps({"reason": "Because.", "applies": "yes", "score": score, "verdict": "pass"} | more)


def scoring(reply, asked=None):
    def respond(body):
        if body["model"] == "judge":
            if asked is not None:
                asked.append(said(body).text)
            return reply
        return None

    return respond


def in_terminal(archive):
    report = build_report(read_results(archive), lambda _: None)
    return " ".join(" ".join(render_lines(report_view(report), io.StringIO())).split())


@pytest.mark.parametrize(("tier", "kept", "calls"), [("low", LOW, 6), ("medium", MEDIUM, 10), ("all", ALL, 16)])
async def test_a_tier_pays_only_for_what_it_keeps_as_planned(sandbox, redis_url, tier, kept, calls):
    provider = sandbox(respond=scoring(answer(4), asked := []))
    suite = suite_of(2, 3, evaluators={"preset": "conversational", "model": "judge", "budget_tier": tier})
    archive = await play(redis_url, config_for(provider), suite)

    found = archive.summary.evaluations
    assert (set(found.evaluators), set(found.dropped), found.score) == (kept, ALL - kept, 0.75)
    assert sum(total.weight for total in found.evaluators.values()) == pytest.approx(1)
    assert {key for key in ALL if any(catalogue()[key].definition.question[:25] in text for text in asked)} == kept
    billed = [row for row in archive.ledger() if row.role == "judge"]
    assert len(billed) == len(asked) == archive.manifest.plan.roles["judge"].calls == calls
    assert {row.evaluator for row in billed} == kept
    assert not any(row.evaluator for row in archive.ledger() if row.role == "agent")
    assert_books_agree(archive, provider)

    report = build_report(read_results(archive), lambda _: None)
    junit = "".join(report_junit(report))
    formats = [in_terminal(archive), report_markdown(report), "".join(report_page(report)), junit]
    for text in (*formats, json.dumps(report_document(report))):
        assert "0.75" in text and all(key in text for key in ALL)
    values = [each.get("value") for each in ElementTree.fromstring(junit.encode()).find("testsuite/properties")]
    assert values.count("dropped") == len(ALL - kept)
    assert "Plan against actual" in formats[0]


async def test_a_hybrids_calls_are_within_the_planned_range(sandbox, redis_url):
    """Code settles the conversation that breaks a `never_called` check, and the judge is asked about the other."""
    provider = sandbox(
        respond=lambda body: Answer("", tool_calls=[("wipe", {})]) if said(body).text == "bad says 1" else None
    )
    scenarios = [scripted(name, checks=[{"never_called": "wipe"}]) for name in ("good", "bad")]
    chosen = {"include": ["prohibited_actions"], "model": "judge"}
    written = suite_of(scenarios, agent={"tools": [{"name": "wipe", "result": "done"}]}, evaluators=chosen)
    config, suite = load(config_for(provider), written)
    planned = [group for group in workload_of(suite, config).groups if group.role == "judge"]
    archive = await play(redis_url, config_for(provider), written)
    assert [o.evaluations.results["prohibited_actions"].by for o in archive.outcomes()] == ["model", "code"]
    fewest, most = sum(group.fewest_calls for group in planned), sum(group.most_calls for group in planned)
    assert (fewest, archive.summary.roles["judge"].calls, most) == (0, 1, 2)


async def test_a_run_is_not_shown_as_done_while_its_evaluators_are_to_come(sandbox, redis_url):
    provider = sandbox()
    provider.intercept = lambda _, body: RawResponse(401, body="No.") if body["model"] == "judge" else None
    suite = suite_of(1, 2, evaluators={"include": ["fluency"], "model": "judge"})
    summary = (await play(redis_url, config_for(provider), suite)).summary
    assert (summary.state, summary.progress) == ("stopped", 0.5)


def test_flags_take_the_place_of_the_suites_choice(sandbox):
    stated = {"preset": "safety", "weights": {"violence": 9}, "model": "judge"}
    config, suite = load(config_for(sandbox()), suite_of(evaluators=stated))
    chosen = Choice(preset="conversational", budget_tier="low").of(suite)
    assert freeze(chosen, config, "trial").evaluators.weights == {"clarification_appropriateness": 1}
    with pytest.raises(InputError, match="no evaluator is left"):
        Choice(budget_tier="trivial").of(suite)
    _, gated = load(config_for(sandbox()), suite_of(gate={"evaluators": {"fluency": 0.5}}, evaluators=stated))
    with pytest.raises(InputError, match="'fluency', which is not chosen"):
        freeze(gated, config, "trial")


@pytest.mark.parametrize(
    ("key", "reply", "status", "problem"),
    [
        ("fluency", answer(4), "passed", ""),
        ("fluency", answer(3), "failed", "the evaluators' score, 0.5, is under 0.75; fluency"),
        ("similarity", answer(5), "errored", "none of the evaluators applies"),
    ],
)
async def test_a_pass_score_alone_decides(sandbox, redis_url, key, reply, status, problem):
    suite = suite_of([scripted("one", checks=[])], evaluators={"include": [key], "model": "judge", "pass_score": 0.75})
    (outcome,) = (await play(redis_url, config_for(sandbox(respond=scoring(reply))), suite)).outcomes()
    assert outcome.status == status and problem in "".join(outcome.problems)


async def test_resume_asks_again_only_what_was_unscored_and_telemetry_spans_both_starts(sandbox, redis_url):
    unread = catalogue()["fluency"].definition.question[:25]
    provider = sandbox(respond=lambda body: "Hm." if unread in json.dumps(body) else None)
    chosen = {"include": ["fluency", "relevance", "token_usage"], "model": "judge", "pass_score": 0.5}
    archive = await play(redis_url, config_for(provider), suite_of(evaluators=chosen))
    assert [(o.status, o.problems[0][:21]) for o in archive.outcomes()] == [("errored", "no score from fluency")]
    provider.respond = None
    archive = await play(redis_url, config_for(provider))
    (outcome,) = archive.outcomes()
    agent = archive.summary.roles["agent"]
    assert (outcome.status, agent.calls, archive.summary.roles["judge"].calls) == ("passed", 1, 4)
    assert outcome.evaluations.results["token_usage"].value == agent.input_tokens + agent.output_tokens


async def test_resume_asks_again_only_the_turn_that_was_unscored(sandbox, redis_url):
    provider = sandbox(respond=lambda body: "Hm." if "Score turn 2" in json.dumps(body) else answer(5))
    chosen = {"include": ["fluency"], "model": "judge", "pass_score": 0.9}
    archive = await play(redis_url, config_for(provider), suite_of(1, 2, evaluators=chosen))
    assert [o.problems for o in archive.outcomes()] == [("fluency left turns unscored, which could fail it",)]
    assert "Some turns are unscored: fluency (in 1 conversation)" in in_terminal(archive)
    provider.respond = scoring(answer(5))
    archive = await play(redis_url, config_for(provider))
    assert archive.summary.conversations.passed == 1
    assert [row.turn for row in archive.ledger() if row.evaluator] == [1, 2, 2, 2]


async def test_the_users_functions_run_in_the_host(sandbox, redis_url, tmp_path):
    code = "def half(c):\n    return len(c.turns) / 4\ndef broken(c):\n    raise KeyError('x')\n"
    (tmp_path / "mine.py").write_text(code)
    own = [{"python": "mine:half"}, {"python": "mine:broken"}]
    suite = suite_of(1, 2, evaluators={"own": own}, folder=str(tmp_path), gate={"evaluators": {"broken": 0.1}})
    summary = (await play(redis_url, config_for(sandbox()), suite)).summary
    assert [total.score for total in summary.evaluations.evaluators.values()] == [0.5, None]
    assert summary.exit_status == 3 and "mine:broken raised KeyError" in summary.reason


async def test_scores_gate_and_compare_but_never_across_sets(sandbox, redis_url):
    async def run(name, score, key):
        suite = suite_of(8, evaluators={"include": [key], "model": "judge"}, gate={"score": 0.5})
        return await play(redis_url, config_for(sandbox(respond=scoring(answer(score)))), suite, run_id=name)

    good, bad, other = await run("a", 5, "fluency"), await run("b", 1, "fluency"), await run("c", 1, "relevance")
    assert good.summary.exit_status == 0
    assert bad.summary.gate.reasons == ("the evaluators' score is 0, which is under 0.5",)
    a, b, c = (side_of(read_results(archive)) for archive in (good, bad, other))
    fell, apart = compare(a, b, Tolerance()), compare(a, c, Tolerance())
    assert (fell.evaluators["fluency"].difference, fell.gate.result) == (-1, "failed")
    assert (apart.evaluators, apart.evaluators_score, "evaluators" in apart.gate.checked) == ({}, None, False)
    assert "their scores are not compared" in "".join(apart.caveats)
    unread = side_of(read_results(await run("d", 0, "fluency")))
    assert compare(a, unread, Tolerance()).gate.result == "undecided"


async def test_the_screen_settles_high_scores_and_a_sample_measures_it(sandbox, redis_url):
    def respond(body):
        if body["model"] == "user":  # the screening model
            return answer(2 if "turn 1 " in said(body).text else 5)
        return answer(3) if body["model"] == "judge" else None

    provider = sandbox(respond=respond)
    judge = {"model": "judge", "rubric": "5: kind.", "screen": {"model": "user", "sample": 0.3}}
    archive = await play(redis_url, config_for(provider), suite_of(6, 4, judge=judge))
    scores = [score for outcome in archive.outcomes() for score in outcome.scores]
    judged = [score for score in scores if score.turn == 1 or score.sampled]
    assert 6 < len(judged) < 18
    assert all((s.by, s.score) == (("judge", 3) if s in judged else ("screen", 5)) for s in scores)
    assert (len(calls_by("user", provider)), len(calls_by("judge", provider))) == (24, len(judged) + 6)
    assert set(archive.summary.roles) == {"agent", "judge"}
    text = in_terminal(archive)
    assert f"settled {24 - len(judged)} of 24 turns alone" in text and "the judge scored 100% (" in text


async def test_only_a_simulated_user_can_be_set_apart(sandbox, redis_url):
    provider = sandbox(respond=scoring(answer(4, user_on_goal="no")))
    scenarios = [scripted("said"), {"id": "simulated", "goal": "Fly.", "turns": 1}]
    suite = suite_of(scenarios, user={"model": "user"}, judge={"model": "judge", "rubric": "5: kind."})
    archive = await play(redis_url, config_for(provider), suite)
    assert [outcome.verdict.user_kept_to_goal for outcome in archive.outcomes()] == [None, False]
    assert "left its goal in 1 conversation, which the gate still counts: simulated." in in_terminal(archive)
