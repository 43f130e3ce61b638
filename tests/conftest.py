import compileall
import gc
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests import support
from tests.support.mock_provider import Settings, serve_in_thread

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
# Their tests start processes and wait. Run first, they leave the quick ones to fill the last seconds evenly.
SLOW_FOLDERS = (
    *("faults", "deploy", "runs", "cli", "service", "agents", "ratelimit"),
    *("web", "metering", "jobs", "process", "evaluators", "host", "tools", "gateway"),
)

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Under PYTHONDONTWRITEBYTECODE, every process that a test starts would compile the source again."""
    if not hasattr(config, "workerinput"):
        for folder in ("runner", "workers"):
            compileall.compile_dir(ROOT / folder, quiet=2)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The SDKs' modules hold a great many objects, which the garbage collector would walk again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


def pytest_collection_modifyitems(items):
    rank = {folder: number for number, folder in enumerate(SLOW_FOLDERS)}
    items.sort(key=lambda item: rank.get(item.path.parent.name, len(rank)))


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """TOKENFLOOR_HOME. No test sees the runs, the Redis or the secrets of the person who runs it."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("TOKENFLOOR_HOME", str(folder))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")  # or botocore would ask the cloud for credentials
    monkeypatch.delenv("TOKENFLOOR_YES", raising=False)
    for name in ("TOKENFLOOR_REDIS_URL", "SANDBOX_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AZURE_OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture(scope="session")
def _process_redis():
    with support.RedisServer(durable=False) as server:
        yield server


@pytest.fixture
def redis_url(_process_redis):
    """An empty Redis, which no test that runs at the same time shares."""
    with _process_redis.client() as client:
        client.flushall()
    return _process_redis.url


@pytest.fixture
def own_redis():
    """A Redis that the test may `stop()` or `kill()`, and `start()` again at the same `url` with its data."""
    with support.RedisServer(durable=True) as server:
        yield server


@pytest.fixture
def sandbox():
    """`sandbox(**settings)` starts a stand-in provider, which stops after the test."""
    with ExitStack() as running:
        yield lambda **chosen: running.enter_context(serve_in_thread(Settings(**chosen)))


@pytest.fixture
def wait_until():
    return support.wait_until


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the folder ../shared beside the repository")
    return SHARED
