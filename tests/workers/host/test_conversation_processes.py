import asyncio
import os
import sys

import pytest

from tokenfloor_workers.host import CallScope, CodeFailed, CodeRaised, Host, NoAnswerLine, NotStarted, ProcessLost
from tokenfloor_workers.host.output import HEAD_BYTES, TAIL_BYTES, Output

CODE = """
import asyncio, json, logging, os, random, time
with open("imports", "a") as imports:
    imports.write("x")
HEARD, LOOPS = [], set()

def hear(call):
    HEARD.append(call.word)
    return {"heard": HEARD, "pid": os.getpid(), "parent": os.getppid(), "draw": random.random()}

async def note_loop(call=None):
    LOOPS.add(asyncio.get_running_loop())
    return len(LOOPS)

def run_sync(call): return asyncio.get_event_loop().run_until_complete(note_loop())

async def saves_later(call):
    async def save():
        await asyncio.sleep(0.01)
        open("saved", "w").close()
    call.task = asyncio.create_task(save())

def hangs(call):
    HEARD.append("before")
    time.sleep(600)

def logs(call):
    logging.getLogger("shop").info("looked up %s", call.order)

def parses(call):
    try:
        json.loads("{")
    except ValueError as error:
        raise LookupError("x" * 10_000) from error
"""
forks = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


@pytest.fixture
async def host(tmp_path):
    (tmp_path / "mine.py").write_text(CODE)
    async with Host(tmp_path) as host:
        yield host


async def call(host, name, conversation="one", seconds=30, **fields):
    return (await host.call(f"mine:{name}", fields, CallScope(conversation, seconds)))["value"]


@forks
@pytest.mark.parametrize("opened", ["", "logging.basicConfig(filename='log')"])
async def test_each_conversation_has_its_own_copy_of_one_import(host, tmp_path, opened):
    (tmp_path / "mine.py").write_text(CODE + opened)
    first, second = await asyncio.gather(call(host, "hear", "a", word=1), call(host, "hear", "b", word=2))
    assert (await call(host, "hear", "a", word=3))["heard"] == [1, 3]
    host.leave("a")
    assert (await call(host, "hear", "c", word=4))["heard"] == [4]
    assert first["draw"] != second["draw"]
    assert (tmp_path / "imports").read_text() == "x"


@pytest.mark.parametrize(
    "held",
    [
        "import threading; threading.Thread(target=time.sleep, args=[600]).start()",
        "import threading; LOOP = asyncio.new_event_loop(); asyncio.set_event_loop(LOOP);"
        "threading.Thread(target=LOOP.run_forever).start();"
        "asyncio.run_coroutine_threadsafe(note_loop(), LOOP).result()",
        "import socket; PAIR = socket.socketpair()",
        "import sqlite3; DB = sqlite3.connect('shop.db')",
    ],
)
async def test_an_import_that_holds_a_thread_or_a_connection_is_not_forked(host, tmp_path, held):
    (tmp_path / "mine.py").write_text(CODE + held)
    first, second = [await call(host, "hear", name, word=name) for name in "ab"]
    assert (first["heard"], second["heard"]) == (["a"], ["b"])
    host.leave("a")
    assert (await call(host, "hear", "c", word="c"))["pid"] == first["pid"]
    assert (tmp_path / "imports").read_text() == "xx"
    host.leave("c")
    assert (await call(host, "hear", "a", word="again"))["heard"] == ["again"]


async def test_sync_and_async_calls_share_one_loop_which_runs_between_them(host, tmp_path):
    assert [await call(host, name) for name in ("run_sync", "run_sync", "note_loop")] == [1, 1, 1]
    await call(host, "saves_later")
    async with asyncio.timeout(30):
        while not (tmp_path / "saved").exists():
            await asyncio.sleep(0.01)


async def test_after_a_timeout_teardown_still_finds_what_the_process_held(host):
    with pytest.raises(CodeFailed, match="no answer"):
        await call(host, "hangs", seconds=0.5)
    assert (await call(host, "hear", word="after"))["heard"] == ["before", "after"]


@forks
async def test_the_loss_of_the_fork_server_is_no_conversations_fault(host):
    os.kill((await call(host, "hear", word=1))["parent"], 9)
    with pytest.raises(ProcessLost):
        await call(host, "hangs")
    assert (await call(host, "hear", word=2))["heard"] == [2]


async def test_when_memory_is_short_a_conversation_waits_for_another_to_end(host, monkeypatch):
    monkeypatch.setattr("tokenfloor_workers.host.processes.available_bytes", lambda: 0)
    await call(host, "hear", "a", word=1)
    second = asyncio.create_task(call(host, "hear", "b", word=2))
    assert not (await asyncio.wait([second], timeout=0.3))[0]
    host.leave("a")
    assert (await second)["heard"][-1] == 2


async def test_logs_are_kept_for_their_own_conversation(host):
    await asyncio.gather(*(call(host, "logs", name, order=name) for name in "ab"))
    assert [host.take_output(name) for name in "aba"] == ["INFO:shop:looked up a\n", "INFO:shop:looked up b\n", ""]


async def test_a_traceback_starts_with_the_users_frames_and_keeps_its_cause(host):
    with pytest.raises(CodeRaised) as raised:
        await call(host, "parses")
    detail = raised.value.detail
    files = [line.split('"')[1].rpartition("/")[2] for line in detail.splitlines() if line.startswith("  File")]
    assert files == ["mine.py", "mine.py", "decoder.py"]
    assert "[2 more in libraries]" in detail
    assert detail.splitlines()[-1].startswith("json.decoder.JSONDecodeError")


@pytest.mark.parametrize("repeats", [1, 300, 400, 650, 700, 5_000])
def test_output_is_bounded_and_no_cut_leaves_part_of_a_secret(repeats):
    secret = "QZ" * 12 + "Q"
    output, printed = Output([secret]), f"start {f'{secret} ' * repeats}end".encode()
    for at in range(0, len(printed), 999):
        output.write(printed[at : at + 999])
    text = output.take()
    assert not set(text) & set(secret)
    assert len(text) < HEAD_BYTES + TAIL_BYTES + 50
    assert text.startswith("start [secret]") and text.endswith("[secret] end")


def test_output_and_errors_lose_whatever_the_environment_names_as_a_secret(monkeypatch):
    secrets = {
        "PGPASSWORD": "QZQZQZQZ1",
        "SECRET_KEY_BASE": "QZQZQZQZ2",
        "DB_PASSWORD": "QZ QZ QZ 3",
        "DATABASE_URL": "postgres://app:QZQZQZQZ4@db/app",
        "SLACK_WEBHOOK_URL": "https://hooks.example.com/QZ5",
    }
    plain = {"TOKENIZER": "o200k_base", "MAX_TOKENS": "4096", "SHOP_URL": "https://shop.example.com"}
    output = Output([])
    for name, value in (secrets | plain).items():
        monkeypatch.setenv(name, value)
        output.write(f"{name}={value}\n".encode())
    for text in (output.take(), str(CodeFailed("exited", " ".join((secrets | plain).values())))):
        assert "QZ" not in text and all(value in text for value in plain.values())


async def test_a_program_that_stays_alive_remembers_and_its_logs_are_not_answers(host):
    script = 'while read turn; do n=$((n+1)); echo \'{"level": 30}\'; echo "{\\"reply\\": $n}"; done'
    argv, answers = ["sh", "-c", script], []
    for name in "aab":
        await host.start_program(argv, name, "")
        answers.append(await host.run(argv, b"{}\n", CallScope(name)))
    assert answers == [b'{"reply": 1}', b'{"reply": 2}', b'{"reply": 1}']
    assert host.take_output("a") == '{"level": 30}\n' * 2


@pytest.mark.parametrize(("script", "error", "seconds"), [("cat", NoAnswerLine, 0.2), ("read turn", NotStarted, 30)])
async def test_a_program_written_for_one_turn_is_told_what_keep_alive_needs(host, script, error, seconds):
    await host.start_program(["sh", "-c", script], "one", "")
    with pytest.raises(error, match="with `keep_alive`"):
        await host.run([], b"{}\n", CallScope("one", seconds))
