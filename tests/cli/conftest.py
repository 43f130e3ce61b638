import json
import subprocess
import sys

import pytest

from tests.support.fork_server import run_command

CONFIG = """\
keys:
  local: {{provider: openai, base_url: "{url}/v1"}}
models:
  mid: {{key: local, name: stand-in, price: {{input: 1, output: 2}}}}
"""
SUITE = """\
name: Tromsø desk
agent: {model: mid, system: Help., max_tokens: 50}
scenarios:
  - {id: greets, tags: [good], script: {1: Hello., 2: Bye.}, checks: [{contains: reply}]}
  - {id: books, script: {1: Book it.}, checks: [{contains: "[red]Tromsø"}]}
"""


class Project:
    """A folder with a config and a suite, in which the program is run as a user would."""

    def __init__(self, folder, provider):
        self.folder, self.provider = folder, provider
        self.config, self.suite = folder / "tokenfloor.yaml", folder / "suite.yaml"
        self.config.write_text(CONFIG.format(url=provider.url))
        self.suite.write_text(SUITE, encoding="utf-8")

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [sys.executable, "-m", "tokenfloor", *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.folder, encoding="utf-8", **options)

    def text(self, *arguments, status=0):
        process = run_command(arguments, self.folder)
        out, err = process.stdout, process.stderr
        assert process.returncode == status, out + err
        assert "Traceback" not in err
        self.stderr = err
        return out

    def json(self, *arguments, status=0):
        return json.loads(self.text(*arguments, "--json", status=status))


@pytest.fixture
def project(tmp_path, sandbox):
    return Project(tmp_path, sandbox())
