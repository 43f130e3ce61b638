"""Follows a page of the manual as a reader would: it saves the files that the page shows, and types the commands.

| Block | What is done with it |
|---|---|
| `sh` | Each line is run. It must exit 0, unless its comment says `exits N`. A line that ends in `&` keeps running, and one whose comment says `Ctrl-C` is interrupted once it shows progress. |
| first line `# FILE` or `// FILE`, or `file=FILE` after the language | It is saved. YAML with no `name` replaces only its own sections of a file that exists. |
| any other `python` | It is run as a script. |
| `text` | Each line must be in what the block before it printed. `…` stands for any text. After `text varies`, numbers may differ. |
| any other `yaml`, or `not-run` after the language | Nothing. test_pages.py checks its syntax. |
"""  # noqa: E501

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
from typing import NamedTuple

from tests.support.waiting import wait_until

ROOT = Path(__file__).resolve().parents[2]
READY = "provider is at|export OPENAI_BASE_URL|[Rr]unning on|[Rr]eady to accept connections|live page is at|plays up to"
REACTION_SECONDS = 2  # so that turns are under way; the run's floor keeps it going for five


class Block(NamedTuple):
    language: str
    marks: str
    text: str

    @property
    def file(self):
        found = re.search(r"file=(\S+)", self.marks) or re.match(r"(?:#|//) ([\w./-]*\.\w+)\n", self.text)
        return found and found[1]


def blocks_of(page):
    return [Block(*found) for found in re.findall(r"^```(\w+)([^\n]*)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)]


def lines_of(script):
    return script.replace("\\\n", " ").splitlines()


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
        # A page that named a real provider would meet this proxy, which takes no connections.
        self._no_proxy = self.enter_context(socket.socket())
        self._no_proxy.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{self._no_proxy.getsockname()[1]}"
        self.variables = os.environ | {"PATH": path, "TOKENFLOOR_HOME": str(home), "https_proxy": proxy}

    def follow(self, blocks):
        last = ""
        for block in blocks:
            if "not-run" in block.marks:
                continue
            if block.file:
                self.save(block)
            elif block.language == "sh":
                last = "".join(map(self.type, lines_of(block.text)))
            elif block.language == "python":
                (self.folder / "example.py").write_text(block.text, "utf-8")
                last = self.type("python example.py")
            elif block.language == "text":
                for line in block.text.splitlines():
                    shown = _pattern(line, "varies" in block.marks)
                    assert re.search(shown, _gist(last)), f"the page shows {line!r}, and this was printed:\n{last}"

    def save(self, block):
        path, text = self.folder / block.file, block.text
        if block.language == "yaml" and path.exists() and "name" not in _sections(text):
            text = "".join((_sections(path.read_text("utf-8")) | _sections(text)).values())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")

    def type(self, line):
        command, _, comment = map(str.strip, line.partition("  # "))
        if not command or command.startswith("#"):
            return ""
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
        (printed,) = (text for command, text in self._printed.items() if f" {words} " in f"{command} ")
        return printed

    def start(self, command):
        log = self.enter_context(NamedTemporaryFile())  # noqa: SIM115
        options = {"cwd": self.folder, "env": self.variables, "stdin": DEVNULL, "stdout": log, "stderr": STDOUT}
        process = Popen(["sh", "-c", f"exec {command}"], process_group=0, **options)
        self.callback(_end, process)
        return process, lambda: Path(log.name).read_text("utf-8")


def _sections(text):
    return {part.partition(":")[0]: part for part in re.split(r"(?m)^(?=\w+:)", text)[1:]}


def _pattern(line, numbers_vary):
    pattern = ".*?".join(re.escape(part.strip()) for part in _gist(line).split("…"))
    return re.sub(r"\d(?:[\d,]|\\\.\d)*", r"[\\d.,]+", pattern) if numbers_vary else pattern


def _gist(text):
    return " ".join(text.split())


def _end(process):
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
    process.wait(30)
