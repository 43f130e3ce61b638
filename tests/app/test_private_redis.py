"""The private Redis runs exactly while some command is using it, and keeps its data."""

import os
import shutil
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
import redis

from tokenfloor.app.append_only_file import newest_file
from tokenfloor.app.redis_server import has_data, private_redis
from tokenfloor.core.errors import InputError, TokenfloorError

HOLDER = """
import pathlib, sys
from tokenfloor.app.redis_server import private_redis
with private_redis(pathlib.Path(sys.argv[1])) as url:
    print(url, flush=True)
    sys.stdin.read()
"""


def ask(url, *command):
    with redis.Redis.from_url(url, decode_responses=True) as client:
        return client.execute_command(*command)


def socket_of(url):
    return Path(url.removeprefix("unix://"))


def is_gone(home, url):
    return not (home / "redis" / "redis.pid").exists() and not socket_of(url).parent.exists()


def put_on_path(monkeypatch, folder, programs):
    for name, script in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o700)
    monkeypatch.setenv("PATH", str(folder))


def test_data_outlives_the_server_even_in_a_long_and_odd_home(tmp_path):
    home = tmp_path / ('Tromsø\'s "data" #?%20 ' * 8)
    assert not has_data(home)
    with private_redis(home) as url:
        assert len(bytes(socket_of(url))) < 100
    assert not has_data(home)
    with private_redis(home) as url:
        ask(url, "SET", "kept", "yes")
    assert is_gone(home, url)
    assert has_data(home)
    with private_redis(home) as url:
        assert ask(url, "GET", "kept") == "yes"


def test_only_the_user_can_reach_it_and_ctrl_c_does_not(home):
    with private_redis(home) as url:
        info = ask(url, "INFO")
        assert info["tcp_port"] == 0
        assert os.getpgid(info["process_id"]) != os.getpgrp()
        for path in (socket_of(url), socket_of(url).parent, home / "redis"):
            assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_it_stops_when_the_last_user_leaves_even_by_an_error(home):
    with pytest.raises(KeyboardInterrupt), private_redis(home) as first:
        with private_redis(home) as second:
            assert second == first
        assert ask(first, "PING")
        raise KeyboardInterrupt
    assert is_gone(home, first)


def test_commands_that_come_and_go_together_lose_nothing(home):
    def visit(_):
        with private_redis(home) as url:
            return url, ask(url, "INCR", "visits")

    with ThreadPoolExecutor(4) as pool:
        visits = [result for _ in range(2) for result in pool.map(visit, range(8))]
    assert sorted(count for _, count in visits) == list(range(1, 17))
    assert all(is_gone(home, url) for url, _ in visits)


def test_the_next_command_adopts_the_server_of_a_killed_one(home):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDER, home], start_new_session=True, **pipes) as holder:
        orphan = holder.stdout.readline().strip()
        os.killpg(holder.pid, signal.SIGKILL)
    process = ask(orphan, "INFO")["process_id"]
    with private_redis(home) as url:
        assert ask(url, "INFO")["process_id"] == process
    assert is_gone(home, orphan)


def test_a_crashed_server_comes_back_at_the_same_address(home):
    with private_redis(home) as url:
        ask(url, "SET", "kept", "yes")
        os.kill(ask(url, "INFO")["process_id"], signal.SIGKILL)
        with private_redis(home):
            assert ask(url, "GET", "kept") == "yes"
    assert is_gone(home, url)


def test_a_killed_server_is_started_again_by_the_command_that_uses_it(home, wait_until):
    def new_process():
        with suppress(redis.ConnectionError):
            return ask(url, "INFO")["process_id"] != killed

    with private_redis(home) as url:
        ask(url, "SET", "kept", "yes")
        os.kill(killed := ask(url, "INFO")["process_id"], signal.SIGKILL)
        wait_until(lambda: new_process() and not ask(url, "INFO")["loading"])
        assert ask(url, "GET", "kept") == "yes"
    assert is_gone(home, url)


def append_to_its_file(home, damage):
    with private_redis(home) as url:
        ask(url, "SET", "kept", "a * b")
    with newest_file(home / "redis").open("ab") as file:
        file.write(damage)


@pytest.mark.parametrize(
    "tail",
    [b"\0" * 4096, b"*3\r\n$3\r\nSET\r\n$4\r\nke" + b"\0" * 4096, b"*1\r\n$5\r\nMULTI\r\n" + b"\0" * 9, b"old *\xff"],
    ids=["zeros", "within a command", "within a transaction", "stale bytes"],
)
def test_a_damaged_tail_is_cut_off_and_the_rest_is_kept(home, tail):
    append_to_its_file(home, tail)
    with private_redis(home) as url:
        assert ask(url, "GET", "kept") == "a * b"


def test_damage_with_writes_after_it_is_left_for_the_user(home):
    append_to_its_file(home, b"\0" * 99 + b"\r\n*3\r\n$3\r\nSET\r\n$1\r\na\r\n$1\r\nb\r\n")
    before = newest_file(home / "redis").read_bytes()
    with pytest.raises(TokenfloorError, match=r"(?s)check-aof.*move .* away"), private_redis(home):
        pass
    assert newest_file(home / "redis").read_bytes() == before


def test_it_waits_while_the_data_loads(home, tmp_path, monkeypatch, wait_until):
    with private_redis(home) as url:
        ask(url, "EVAL", "for i = 1, 200 do redis.call('SET', i, string.rep(i, 500)) end", 0)
        ask(url, "CONFIG SET", "rdbcompression", "no")
        ask(url, "BGREWRITEAOF")
        wait_until(lambda: not ask(url, "INFO")["aof_rewrite_in_progress"])
    assert has_data(home)
    real = shutil.which("redis-server") or shutil.which("valkey-server")
    slowly = "--key-load-delay 10000 --loading-process-events-interval-bytes 1024"
    put_on_path(monkeypatch, tmp_path, {"valkey-server": f'exec "{real}" "$@" {slowly}'})
    monkeypatch.setattr(sys.modules[private_redis.__module__], "PATIENCE_SECONDS", 1.5)
    with private_redis(home) as url:
        assert ask(url, "DBSIZE") == 200


def test_a_server_that_cannot_start_is_explained_and_was_given_no_secret(home, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    put_on_path(monkeypatch, tmp_path, {"redis-server": 'echo "bad file [$OPENAI_API_KEY]"; exit 1'})
    with pytest.raises(TokenfloorError, match=r"(?s)did not start.*bad file \[\]"), private_redis(home):
        pass


@pytest.mark.parametrize(
    ("manager", "command"), [("apt-get", "apt-get install redis-server"), ("brew", "brew install")]
)
def test_with_no_redis_the_error_gives_the_command_that_gets_it(home, tmp_path, monkeypatch, manager, command):
    put_on_path(monkeypatch, tmp_path, {manager: ""})
    with pytest.raises(InputError, match=command), private_redis(home):
        pass


def test_a_home_that_is_a_file_is_bad_input(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="TOKENFLOOR_HOME"), private_redis(tmp_path / "file"):
        pass
