"""A real Redis that belongs to one test or one test process."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.waiting import wait_until


class RedisServer:
    """Listens on a socket in its own folder, so its address can never be another server's, even while it is down."""

    def __init__(self, *, durable):
        self._durable = durable
        self._folder = Path(tempfile.mkdtemp(prefix="tf-test-", dir="/tmp"))  # a socket's path must be short
        self._socket = self._folder / "redis.sock"
        self._process = None
        self.url = f"unix://{self._socket}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._folder)

    def client(self):
        return redis.Redis.from_url(self.url, retry=Retry(NoBackoff(), 0))

    def start(self):
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        if not program:
            pytest.fail("The tests need redis-server on PATH. `make test` installs it.", pytrace=False)
        options = ["--port", "0", "--unixsocket", self._socket, "--save", "", "--logfile", "redis.log"]
        options += ["--appendonly", "yes" if self._durable else "no"]
        self._process = subprocess.Popen([program, *options], cwd=self._folder, stdin=subprocess.DEVNULL)
        wait_until(self._answers)

    def stop(self):
        """Shuts down cleanly. `start` brings a durable server back with its data."""
        self._process.terminate()
        self._process.wait()

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "redis.log").read_text()
        try:
            with self.client() as client:
                return client.ping()
        except redis.ConnectionError:
            return False
