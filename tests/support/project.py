"""A user's folder, with a config and a suite for a sandbox, and the command line run in it."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import yaml

from tests.support.fork_server import ForkedCommand
from tokenfloor.archive import Archive, folder_of

SECRET = "sk-test-4f9c2b7e81d6a035c7e2"
PRICE = {"input": 2, "output": 8, "cache_read": 0.2}
TOKENFLOOR = [sys.executable, "-c", "from tokenfloor.cli import main; main()"]


def config_for(sandbox, provider="openai", key=None, **settings):
    """One key, `main`, with a model for each role. A request's `model` says whose it is: agent, user or judge."""
    base_url = sandbox.url if provider == "anthropic" else f"{sandbox.url}/v1"
    return {
        "keys": {"main": {"provider": provider, "base_url": base_url, "env": "SANDBOX_KEY", **(key or {})}},
        "models": {role: {"key": "main", "name": role, "price": dict(PRICE)} for role in ("agent", "user", "judge")},
        **settings,
    }


def scripted(name, turns=1, **fields):
    """A scenario that the sandbox's plain model passes. No two of its requests are alike."""
    script = {number: f"{name} says {number}" for number in range(1, turns + 1)}
    return {"id": name, "goal": f"Be {name}.", "script": script, "checks": [{"lacks": "forbidden"}], **fields}


def suite_of(scenarios=1, turns=1, agent=None, **fields):
    """`scenarios` is a list of them, or how many scripted ones to make: case-0, case-1 and so on."""
    if isinstance(scenarios, int):
        scenarios = [scripted(f"case-{number}", turns) for number in range(scenarios)]
    agent = {"model": "agent", "system": "You help.", "max_tokens": 100, **(agent or {})}
    return {"name": "trial", "agent": agent, "scenarios": scenarios, **fields}


class Command:
    """The command line, in a process group of its own."""

    def __init__(self, folder, arguments):
        self._out, self._err = (folder / f"{name}-{uuid4().hex[:8]}.txt" for name in ("stdout", "stderr"))
        self._out.touch()
        self._err.touch()
        self.process = ForkedCommand(arguments, folder, self._out, self._err)

    @property
    def status(self):
        return self.process.poll()

    @property
    def stdout(self):
        return self._out.read_text("utf-8")

    @property
    def stderr(self):
        return self._err.read_text("utf-8")

    @property
    def json(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)

    def wait(self, seconds=60):
        self.process.wait(seconds)
        return self

    def signal_group(self, number):
        os.killpg(self.process.pid, number)

    def workers(self):
        """The ids of the group's other living processes."""
        listing = subprocess.run(["ps", "-A", "-o", "pid=,pgid=,stat="], capture_output=True, text=True, check=True)
        rows, group = map(str.split, listing.stdout.splitlines()), str(self.process.pid)
        return [int(pid) for pid, pgid, state in rows if pgid == group != pid and not state.startswith("Z")]

    def end(self):
        if self.status is None or self.workers():
            with suppress(ProcessLookupError):
                self.signal_group(signal.SIGKILL)
        self.process.wait()


class Project:
    """Use it in a `with`, which ends whatever `start` left running."""

    def __init__(self, folder, config=None, suite=None):
        self.folder = Path(folder)
        self._commands = []
        self.write(config, suite)
        self.set_secret(SECRET)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for command in self._commands:
            command.end()

    def write(self, config=None, suite=None):
        for name, document in (("tokenfloor.yaml", config), ("suite.yaml", suite)):
            if document:
                (self.folder / name).write_text(yaml.safe_dump(document, sort_keys=False), "utf-8")

    def set_secret(self, secret):
        (self.folder / ".env").write_text(f"SANDBOX_KEY={secret}\n")

    def start(self, *arguments):
        self._commands.append(Command(self.folder, arguments))
        return self._commands[-1]

    def cli(self, *arguments):
        return self.start(*arguments).wait()

    def start_run(self, run_id="trial", workers=1):
        return self.start("run", "suite.yaml", "--id", run_id, "--workers", workers, "--json")

    def start_resume(self, run_id="trial", workers=1):
        return self.start("resume", run_id, "--workers", workers, "--json")

    def run(self, run_id="trial", workers=1):
        return self.start_run(run_id, workers).wait()

    def resume(self, run_id="trial", workers=1):
        return self.start_resume(run_id, workers).wait()

    def archive(self, run_id="trial"):
        return Archive(folder_of(run_id))
