import asyncio
import os

import pytest

from tokenfloor_workers.host import CallScope, Host
from tokenfloor_workers.host.child.hooks import _side_effect, addresses_of

CODE = """
import pathlib, platform, socket, sqlite3

def thinks(call):
    platform.platform(), sqlite3.connect(":memory:"), pathlib.Path("mine.py").read_text()
    socket.socket().connect_ex(("127.0.0.1", 0))

def refunds(call): sqlite3.connect("shop.db").execute("create table refunds (id)")
"""


async def test_the_first_side_effect_waits_for_the_worker_and_marks_its_conversations_later_calls(tmp_path):
    (tmp_path / "mine.py").write_text(CODE)
    noted = []

    async def note(effect):
        await asyncio.sleep(0.05)
        noted.append((effect, (tmp_path / "shop.db").exists()))

    async with Host(tmp_path, {"OPENAI_BASE_URL": "http://127.0.0.1:0/v1"}) as host:
        for name in ("thinks", "refunds", "thinks"):
            await host.call(f"mine:{name}", {}, CallScope("one", before_side_effect=note))
        await host.call("mine:thinks", {}, CallScope("another", before_side_effect=note))
    assert noted == [("uses SQLite", False), ("uses SQLite", True)]


@pytest.mark.parametrize(
    ("event", "arguments", "effect"),
    [
        ("socket.connect", (None, ("127.0.0.1", 5432)), "opens connections"),
        ("socket.connect", (None, ("127.0.0.1", 8000)), None),
        ("socket.connect", (None, ("192.0.2.7", 8000)), "opens connections"),
        ("socket.connect", (None, "shop.sock"), "opens connections"),
        ("subprocess.Popen", ("psql", ["psql"], None, None), "starts programs"),
        ("import", ("psycopg2",), "uses psycopg2"),
        ("os.remove", ("order", -1), "writes files"),
        ("open", (os.devnull, "w", os.O_WRONLY), None),
    ],
)
def test_other_side_effects_are_named(event, arguments, effect):
    assert _side_effect(event, arguments, addresses_of("http://127.0.0.1:8000/v1")) == effect
