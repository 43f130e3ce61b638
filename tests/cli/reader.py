"""A reader of the manual, who types what a page shows.

In an `sh` block, each line is a command. It exits 0, unless its comment says `exits N`. One that ends in `&` stays
until the reader leaves, and one whose comment says `Ctrl-C` gets that once it shows progress. A block whose first line
is `# FILE` replaces those sections of a YAML file. Each line of a `text` block is in what the block before it printed.
"""

import os
import re
import signal
import socket
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import DEVNULL, STDOUT, Popen, check_output
from tempfile import NamedTemporaryFile

from tests.support.waiting import wait_until

ROOT = Path(__file__).resolve().parents[2]
READY = "stand-in provider is at|[Rr]eady to accept connections|live page is at|plays up to"
REACTION_SECONDS = 2  # so that turns are under way; the run's floor keeps it going for five


def blocks_of(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)


def with_free_ports(page):
    """A port that the page names may be someone else's here. Returns the page, and what each port became."""
    with ExitStack() as held:
        named = set(re.findall(r"--port (\d+)", page))
        ports = {port: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for port in named}
    return re.sub(r"\b\d{4}\b", lambda found: str(ports.get(found[0], found[0])), page), ports


class Reader(ExitStack):
    def __init__(self, folder, home):
        super().__init__()
        self.folder, self._printed = folder, {}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.variables = os.environ | {"PATH": path, "TOKENFLOOR_HOME": str(home)}

    def follow(self, blocks):
        last = ""
        for language, text in blocks:
            if language == "sh":
                last = "".join(map(self.type, text.splitlines()))
            elif language == "yaml":
                self.edit(text)
            else:
                for line in text.splitlines():
                    assert _gist(line) in _gist(last), f"the page shows {line!r}, and this was printed:\n{last}"

    def edit(self, text):
        path = self.folder / re.match(r"# (\S+)", text)[1]
        path.write_text("".join((_sections(path.read_text("utf-8")) | _sections(text)).values()), "utf-8")

    def type(self, line):
        command, _, comment = map(str.strip, line.partition("  # "))
        if command.startswith("cd "):
            self.folder /= command.removeprefix("cd ")
            return ""
        if found := re.match(r"export (\w+)=", command):
            script = f'{command}; printf %s "${found[1]}"'
            self.variables[found[1]] = check_output(["sh", "-c", script], env=self.variables, text=True)
            return ""
        process, printed = self.start(command.removesuffix("&"))
        if command.endswith("&"):
            wait_until(lambda: re.search(READY, printed()) or process.poll() is not None, 60)
            assert process.poll() is None, printed()
            return printed()
        if "Ctrl-C" in comment:
            wait_until(lambda: " done (" in printed() or process.poll() is not None, 60)
            time.sleep(REACTION_SECONDS)
            os.killpg(process.pid, signal.SIGINT)
        expected = int(found[1]) if (found := re.search(r"exits (\d)", comment)) else 0
        assert process.wait(100) == expected, f"{line}\n{printed()}"
        self._printed[command] = printed()
        return printed()

    def printed_by(self, words):
        (printed,) = (text for command, text in self._printed.items() if f" {words} " in command)
        return printed

    def start(self, command):
        log = self.enter_context(NamedTemporaryFile())  # noqa: SIM115
        options = {"cwd": self.folder, "env": self.variables, "stdin": DEVNULL, "stdout": log, "stderr": STDOUT}
        process = Popen(["sh", "-c", f"exec {command}"], process_group=0, **options)
        self.callback(_end, process)
        return process, lambda: Path(log.name).read_text("utf-8")


def _sections(text):
    return {part.partition(":")[0]: part for part in re.split(r"(?m)^(?=\w+:)", text)[1:]}


def _gist(text):
    return " ".join(text.split())


def _end(process):
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
    process.wait(30)
