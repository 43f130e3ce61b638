"""The script that starts a child process: bootstrap.py TOKENFLOOR_FOLDER SETTINGS.

It makes two packages importable and no others, since our site-packages would shadow the versions that the user has.
"""

import importlib.util
import os
import sys


def _import_from(folder: str, name: str) -> None:
    spec = importlib.util.spec_from_file_location(name, os.path.join(folder, "__init__.py"))  # noqa: PTH118
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


if __name__ == "__main__":
    if sys.version_info[:2] < (3, 9):  # noqa: UP036
        sys.exit("Python 3.9 or later is needed, and this is " + sys.version.split()[0])
    here = os.path.dirname(os.path.realpath(__file__))  # noqa: PTH120
    sys.path[:] = [path for path in sys.path if path != here]
    settings = sys.argv.pop()
    _import_from(sys.argv.pop(), "tokenfloor")
    _import_from(here, "tokenfloor_child")
    importlib.import_module("tokenfloor_child.server").main(settings)
