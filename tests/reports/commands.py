"""Commands that only read archives, run in the test's process, which saves starting Python and loading scipy."""

import io
import json
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest.mock import patch

import pytest

from tokenfloor.cli import main


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def cli(folder, *arguments):
    with (
        chdir(folder),
        patch("sys.argv", ["tokenfloor", *map(str, arguments)]),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as ending,
    ):
        main()
    return Result(ending.value.code, out.getvalue(), err.getvalue())
