"""The README and docs/first-week.md, typed as they stand."""

import re
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request, urlopen

import pytest

from tests.docs.reader import ROOT, Reader, blocks_of, with_free_ports
from tokenfloor.archive import Archive

README = (ROOT / "README.md").read_text("utf-8")


def follow_the_readme(folder):
    folder.mkdir()
    with Reader(folder, folder / "home") as reader:
        reader.variables["TOKENFLOOR_REDIS_URL"] = "not an address"  # the demo keeps off a team's Redis
        reader.follow(blocks_of(README.partition("## Figures")[0]))
    (demo,) = map(Archive, (folder / "home/runs").iterdir())
    assert demo.manifest.plan.floor_seconds == pytest.approx(demo.summary.floor_seconds, rel=0.2)
    assert float(demo.manifest.plan.cost_usd) == pytest.approx(float(demo.summary.cost_usd), rel=0.2)


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_a_reader_with_no_key_sees_what_the_pages_show(tmp_path, home):
    page, ports = with_free_ports((ROOT / "docs/first-week.md").read_text("utf-8"))
    (tmp_path / "config").symlink_to(ROOT / "config")
    with ThreadPoolExecutor() as meanwhile, Reader(tmp_path, home) as reader:
        readme = meanwhile.submit(follow_the_readme, tmp_path / "readme")  # the demo mostly waits for its limit
        reader.follow(blocks_of(page))
        bearer = {"Authorization": f"Bearer {(home / 'serve-token').read_text().strip()}"}
        with urlopen(Request(f"http://127.0.0.1:{ports['8750']}/live/overview", headers=bearer)) as overview:
            assert b'"nightly"' in overview.read()
        readme.result()

    base, nightly = (Archive(home / "runs" / run_id).summary for run_id in ("base", "nightly"))
    assert (nightly.usage.calls, nightly.tools.replayed) == (24, 9)
    assert base.usage.calls == 5 * nightly.usage.calls  # though it was interrupted
    assert base.tools.replayed == 5 * nightly.tools.replayed
    assert "This key and a separate one" in reader.printed_by("what-if")
    assert "Tools may be called live" in reader.printed_by("--id recording")

    planned = re.search(r"(\d+) calls, calibrated.*Cost +(\S+).*Time +(.+?) expected", reader.printed_by("plan"), re.S)
    line = "Plan: 8 scenarios, 40 conversations, {} calls, calibrated by run recording; about {}; about {} (floor "
    assert reader.printed_by("--id base").startswith(line.format(*planned.groups()))
