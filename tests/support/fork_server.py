"""Runs the command line in a process that is forked from one with tokenfloor already imported.

Most of a short command's time goes on imports. The process is real, and so are the workers that it starts.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
from tempfile import NamedTemporaryFile

from tests.support.waiting import wait_until

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preloaded"])


class ForkedCommand:
    """The part of Popen that the tests use. The command has a process group of its own, and writes to two files."""

    def __init__(self, arguments, folder, stdout, stderr):
        self.arguments = list(map(str, arguments))
        setting = (self.arguments, str(folder), dict(os.environ), str(stdout), str(stderr))
        self._process = _CONTEXT.Process(target=_main, args=setting)
        self._process.start()
        self.pid = self._process.pid
        wait_until(self._leads_its_group)

    def _leads_its_group(self):
        try:
            return os.getpgid(self.pid) == self.pid
        except ProcessLookupError:
            return True

    def poll(self):
        return self._process.exitcode

    def wait(self, seconds=None):
        self._process.join(seconds)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.arguments, seconds)
        return self.poll()

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def run_command(arguments, folder):
    """Run a command to its end, as subprocess.run does."""
    with NamedTemporaryFile("r", encoding="utf-8") as out, NamedTemporaryFile("r", encoding="utf-8") as err:
        command = ForkedCommand(arguments, folder, out.name, err.name)
        try:
            return subprocess.CompletedProcess(arguments, command.wait(), out.read(), err.read())
        finally:
            if command.poll() is None:
                os.killpg(command.pid, signal.SIGKILL)


def _main(arguments, folder, environment, stdout, stderr):
    from tokenfloor.cli import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path, mode in ((0, os.devnull, "rb"), (1, stdout, "ab"), (2, stderr, "ab")):
        with open(path, mode) as file:  # noqa: PTH123
            os.dup2(file.fileno(), descriptor)
    sys.argv = ["tokenfloor", *arguments]
    os.setpgid(0, 0)
    main()
