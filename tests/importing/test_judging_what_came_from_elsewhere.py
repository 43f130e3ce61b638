"""Judging imported conversations, and archives that were copied from somewhere."""

import json
import shutil

import pytest

from tests.grading.evaluators.test_in_a_run import answer
from tests.grading.evaluators.test_judging_again import again
from tests.support.in_process import load, play
from tests.support.project import config_for, suite_of
from tokenfloor.archive import HEAD_FILE, Archive
from tokenfloor.core.errors import InputError
from tokenfloor.importing.run import import_run
from tokenfloor.runs.regrade import Changes, regrading_suite


async def test_each_imported_conversation_is_held_to_its_own_system_prompt(sandbox, redis_url, tmp_path):
    def chat(name):
        words = {"system": f"Rules of {name}.", "user": f"I am {name}.", "assistant": "Hello."}
        return json.dumps({"id": name, "messages": [{"role": role, "content": text} for role, text in words.items()]})

    (file := tmp_path / "chats.jsonl").write_text("\n".join(map(chat, "ab")))
    asked = []
    config = config_for(sandbox(respond=lambda body: asked.append(json.dumps(body)) or answer(5)))
    _, suite = load(config, suite_of(evaluators={"include": ["rule_adherence"], "model": "judge"}))
    archive = Archive(import_run([file], "chats").folder)
    for run_id in ("once", "twice"):
        archive = await again(redis_url, config, archive, run_id, Changes(suite=suite, fresh=True))
    assert len(asked) == 4
    assert all((f"I am {name}." in text) == (f"Rules of {name}." in text) for text in asked for name in "ab")


async def test_a_copied_archive_cannot_have_its_python_run(sandbox, redis_url, tmp_path):
    config = config_for(sandbox())
    copy = shutil.copytree((await play(redis_url, config, suite_of())).folder, tmp_path / "copy")
    head = json.loads((copy / HEAD_FILE).read_text())
    head["manifest"]["suite"]["evaluators"] = {"own": [{"key": "score", "python": "theirs:score"}]}
    (copy / HEAD_FILE).write_text(json.dumps(head))
    with pytest.raises(InputError, match=r"theirs:score\. Give --suite"):
        regrading_suite(Archive(copy), Changes(), load(config)[0])
