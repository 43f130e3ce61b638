import pytest

from tests.support.project import suite_of
from tokenfloor.runs import code


@pytest.fixture(autouse=True)
def unprobed(monkeypatch):
    """Trying the code before each run takes two more processes. test_the_code_of_a_run.py does that."""
    monkeypatch.setattr(code, "fingerprint", lambda *_: {})


@pytest.fixture
def own(tmp_path):
    """`own(code, …)` writes mine.py, and gives a suite whose agent is its `reply`."""

    def suite(code, scenarios=1, turns=1, agent=None, **fields):
        (tmp_path / "mine.py").write_text(code)
        agent = {"model": "agent", "python": "mine:reply", **(agent or {})}
        return suite_of(scenarios, turns, folder=str(tmp_path), **fields) | {"agent": agent}

    return suite
