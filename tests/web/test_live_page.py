"""The live page in a browser."""

import json
import os
import re
import shutil
import signal
import threading
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support.browser import page  # noqa: F401
from tests.support.mock_provider import Hang
from tests.support.project import Project, config_for, suite_of
from tests.support.waiting import wait_until
from tests.web.rig import TOKEN
from tokenfloor.archive import HEAD_FILE, folder_of
from tokenfloor.reports.wording import dollars
from tokenfloor.spec.config import Config
from tokenfloor.web.server import service_app, serving_in_thread
from tokenfloor.web.token import Token

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)

ARCHIVE = Path(__file__).parents[1] / "fixtures/format-2/archive"
LONG_NAME = "pull-request-4812_checkout.regression"


@contextmanager
def serving(redis_url, token=TOKEN):
    with serving_in_thread(service_app, Config(keys={}, models={}, redis_url=redis_url), 0, Token(token, True)) as url:
        yield url


def add_archive(run_id, minute, **changes):
    shutil.copytree(ARCHIVE, folder_of(run_id))
    head = json.loads((ARCHIVE / HEAD_FILE).read_text())
    for part in ("manifest", "summary"):
        head[part] |= {"run_id": run_id, "created_at": f"2026-03-03T09:{minute:02}:00Z"}
    head["summary"] |= changes
    (folder_of(run_id) / HEAD_FILE).write_text(json.dumps(head))


def test_the_list_of_runs_and_the_session(page, redis_url):  # noqa: F811
    for minute in range(43):
        add_archive(f"night-{minute}", minute)
    add_archive(LONG_NAME, 50, state="cancelled", gate=None, conversations={"total": 40}, arms={})
    names = page.locator("#stopped td.name")
    with serving(redis_url) as first, serving(redis_url, f"another-{TOKEN}") as second:
        page.goto(f"{second}/?token=another-{TOKEN}")
        page.goto(f"{first}/?token={TOKEN}")
        expect(page.locator("#stopped tbody tr").first).to_contain_text("none graded40 unfinished")
        assert "0 passed" not in page.inner_text("main") and "0 of 40" not in page.inner_text("main")

        page.get_by_role("link", name="night-41").focus()
        add_archive("newest", 59)
        expect(names.first).to_have_text("newest")
        expect(page.locator(":focus")).to_have_text("night-41")

        page.get_by_role("link", name="Older").click()
        expect(page.get_by_text("Page 2 of 3 · 45 runs")).to_be_visible()
        page.get_by_role("link", name="Older").click()
        page.reload()
        expect(names).to_have_text([f"night-{minute}" for minute in (4, 3, 2, 1, 0)])
        page.go_back()
        expect(names.first).to_have_text("night-24")

        page.set_viewport_size({"width": 360, "height": 740})
        page.goto(f"{first}/#/runs")
        expect(page.locator("h1")).to_have_text("Earlier runs")
        expect(names.nth(1)).to_have_text(LONG_NAME)
        assert names.nth(1).bounding_box()["height"] < 50
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("This server's token")).to_be_visible()
        assert page.request.get(f"{first}/live/runs").status == 401
        assert page.request.get(f"{second}/live/runs").status == 200


@pytest.mark.slow
def test_with_redis_frozen_or_down_it_says_so_and_shows_the_archives(page, own_redis):  # noqa: F811
    add_archive("earlier", 1)
    with serving(own_redis.url) as url, own_redis.client() as redis:
        page.goto(f"{url}/?token={TOKEN}")
        page.get_by_role("link", name="earlier").first.click()
        expect(page.locator("#pulse")).to_have_text("Live")

        server = redis.info()["process_id"]
        os.kill(server, signal.SIGSTOP)
        try:
            expect(page.locator("#trouble")).to_contain_text("Redis does not answer")
            expect(page.locator("#pulse")).to_have_text("No Redis")
            expect(page.locator("article.run")).to_contain_text("earlier")
        finally:
            os.kill(server, signal.SIGCONT)
        expect(page.locator("#pulse")).to_have_text("Live")

        own_redis.stop()
        page.goto(url)
        expect(page.locator("h1")).to_have_text("Redis does not answer")
        expect(page.locator("#stopped td.name")).to_have_text(["earlier"])
        own_redis.start()
        expect(page.locator("h1")).to_contain_text("Nothing is running")


@pytest.mark.slow
def test_a_run_is_followed_through_a_cancel_a_resume_and_the_death_of_its_workers(page, tmp_path, redis_url, sandbox):  # noqa: F811
    held, release = [], threading.Event()

    def hold(number, _):
        """From the seventh on, a call stays in flight until well after the cancel."""
        if number > 6 and not release.is_set():
            held.append(number)
            return Hang(8)
        return None

    provider = sandbox(intercept=hold, latency_seconds=0.5)
    config = config_for(provider, redis_url=redis_url, lease_seconds=4)
    card = page.locator("article.run")
    with Project(tmp_path, config, suite_of(3, turns=60)) as project, serving(redis_url) as url:
        worker = project.start("worker")
        page.goto(f"{url}/?token={TOKEN}")
        expect(page.locator("#workers")).to_have_text("1")
        assert project.cli("submit", "suite.yaml", "--id", "trial", "--yes").status == 0
        page.goto(f"{url}/#/runs/trial")
        expect(card).to_contain_text("running")
        expect(page.locator("#results")).to_contain_text("case-0")

        wait_until(lambda: len(held) == 3)
        cancel = project.start("cancel", "trial")
        expect(card).to_contain_text(re.compile("cancelled.*6 calls · 3 unconfirmed"))
        expect(card).to_contain_text("9 calls · 3 conversations")
        status = project.cli("status", "trial", "--json").json
        assert cancel.wait().status == 0 and status["usage"]["calls"] == 9
        expect(card).to_contain_text(dollars(Decimal(str(status["cost_usd"]))))

        release.set()
        project.start("resume", "trial", "--submit")
        expect(card).to_contain_text(re.compile("running.*3 playing"))

        page.goto(url)
        worker.end()
        expect(page.locator("#workers")).to_have_text("0")
        expect(page.locator("#playing")).to_have_text("0")
        expect(page.locator("#depth")).to_have_text("3")
        expect(page.locator("h1")).to_contain_text("time left unknown")
        expect(page.locator("#sentence")).to_contain_text("No worker is playing it")
