"""`run --failed` and `run --reuse`: what is taken from an earlier run, and what is played again."""

import pytest

from tests.support.books import calls_by
from tests.support.project import Project, config_for, scripted, suite_of
from tokenfloor.runs.fingerprint import fingerprint
from tokenfloor.runs.start import freeze
from tokenfloor.spec.config import load_config
from tokenfloor.spec.suite import load_suite

JUDGE = {"model": "judge", "rubric": "5: kind. 1: rude.", "per_turn": False}
PASS = '{"reason": "Because.", "score": 5, "verdict": "pass"}'


@pytest.mark.slow
def test_each_run_pays_only_for_what_changed(sandbox, redis_url, tmp_path):
    provider = sandbox(respond=lambda body: PASS if body["model"] == "judge" else None)
    suite = suite_of(3, judge=dict(JUDGE))
    with Project(tmp_path, config_for(provider, redis_url=redis_url), suite) as project:

        def run(run_id, *options):
            project.write(suite=suite)
            before = [len(calls_by(role, provider)) for role in ("agent", "judge")]
            done = project.cli("run", "suite.yaml", "--id", run_id, "--workers", 1, "--json", *options)
            assert done.json["state"] == "finished", done.stderr
            calls = [len(calls_by(role, provider)) - n for role, n in zip(("agent", "judge"), before, strict=True)]
            return calls, {o.scenario: (o.status, o.reused_from) for o in project.archive(run_id).outcomes()}

        run("a")
        suite["scenarios"][0]["script"] = {1: "Something new"}
        suite["scenarios"][1]["checks"] = [{"contains": "forbidden"}]
        outcomes = {"case-0": ("passed", None), "case-1": ("failed", "a"), "case-2": ("passed", "a")}
        assert run("b", "--reuse", "a") == ([1, 1], outcomes)
        said = "Reused 2 of 3 conversations from a. Played again: 1 (the scenario changed)."
        assert said in project.archive("b").summary.notices
        suite["judge"]["rubric"] = "Be strict."
        assert run("c", "--reuse", "b") == ([0, 3], outcomes | {"case-0": ("passed", "b")})
        assert run("d", "--failed", "c") == ([1, 1], {"case-1": ("failed", None)})
        assert project.archive("d").manifest.failed_in == project.archive("c").manifest.token
        project.cli("judge", "b", "--suite", "suite.yaml", "--id", "judged", "--workers", 1)
        assert [each.reused_from for each in project.archive("judged").outcomes()] == [None, "a", "a"]
        suite["agent"]["system"] = "Be kind."
        assert run("e", "--reuse", "c")[0] == [3, 3]


def test_the_fingerprint_follows_data_and_variables_but_not_the_suite_or_logs(sandbox, tmp_path, monkeypatch):
    suite = suite_of() | {"agent": {"model": "agent", "command": ["sh", "agent.sh"]}}
    project = Project(tmp_path, config_for(provider := sandbox()), suite)
    (tmp_path / "agent.sh").write_text("echo $TONE $SHOP_KEY $KEYWORDS")
    (tmp_path / "data").mkdir()

    def taken():
        config = load_config(tmp_path / "tokenfloor.yaml")
        loaded = load_suite(tmp_path / "suite.yaml", config)
        return fingerprint(loaded, config, freeze(loaded, config, "trial")).items()

    monkeypatch.setenv("SANDBOX_KEY", "sk-any")
    first = taken()
    project.write(suite=suite | {"scenarios": [scripted("other")]})
    (tmp_path / "agent.log").write_text("Started.")
    monkeypatch.setenv("SHOP_KEY", "secret")
    assert taken() == first
    (tmp_path / "data" / "orders.csv").write_text("1041,late")
    monkeypatch.setenv("TONE", "curt")
    monkeypatch.setenv("KEYWORDS", "refund")
    config = config_for(provider, key={"headers": {"anthropic-beta": "context-1m"}})
    project.write(config)
    changed = {"data/orders.csv", "the variable TONE", "the variable KEYWORDS"}
    changed |= {f"model {role!r}" for role in config["models"]}
    assert {name for name, _ in taken() ^ first} == changed


@pytest.mark.slow
def test_an_own_agent_is_reused_until_its_data_changes(sandbox, redis_url, tmp_path):
    code = tmp_path / "code"
    code.mkdir()
    (code / "own.py").write_text("def reply(turn):\n    return 'Hello.'\n\ndef setup(*_, **__):\n    pass\n")
    budget = {"input_tokens": 100, "output_tokens": 10}
    agent = {"model": "agent", "python": "own:reply", "setup": "own:setup", "budget": budget}
    suite = suite_of(1, 2, folder="code") | {"agent": agent}
    with Project(tmp_path, config_for(sandbox(), redis_url=redis_url), suite) as project:
        assert project.run("a").json["conversations"]["passed"] == 1
        project.cli("run", "suite.yaml", "--id", "b", "--workers", 1, "--reuse", "a")
        assert [(o.status, o.reused_from) for o in project.archive("b").outcomes()] == [("passed", "a")]
        first, reused = ([each.turns for each in project.archive(name).transcripts()] for name in "ab")
        assert reused == first
        (code / "orders.db").write_text("1041")
        again = project.cli("run", "suite.yaml", "--id", "c", "--workers", 1, "--reuse", "b")
        assert "Reused 0 of 1 conversations from b. Played again: 1 (orders.db changed)." in again.stderr
