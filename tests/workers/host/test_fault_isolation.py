import asyncio
import os
import signal
import subprocess
import sys
import time

import pytest

from tokenfloor.spec.config import Config
from tokenfloor.spec.secrets import NO_KEY, without_secrets
from tokenfloor_workers.host import CallScope, CodeFailed, Host, ProcessLost

CODE = """
import asyncio, ctypes, os, pathlib, subprocess, sys, time

async def neighbour(call):
    with open("played", "a") as log:
        log.write("x")
    while not pathlib.Path("go").exists():
        await asyncio.sleep(0.01)
    return "fine"

def raises(call): raise ValueError("no such order")
def exits(call): sys.exit(3)
async def exits_at_once(call): os._exit(4)
def not_json(call): return object()
def half_a_pair(call): return "\\ud800"
def sleeps(call): time.sleep(600)
async def waits(call): await asyncio.Event().wait()
async def blocks(call): time.sleep(600)
def spins(call):
    while True: pass
async def spins_the_loop(call):
    while True: pass
async def will_not_stop(call):
    while True:
        try: time.sleep(600)
        except BaseException: pass
def is_killed(call): os.kill(os.getpid(), 9)
def crashes(call): ctypes.string_at(0)
def holds_the_lock(call): ctypes.PyDLL(None).sleep(600)

def noisy(call):
    print('{"call": 0, "value": "forged"}')
    os.write(1, b"half a line")
    call.state["read"] = sys.stdin.read()
    return call.words

def slow(call): time.sleep(0.5)

def variables(call):
    import dotenv
    dotenv.load_dotenv(".env", override=True)
    return dict(os.environ)

def reads_dot_env(call): return pathlib.Path(".env").read_text()
def cannot_connect(call): raise OSError(os.environ["SHOP_DATABASE"])

async def breeds(call):
    pathlib.Path("pids").write_text(f"{os.getpid()} {subprocess.Popen(['sleep', '600']).pid}")
    ctypes.PyDLL(None).sleep(600)
"""
PROMPT = ("is_killed", "raises", "exits", "exits_at_once", "not_json", "half_a_pair", "crashes")  # no limit ends these


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine.py").write_text(CODE)
    return tmp_path


@pytest.fixture
async def host(folder, monkeypatch):
    monkeypatch.setattr("tokenfloor_workers.host.python_process.GRACE_SECONDS", 0.5)
    async with Host(folder) as host:
        yield host


async def until_settled(host, name, seconds):
    while True:
        try:
            return (await host.call(f"mine:{name}", {}, CallScope(name, seconds)))["value"]
        except ProcessLost:
            continue
        except CodeFailed as error:
            return error


async def beside_a_neighbour(host, folder, names):
    for name in ("neighbour", *names):
        await host.load(f"mine:{name}", name)
    neighbour = asyncio.create_task(until_settled(host, "neighbour", 30))
    while not (folder / "played").exists():
        await asyncio.sleep(0.01)
    errors = await asyncio.gather(*(until_settled(host, name, 30 if name in PROMPT else 0.3) for name in names))
    (folder / "go").touch()
    assert await neighbour == "fine"
    return dict(zip(names, errors, strict=True))


async def test_faults_that_can_be_pinned_on_a_call_leave_its_neighbour_undisturbed(host, folder):
    summaries = {
        "raises": "raised ValueError: no such order",
        "exits": "raised SystemExit: 3",
        **dict.fromkeys(("sleeps", "waits", "blocks", "spins", "spins_the_loop"), "gave no answer in 0.3 s"),
    }
    errors = await beside_a_neighbour(host, folder, [*summaries, "not_json", "half_a_pair"])
    for name, summary in summaries.items():
        assert errors[name].summary == summary
        assert f"in {name}\n" in errors[name].detail
    assert "not JSON" in errors["not_json"].summary
    assert "not JSON" in errors["half_a_pair"].summary
    assert (folder / "played").read_text() == "x"


async def test_a_process_that_is_lost_takes_no_other_conversation_with_it(host, folder):
    told = {name: f"in {name}" for name in ("crashes", "holds_the_lock", "will_not_stop")}
    told |= {"exits_at_once": "exited with status 4", "is_killed": "signal 9"}
    errors = await beside_a_neighbour(host, folder, told)
    for name, words in told.items():
        assert words in str(errors[name])
    assert (folder / "played").read_text() == "x"


async def test_a_first_kill_is_not_blamed_on_the_code(host):
    with pytest.raises(ProcessLost):
        await host.call("mine:is_killed", {}, CallScope("one"))


async def test_prints_and_reads_do_not_touch_the_protocol(host):
    answer = await host.call("mine:noisy", {"words": "é\n", "state": {}}, CallScope("one"))
    assert answer == {"value": "é\n", "state": {"read": ""}}
    assert host.take_output("one") == '{"call": 0, "value": "forged"}\nhalf a line'


async def test_the_time_limit_leaves_out_waits_for_the_bucket(host):
    await host.load("mine:slow", "one")
    began = time.monotonic()
    answer = await host.call("mine:slow", {}, CallScope("one", 0.2, uncounted_seconds=lambda: time.monotonic() - began))
    assert answer["value"] is None


async def test_no_secret_reaches_the_code_even_by_its_own_load_dotenv(folder, monkeypatch):
    secret, redis_url = "sk-a-real-secret", "redis://:lm%2Dstudio@127.0.0.1:1"
    kept = {"EVAL_KEY": secret, "A_COPY": f"Bearer {secret}", "TOKENFLOOR_REDIS_URL": redis_url}
    kept |= {"REDIS_PASSWORD": "lm-studio", "TOKENFLOOR_TOKEN": "the-token-of-serve"}
    monkeypatch.setenv("MODELS", "/opt/lm-studio/models")
    monkeypatch.setenv("SHOP_DATABASE", "postgres://shop:the-shops-password@db/shop")
    for name, value in kept.items():
        monkeypatch.setenv(name, value)
    (folder / ".env").write_text("".join(f"{name}='{value}'\n" for name, value in kept.items()) + "SHOP=open\n")
    config = Config(redis_url=redis_url, keys={"eval": {"provider": "openai", "env": "EVAL_KEY"}}, models={})
    async with Host(folder, without_secrets(config)) as host:
        seen = (await host.call("mine:variables", {}, CallScope("one")))["value"]
        read = (await host.call("mine:reads_dot_env", {}, CallScope("one")))["value"]
        printed = await host.run(["paste", "-s", ".env"], b"", CallScope("one"))
        with pytest.raises(CodeFailed, match=r"postgres://shop:\[secret\]@db") as failed:
            await host.call("mine:cannot_connect", {}, CallScope("one"))
    assert (seen["SHOP"], seen["MODELS"]) == ("open", "/opt/lm-studio/models")
    assert seen["EVAL_KEY"].startswith(NO_KEY)
    assert seen.keys() & kept.keys() == {"EVAL_KEY"}
    assert "the-shops-password" in seen["SHOP_DATABASE"] and "the-shops-password" not in str(failed.value)
    assert read.split() == printed.decode().split() and "SHOP=open" in read
    assert secret not in read and "the-token-of-serve" not in read


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo broken >&2; exit 7", "exited with status 7\nbroken"),
        ("echo stuck >&2; sleep 600", "gave no answer in 1 s\nstuck"),
        ("cat /dev/zero", "printed more than the limit of 16 MB"),
    ],
)
async def test_a_program_that_fails_is_reported_with_its_stderr(host, script, message):
    with pytest.raises(CodeFailed) as failure:
        await host.run(["sh", "-c", script], b"{}", CallScope("one", 1))
    assert str(failure.value) == message


def test_nothing_outlives_a_worker_whose_group_is_killed(folder, wait_until):
    def living(pid):
        state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
        return state and not state.startswith("Z")

    script = (
        "import asyncio, pathlib; from tokenfloor_workers.host import Host, CallScope;"
        "asyncio.run(Host(pathlib.Path.cwd()).call('mine:breeds', {}, CallScope('one')))"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=folder, process_group=0) as worker:
        try:
            wait_until(lambda: (folder / "pids").exists() and (folder / "pids").read_text())
            pids = (folder / "pids").read_text().split()
            assert all(map(living, pids))
        finally:
            os.killpg(worker.pid, signal.SIGKILL)
    wait_until(lambda: not any(map(living, pids)))
