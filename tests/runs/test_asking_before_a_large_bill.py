"""A plan above `ask_above_usd` needs a yes, and a run with no cap stops far past its plan."""

import io
import sys
from collections import Counter

import pytest

from tests.support.in_process import load
from tests.support.mock_provider import RawResponse
from tests.support.project import Project, config_for, suite_of
from tokenfloor.cli.confirm import confirming_cost
from tokenfloor.core.errors import InputError
from tokenfloor.runs import consent, service, start
from tokenfloor.runs.options import RunOptions
from tokenfloor.store.connection import connected
from tokenfloor.store.run import RunStore

JUDGE = {"model": "judge", "rubric": "5: right.", "max_tokens": 100}


@pytest.fixture
def dear(sandbox):
    config, suite = load(config_for(sandbox(), ask_above_usd=0.0001), suite_of(5))
    return start.freeze(suite, config, "trial")


def test_a_yes_a_cap_or_the_environment_lets_a_dear_plan_start(dear, monkeypatch):
    with pytest.raises(consent.ConsentNeeded, match=r"(?s)5 conversations.*--yes"):
        consent.check_plan(dear, RunOptions())
    consent.check_plan(dear, RunOptions(yes=True))
    consent.check_plan(dear, RunOptions(max_cost_usd=1))
    monkeypatch.setenv("TOKENFLOOR_YES", "0")
    with pytest.raises(consent.ConsentNeeded):
        consent.check_plan(dear, RunOptions())
    monkeypatch.setenv("TOKENFLOOR_YES", "1")
    consent.check_plan(dear, RunOptions())


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("typed", "starts"), [("y\n", True), ("YES\n", True), ("\n", False), ("", False)])
def test_a_terminal_is_asked(dear, monkeypatch, typed, starts):
    monkeypatch.setattr(sys, "stdin", Terminal(typed))
    monkeypatch.setattr(sys, "stderr", Terminal())
    if starts:
        assert confirming_cost(lambda options: consent.check_plan(dear, options) or options.yes, RunOptions())
    else:
        with pytest.raises(InputError, match="Not started"):
            confirming_cost(lambda options: consent.check_plan(dear, options), RunOptions())
    assert sys.stderr.getvalue().endswith("($0.0001).\nGo ahead? [y/N] ")


async def test_a_submission_needs_a_yes_too(sandbox, redis_url):
    config, suite = load(config_for(sandbox(), ask_above_usd=0.0001), suite_of(5))
    async with connected(redis_url) as db:
        with pytest.raises(consent.ConsentNeeded):
            await service.submit_run(db, suite, config, "trial", RunOptions(), code_at_hand=False)


async def test_a_run_with_no_known_price_is_neither_asked_about_nor_limited(sandbox, redis_url):
    config = config_for(sandbox(), ask_above_usd=0)
    del config["models"]["agent"]["price"]
    config, suite = load(config, suite_of(5))
    manifest = start.freeze(suite, config, "trial")
    consent.check_plan(manifest, RunOptions())
    async with connected(redis_url) as db:
        await consent.renew_overrun_limit(run := RunStore(db, "trial"), manifest, RunOptions())
        assert (await run.header(), await run.totals()) == ({}, Counter())


@pytest.mark.slow
def test_a_run_far_over_its_plan_stops_and_resume_and_judge_ask(tmp_path, redis_url, sandbox):
    choice = {"message": {"role": "assistant", "content": "Hello."}, "finish_reason": "stop"}
    costly = RawResponse(200, body={"choices": [choice], "usage": {"prompt_tokens": 500_000, "completion_tokens": 0}})
    provider = sandbox(intercept=lambda *_: costly)  # a dollar a call
    config = config_for(provider, redis_url=redis_url, ask_above_usd=2.5)
    with Project(tmp_path, config, suite_of(1, turns=8)) as project:
        stopped = project.cli("run", "suite.yaml", "--id", "trial", "--workers", 1)
        assert (stopped.status, len(provider.books.calls)) == (3, 3)
        assert "tokenfloor resume trial --yes" in stopped.stdout
        refused = project.cli("resume", "trial")
        assert (refused.status, len(provider.books.calls)) == (2, 3)
        assert "about $8.00 in all" in refused.stderr
        assert project.cli("resume", "trial", "--yes", "--workers", 1).status == 0

        project.write(config | {"ask_above_usd": 0}, suite_of(1, turns=8, judge=JUDGE))
        judged = project.cli("judge", "trial", "--suite", "suite.yaml")
        assert (judged.status, len(provider.books.calls), "--yes" in judged.stderr) == (2, 8, True)
