import asyncio
import base64
import json
import time
from types import SimpleNamespace

import pytest

from tests.support.project import SECRET
from tests.workers.gateway.rig import PURPOSE, rigged
from tokenfloor.core.errors import Halted
from tokenfloor.core.prompt import Prompt
from tokenfloor.core.transcript import Message
from tokenfloor.metering import credentials

PROMPT = Prompt("You help.", (Message(role="user", text="Hello"),), max_tokens=50)


def ask(rig):
    return rig.metered.ask("agent", PROMPT, PURPOSE)


@pytest.mark.parametrize(
    ("base", "version", "path"),
    [
        ("", None, "/openai/v1/chat/completions"),
        ("/openai/v1/", None, "/openai/v1/chat/completions"),
        ("", "2025-04-01-preview", "/openai/deployments/agent/chat/completions?api-version=2025-04-01-preview"),
        ("/openai/deployments/mine", None, "/openai/deployments/mine/chat/completions?api-version=2024-10-21"),
        ("/models", None, "/models/chat/completions?api-version=2024-05-01-preview"),
    ],
)
async def test_azures_addresses(redis_url, base, version, path):
    key = lambda url: {"provider": "azure", "base_url": url + base, "api_version": version}  # noqa: E731
    async with rigged(redis_url, key=key) as rig:
        await ask(rig)
        (call,) = rig.books.calls
        assert (call.path, call.headers["api-key"], call.headers.get("authorization")) == (path, SECRET, None)
        await rig.assert_books_agree()


def entra(folder):
    command = ["sh", "-c", 'echo >> "$0/runs"; cat "$0/token"', str(folder)]
    return lambda url: {"provider": "azure", "base_url": url, "env": None, "token_command": command}


def token_for(seconds):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": time.time() + seconds}).encode()).decode().rstrip("=")
    return f"head.{claims}.signature"


async def test_a_token_is_kept_until_shortly_before_it_expires(redis_url, tmp_path, monkeypatch):
    first, second, start = token_for(600), token_for(1200), time.time()
    async with rigged(redis_url, key=entra(tmp_path), secrets={first: "org", second: "org"}) as rig:
        for seconds, printed in ((0, first), (400, second), (500, second)):
            (tmp_path / "token").write_text(printed)
            monkeypatch.setattr(credentials, "time", SimpleNamespace(time=lambda at=start + seconds: at))
            await ask(rig)
        assert [call.headers["authorization"] for call in rig.books.calls] == [
            f"Bearer {token}" for token in (first, first, second)
        ]


async def test_many_refusals_of_a_token_fetch_one_new_one(redis_url, tmp_path):
    secrets = {"the-first-token": "org"}
    (tmp_path / "token").write_text("the-first-token")
    async with rigged(redis_url, key=entra(tmp_path), secrets=secrets) as rig:
        await ask(rig)
        secrets["the-second-token"] = secrets.pop("the-first-token")
        (tmp_path / "token").write_text("the-second-token")
        await asyncio.gather(*(ask(rig) for _ in range(5)))
        assert (len(rig.books.answered), (tmp_path / "runs").read_text()) == (6, "\n\n")
        secrets.clear()
        with pytest.raises(Halted, match="401") as stopped:
            await ask(rig)
        assert "-token" not in f"{stopped.value} {await rig.ledger()}"


async def test_a_failing_command_is_run_once_and_ends_nothing_while_the_token_lasts(redis_url, tmp_path, monkeypatch):
    token, start = token_for(600), time.time()
    (tmp_path / "token").write_text(token)
    async with rigged(redis_url, key=entra(tmp_path), secrets={token: "org"}) as rig:
        await ask(rig)
        (tmp_path / "token").unlink()
        monkeypatch.setattr(credentials, "time", SimpleNamespace(time=lambda: start + 500))
        await asyncio.gather(*(ask(rig) for _ in range(5)))
        monkeypatch.setattr(credentials, "time", SimpleNamespace(time=lambda: start + 601))
        errors = await asyncio.gather(*(ask(rig) for _ in range(5)), return_exceptions=True)
        assert all(isinstance(error, Halted) and "exited with 1" in str(error) for error in errors)
        assert (len(rig.books.calls), (tmp_path / "runs").read_text()) == (6, "\n" * 3)
