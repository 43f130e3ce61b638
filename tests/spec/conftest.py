import os

import pytest

from tokenfloor.core.errors import InputError
from tokenfloor.spec.suite import load_suite

HEAD = """\
name: trips
agent:
  model: mid
  tools: [{name: search, read_only: true}, {name: book, parameters: {properties: {price: {}, seat: {}}}}]
"""


@pytest.fixture(autouse=True)
def own_folder_and_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = dict(os.environ)
    os.environ.pop("TOKENFLOOR_REDIS_URL", None)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def load(tmp_path):
    """Loads a suite whose first four lines are HEAD, beside any other files."""

    def load(body, files=None, head=HEAD, config=None):
        for name, text in {"suite.yaml": head + body, **(files or {})}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_suite((tmp_path / "suite.yaml").relative_to(tmp_path), config)

    return load


@pytest.fixture
def refusal(load):
    def refusal(*args, **kwargs):
        with pytest.raises(InputError) as caught:
            load(*args, **kwargs)
        return str(caught.value)

    return refusal
