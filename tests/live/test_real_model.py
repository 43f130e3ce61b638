"""A small suite against a real model behind llama.cpp, over each OpenAI API. `make test-live` serves it."""

import json
import os
import re
import subprocess
import sysconfig
import urllib.request
from collections import Counter
from pathlib import Path

import pytest

pytestmark = [pytest.mark.live, pytest.mark.timeout(600), pytest.mark.parametrize("api", ["responses", "chat"])]

CONFIG = """\
keys:
  local: {{provider: openai, base_url: "{url}"}}
models:
  small: {{key: local, name: smollm2, api: {api}, price: {{input: 1, output: 2}}}}
"""
SUITE = """\
name: live
agent: {{model: small, system: You are a travel agent. Answer in one sentence., temperature: 0, {agent_cap}}}
user: {{model: small, max_tokens: 20, accept_cut_off: true, temperature: 0}}
judge: {{model: small, rubric: "5: helpful. 1: unhelpful.", max_tokens: {judge_tokens}, temperature: 0}}
scenarios:
  - id: paris
    goal: Find out what to see in the capital of France.
    turns: 2
    script:
      1: What is the capital of France?
    checks:
      - {{contains: Paris}}
"""


@pytest.fixture
def url():
    return os.environ.get("TOKENFLOOR_LIVE_URL") or pytest.fail("Run this with `make test-live`.", pytrace=False)


def server_counts(url):
    with urllib.request.urlopen(url.removesuffix("/v1") + "/metrics") as response:
        counters = re.findall(r"^llamacpp:(\w+_total) (\S+)$", response.read().decode(), re.MULTILINE)
    return Counter({name: float(value) for name, value in counters})


def tokenfloor(folder, *arguments):
    program = Path(sysconfig.get_path("scripts")) / "tokenfloor"
    result = subprocess.run([program, *arguments, "--json"], cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode in (0, 1, 3) and result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)


def run_and_audit(folder, url, api, judge_tokens=100, agent_cap="max_tokens: 30, accept_cut_off: true"):
    """Runs the suite, and holds its ledger and its summary against the server's own counters."""
    (folder / "tokenfloor.yaml").write_text(CONFIG.format(url=url, api=api))
    (folder / "suite.yaml").write_text(SUITE.format(judge_tokens=judge_tokens, agent_cap=agent_cap))
    before = server_counts(url)
    status, summary = tokenfloor(folder, "run", "suite.yaml", "--id", "live")
    served = server_counts(url) - before
    _, rows = tokenfloor(folder, "ledger", "live")

    assert {row["status"] for row in rows} == {"ok"}
    used = sum((Counter(row["usage"]) for row in rows), Counter())
    # The server counts the prompt tokens that it computed, which leaves out those that it had cached.
    assert used["input_tokens"] - used["cache_read_tokens"] == served["prompt_tokens_total"] > 0
    assert used["output_tokens"] == served["tokens_predicted_total"] > 0
    assert summary["usage"]["calls"] == len(rows)
    assert {name: summary["usage"][name] for name in used} == used
    return status, summary, Counter(row["role"] for row in rows)


def test_a_suite_runs_to_its_report_with_a_ledger_equal_to_the_servers_count(tmp_path, url, api):
    _, summary, calls = run_and_audit(tmp_path, url, api)
    assert (calls["agent"], calls["user"]) == (2, 1)
    assert calls["judge"] >= 3
    # So small a judge may or may not finish its JSON. Either way, every turn is accounted for.
    assert summary["scores"]["scored"] + summary["scores"]["unscored"] >= 2
    assert sum(summary["conversations"][status] for status in ("passed", "failed", "errored")) == 1

    _, report = tokenfloor(tmp_path, "report", "live", "--html", "report.html")
    assert (report["conversations"], report["usage"]) == (summary["conversations"], summary["usage"])
    assert "What is the capital of France?" in (tmp_path / "report.html").read_text("utf-8")


def test_a_judge_that_is_cut_off_leaves_turns_unscored_and_fails_nobody(tmp_path, url, api):
    status, summary, calls = run_and_audit(tmp_path, url, api, judge_tokens=3)
    assert summary["scores"]["scored"] == 0
    assert summary["scores"]["unscored"] >= 2
    assert calls["judge"] == 6  # two turns and the verdict, each asked for twice
    assert (summary["conversations"]["failed"], summary["conversations"]["errored"], status) == (0, 1, 3)


def test_an_agent_that_is_cut_off_is_not_graded(tmp_path, url, api):
    """Over Responses, llama.cpp calls such a reply "completed"."""
    status, summary, calls = run_and_audit(tmp_path, url, api, judge_tokens=3, agent_cap="max_tokens: 2")
    assert calls == {"agent": 1}
    assert (summary["conversations"]["failed"], summary["conversations"]["errored"], status) == (0, 1, 3)
