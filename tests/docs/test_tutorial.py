"""The README and the tutorial, typed as they stand, by a reader who has no clone and no key."""

import re
import shutil

import pytest

from tests.docs.reader import ROOT, Reader, blocks_of, with_free_ports
from tokenfloor.archive import Archive
from tokenfloor.spec.starter import write_starter

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


def tutorial():
    return blocks_of(with_free_ports((ROOT / "docs/tutorial.md").read_text("utf-8"))[0])


def use_the_mock_provider(reader):
    """Start it and write its config, as the tutorial does."""
    reader.follow(
        block for block in tutorial() if "tokenfloor.sandbox" in block.text or block.file == "tokenfloor.yaml"
    )


def test_the_readme_shows_what_its_example_prints(tmp_path, home):
    commands, *example = blocks_of((ROOT / "README.md").read_text("utf-8"))
    with Reader(tmp_path, home) as reader:
        reader.variables["TOKENFLOOR_REDIS_URL"] = "not an address"  # the demo keeps off a team's Redis
        reader.follow([commands])
        (demo,) = map(Archive, (home / "runs").iterdir())
        del reader.variables["TOKENFLOOR_REDIS_URL"]
        use_the_mock_provider(reader)
        reader.follow(example)

    assert demo.manifest.plan.floor_seconds == pytest.approx(demo.summary.floor_seconds, rel=0.2)
    assert float(demo.manifest.plan.cost_usd) == pytest.approx(float(demo.summary.cost_usd), rel=0.2)
    (run,) = (Archive(folder).summary for folder in (home / "runs").iterdir() if folder != demo.folder)
    assert run.usage.calls == 3  # one for each turn, so the SDK's calls went through the gateway


def test_the_tutorial_shows_what_its_commands_print(tmp_path, home):
    with Reader(tmp_path, home) as reader:
        reader.follow(tutorial())

    first, base, fixed = (Archive(home / "runs" / run_id).summary for run_id in ("first", "base", "fixed"))
    assert (first.usage.calls, base.usage.calls) == (24, 5 * 24)  # the page's agent does what the built-in one did
    assert fixed.rounds.played < 5 and fixed.conversations.passed == 8 * fixed.rounds.played
    assert "refund amount_eur 45 is above 24" in (tmp_path / "evals/shorter.html").read_text("utf-8")

    calls, cost = re.search(r"(\d+) calls.*Cost +a guess of (\S+)", reader.printed_by("plan"), re.S).groups()
    assert reader.printed_by("--id first").startswith(
        f"Plan: 8 scenarios, 8 conversations, {calls} calls; a guess of {cost};"
    )


def test_the_agent_that_init_writes_passes_on_the_mock_provider(tmp_path, home):
    write_starter(tmp_path, "python")
    with Reader(tmp_path, home) as reader:
        use_the_mock_provider(reader)
        assert "8 passed, 0 failed" in reader.type("tokenfloor run suite.yaml")


def test_the_example_clerk_records_its_tools_and_replays_them(tmp_path, home):
    write_starter(tmp_path)
    shutil.copytree(ROOT / "config/agents/bookshop", tmp_path, dirs_exist_ok=True)
    with Reader(tmp_path, home) as reader:
        use_the_mock_provider(reader)
        reader.follow(block for block in tutorial() if block.file == "suite.yaml")
        assert "Tools may be called live" in reader.type("tokenfloor run suite.yaml --cassettes record")
        reader.type("tokenfloor run suite.yaml --id replayed --cassettes replay")

    replayed = Archive(home / "runs/replayed").summary
    assert (replayed.conversations.passed, replayed.tools.calls, replayed.tools.replayed) == (8, 0, 9)
