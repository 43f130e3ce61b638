import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.slow
def test_the_wheel_holds_the_lua_the_starter_and_the_demo(tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, ROOT], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        held = set(wheel.namelist())
        entry_points = wheel.read(next(name for name in held if name.endswith("/entry_points.txt"))).decode()
    assert "[pytest11]\ntokenfloor = tokenfloor.pytest_plugin\n" in entry_points
    lua = {str(path.relative_to(ROOT / "runner")) for path in (ROOT / "runner").rglob("*.lua")}
    assert lua and lua <= held
    assert held >= {
        "tokenfloor/spec/starter_files/suite.yaml",
        "tokenfloor/spec/starter_files/tokenfloor.yaml",
        "tokenfloor/sandbox/orbit/suite.yaml",
        "tokenfloor/sandbox/orbit/profile.yaml",
        "tokenfloor/pytest_plugin/__init__.py",
        "tokenfloor_workers/__main__.py",
    }
