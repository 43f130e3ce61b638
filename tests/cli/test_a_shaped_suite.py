"""A suite with a greeting, a history, a user with tools and listed criteria, through each command that reads it."""

import json

import pytest

from tests.support.books import calls_by, said
from tests.support.browser import page  # noqa: F401
from tests.support.mock_provider import Answer
from tests.support.project import Project, config_for, suite_of


@pytest.mark.slow
def test_it_is_planned_run_reported_and_judged_again(sandbox, redis_url, tmp_path, page):  # noqa: F811
    def respond(body):
        if body["model"] == "user":
            return "It is lit." if said(body).role == "tool" else Answer(tool_calls=[("press", {"button": "red"})])
        return None

    history = [{"role": "user", "content": "My lamp is dark. " * 200}, {"role": "assistant", "content": "Press red."}]
    scenario = {"id": "a", "goal": "Mend it.", "history": history, "turns": 3, "criteria": ["Is kind.", "Is brief."]}
    scenario["checks"] = [{"python": "lamp:check", "pass_score": 0.5}]
    user = {"model": "user", "tools": [{"name": "press", "result": "a click"}]}
    suite = suite_of(
        [scenario], agent={"greeting": "Hello."}, user=user, judge={"model": "judge", "rubric": "Be fair."}
    )
    provider = sandbox(respond=respond)
    (tmp_path / "lamp.py").write_text("def check(conversation):\n    return 0.75\n")
    with Project(tmp_path, config_for(provider, redis_url=redis_url), suite) as project:
        assert project.run().json["conversations"]["passed"] == 1
        used = project.archive().summary.usage
        planned = project.cli("plan", "suite.yaml", "--json").json
        assert planned["usage"]["calls"] == used.calls
        assert planned["usage"]["input_tokens"] == pytest.approx(used.input_tokens, rel=0.1)

        printed = project.cli("report", "trial").stdout
        assert "Is brief." in printed and "0.75" in printed
        project.cli("report", "trial", "--html", "report.html")
        page.goto((tmp_path / "report.html").as_uri())
        page.click(".rows tbody a")
        page.wait_for_selector(".transcript")
        shown = page.inner_text(".conversation")
        assert all(words in shown for words in ("Before turn 1", "User's call", "a click", "Is kind.", "scored 0.75"))

        project.write(suite=suite | {"scenarios": [scenario | {"criteria": ["Is kind.", "Is brief.", "Is right."]}]})
        again = project.cli("judge", "trial", "--suite", "suite.yaml", "--id", "again")
        assert again.status == 0, again.stderr
        (outcome,) = project.archive("again").outcomes()
    assert ([each.met for each in outcome.verdict.criteria], outcome.checks[0].score) == ([True] * 3, 0.75)
    assert all(words in json.dumps(calls_by("judge", provider)[-1].body) for words in ("Press red.", "a click"))
