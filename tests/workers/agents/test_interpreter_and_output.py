import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support.books import assert_books_agree, calls_by
from tests.support.in_process import load, play
from tests.support.project import SECRET, TOKENFLOOR, Project, config_for, scripted, suite_of
from tests.workers.agents.test_memory import resumed_before_turn_three, scenario
from tests.workers.agents.test_own_agents import ASK, by_name
from tokenfloor.core.errors import InputError
from tokenfloor.runs import code
from tokenfloor.spec.policy import Grant, RequiredAccess

RECORDS = f"""{ASK}
import importlib.util, sys
from concurrent.futures import ThreadPoolExecutor
from tokenfloor.cassettes import current, recorded

@recorded(read_only=True)
def look_up(name) -> str:
    return f"{{name}} on {{current().clock:%A}}"

def reply(turn):
    ask(turn)
    ours = [name for name in ("pydantic", "redis", "tokenfloor_workers") if importlib.util.find_spec(name)]
    return f"{{ThreadPoolExecutor().submit(look_up, 'P7').result()}} {{ours}} {{sys.version_info[1]}}"
"""


def python_39():
    found = [shutil.which("python3.9"), *Path.home().glob(".pyenv/versions/3.9.*/bin/python")]
    works = (path for path in found if path and not subprocess.run([path, "-V"], capture_output=True).returncode)
    return next(works, None) or pytest.skip("needs python3.9")


@pytest.mark.parametrize("minor", [9, sys.version_info.minor])
async def test_a_bare_environment_records_tools_from_a_thread_pool(own, sandbox, redis_url, tmp_path, minor):
    python = python_39() if minor == 9 else sys.executable
    subprocess.run([python, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    suite = own(RECORDS, agent={"interpreter": "env/bin/python"}, clock="2026-03-03T09:00:00Z")
    archive = await play(redis_url, config_for(sandbox()), suite | {"cassettes": {"mode": "record"}})
    assert archive.summary.conversations.passed == 1, archive.summary.problems
    assert next(archive.transcripts()).turns[0].reply == f"P7 on Tuesday [] {minor}"
    assert "P7 on Tuesday" in next((tmp_path / "cassettes").rglob("*.json")).read_text()


async def test_a_thread_pool_bills_its_own_conversation(own, sandbox, redis_url):
    agent = """
import httpx2, os
from concurrent.futures import ThreadPoolExecutor
POOL, CLIENT = ThreadPoolExecutor(), httpx2.Client(base_url=os.environ["OPENAI_BASE_URL"], timeout=60)

def reply(turn):
    body = {"model": turn.model, "max_tokens": 50, "messages": turn.messages}
    return POOL.submit(CLIENT.post, "/chat/completions", json=body).result().json()["choices"][0]["message"]["content"]
"""
    provider = sandbox()
    archive = await play(redis_url, config_for(provider), own(agent, 3, 2))
    assert archive.summary.conversations.passed == 3, archive.summary.problems
    assert sorted(row.conversation for row in archive.ledger()) == sorted(["case-0", "case-1", "case-2"] * 2)
    assert_books_agree(archive, provider)


async def test_what_is_printed_stays_with_its_turn_however_that_ends(own, sandbox, redis_url):
    agent = f"""{ASK}
def teardown(conversation): print("gone")

def reply(turn):
    ask(turn)
    print(turn.data["end"], turn.number, turn.api_key, {SECRET!r})
    if turn.number == 2 and turn.data["end"] != "passed":
        raise ValueError if turn.data["end"] == "failed" else ConnectionRefusedError
    return "Hello."
"""
    scenarios = [scripted(end, 2, data={"end": end}) for end in ("passed", "failed", "errored")]
    archive = await play(redis_url, config_for(sandbox()), own(agent, scenarios, agent={"teardown": "mine:teardown"}))
    outcomes = by_name(archive)
    assert len(outcomes) == 3
    for transcript in archive.transcripts():
        end = transcript.conversation
        first, second = (f"{end} {number} [secret] [secret]\n" for number in (1, 2))
        printed = [*(turn.output for turn in transcript.turns), outcomes[end].output]
        assert printed == ([first, f"{second}gone\n"] if end == "errored" else [first, second, "gone\n"])
        assert outcomes[end].status == end


async def test_a_program_that_stays_alive_gets_its_memory_back(own, sandbox, redis_url):
    program = f"""{ASK}
import sys, types
for count, line in enumerate(sys.stdin, 1):
    ask(types.SimpleNamespace(**json.loads(line)))
    print(json.dumps({{"level": "info", "reply": "A log's line."}}), flush=True)
    print(json.dumps({{"reply": f"I heard {{count}}."}}), flush=True)
"""
    agent = {"python": None, "command": [sys.executable, "-S", "mine.py"], "keep_alive": True, "idempotent": True}
    suite = own(program, [scenario("program")], agent=agent, user={"model": "user"})
    archive, provider = await resumed_before_turn_three(sandbox, redis_url, suite)
    assert archive.summary.conversations.passed == 1, archive.summary.problems
    assert len(calls_by("agent", provider)) == 3


def test_errors_name_the_interpreter(own, sandbox, tmp_path):
    venv.create(tmp_path / "env")
    config, _ = load(config_for(sandbox()))
    with pytest.raises(InputError, match=f"by {tmp_path}/env/bin/python: .*No module named 'redis'"):
        code.digests(tmp_path, ["redis:Redis"], [], config, False, "env/bin/python")
    with pytest.raises(InputError, match=r"agent\.interpreter: 'other/python' is not a program"):
        code.digests(tmp_path, ["redis:Redis"], [], config, False, "other/python")


def test_a_standing_worker_must_allow_the_interpreter(sandbox):
    agent = {"model": "agent", "python": "mine:reply", "interpreter": ".venv/bin/python"}
    needs = RequiredAccess.of(load(config_for(sandbox()), suite_of() | {"agent": agent})[1])
    assert needs.beyond(Grant(python=["mine:reply"])) == ["use the interpreter .venv/bin/python"]
    assert needs.beyond(Grant(python=["mine:reply"], interpreter=".venv/bin/python")) == []


@pytest.mark.slow
def test_run_falls_back_to_the_projects_venv_and_debug_stops_at_a_breakpoint(own, sandbox, redis_url, tmp_path):
    venv.create(tmp_path / ".venv")
    next(tmp_path.glob(".venv/lib/*/site-packages")).joinpath("only_here.py").write_text("")
    agent = f"{ASK}\nimport only_here\ndef reply(turn):\n    breakpoint()\n    return ask(turn)"
    suite = own(agent, 2, 2, {"turn_timeout_seconds": 0.001})
    project = Project(tmp_path, config_for(sandbox(), redis_url=redis_url), suite)
    typed = "p turn.messages[-1]['content']\nc\n" * 4
    argv = [*TOKENFLOOR, "run", "suite.yaml", "--debug", "--id", "trial"]
    with subprocess.Popen(argv, cwd=tmp_path, text=True, bufsize=1, stdin=-1, stdout=-1, stderr=-1) as run:
        shown, lines = "", iter(typed.splitlines())
        while character := run.stderr.read(1):
            shown += character
            if shown.endswith("(Pdb) "):
                print(next(lines), file=run.stdin)
    assert run.returncode == 0, shown
    assert "runs in .venv/bin/python" in shown
    said = [line.split("'")[1] for line in shown.splitlines() if line.startswith("(Pdb) 'case")]
    assert said == [f"case-{case} says {turn}" for case in (0, 1) for turn in (1, 2)]
    assert project.archive().summary.conversations.passed == 2
