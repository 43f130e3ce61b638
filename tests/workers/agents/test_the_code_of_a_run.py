import pytest

from tests.support.in_process import load
from tests.support.project import config_for
from tokenfloor.core.errors import InputError
from tokenfloor.runs import code, start
from tokenfloor.runs.code import reached_from

BOOKS_AT_IMPORT = """
from tokenfloor.cassettes import recorded
recorded(lambda: open("booked", "w"))()
"""
LAZY = """
from pathlib import Path
WORDS = Path(__file__).with_name("words.txt").read_text()
LOG = Path("seen.txt")

def reply(turn):
    from helpers import answer
    tone = open(f"prompts/{turn.params['tone']}.txt").read()
    Path("notes.md").write_text(tone)
    return answer("tokenfloor.yaml", "shop.db", "orders.json")
"""


@pytest.fixture
def unprobed():
    """Here the code is tried."""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("source", "fields", "told"),
    [
        ("import absent", {}, r"(?s)mine:reply cannot be loaded.*No module named 'absent'.*mine\.py\", line 1"),
        ("", {"agent": {"python": None, "command": ["no-such-program"]}}, "'no-such-program' is not a program"),
        (BOOKS_AT_IMPORT, {"cassettes": {"mode": "replay"}}, "called outside any turn"),
    ],
    ids=["import", "program", "recorded"],
)
def test_code_that_cannot_be_run_is_refused_before_the_run(own, sandbox, tmp_path, source, fields, told):
    config, suite = load(config_for(sandbox()), own(source, **fields))
    with pytest.raises(InputError, match=told):
        start.freeze(suite, config, "trial")
    assert not (tmp_path / "booked").exists()


def test_prompts_and_late_imports_are_code_and_what_the_agent_writes_is_not(own, sandbox, tmp_path):
    counted = dict.fromkeys(["words.txt", "prompts/warm.txt", "deep/inner.py", "persona.md"], "")
    counted["helpers.py"] = "import deep.inner\nPERSONA = 'persona.md'"
    others = ["seen.txt", "notes.md", "tokenfloor.yaml", "shop.db", "orders.json", "README.md", "unrelated.py"]
    write(tmp_path, counted | dict.fromkeys(others, ""))
    config, suite = load(config_for(sandbox()), own(LAZY))
    manifest = start.freeze(suite, config, "trial")
    assert manifest.code.keys() == {"mine.py", *counted}
    write(tmp_path, {"prompts/warm.txt": "Be cold."})
    with pytest.raises(InputError, match=r"has changed .* prompts/warm\.txt"):
        code.check_code(manifest)


def test_a_scripts_own_modules_and_prompts_count_too(tmp_path):
    script = 'import "./lib/tools.mjs"; import "node_modules/sdk"; readFileSync("system.txt"); split("/", ".", "..")'
    counted = {"agent.mjs": script, "lib/tools.mjs": "", "system.txt": ""}
    write(tmp_path, counted | {"node_modules/sdk.mjs": "", "out.txt": "", "README.md": ""})
    assert set(reached_from([tmp_path / "agent.mjs"], tmp_path)) == {tmp_path / name for name in counted}
