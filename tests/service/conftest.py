import threading

import pytest

from tests.support.mock_provider import Hang
from tests.support.project import Project, config_for, suite_of
from tokenfloor.store.connection import connected


class Pace:
    """Every reply is slow until `hurry` is set."""

    def __init__(self):
        self.hurry = threading.Event()

    def __call__(self, number, body):
        return None if self.hurry.is_set() else Hang(0.5)


@pytest.fixture
def pace():
    return Pace()


@pytest.fixture
def provider(sandbox, pace):
    return sandbox(intercept=pace)


@pytest.fixture
def project(tmp_path, provider, redis_url, monkeypatch):
    """Its suite lasts half a minute, until the provider is hurried."""
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SANDBOX_KEY", "")
    monkeypatch.delenv("SANDBOX_KEY")  # and again after the test, whatever has read the .env
    with Project(tmp_path, config_for(provider, redis_url=redis_url), suite_of(2, turns=60)) as project:
        yield project


@pytest.fixture
async def db(redis_url):
    async with connected(redis_url) as db:
        yield db
