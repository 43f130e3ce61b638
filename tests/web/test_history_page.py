from random import Random

import pytest

from tests.history.archives import write_planted, write_run
from tests.support.browser import page  # noqa: F401
from tests.web.rig import NO_KEYS, TOKEN, read, served
from tokenfloor.app.history import build_history
from tokenfloor.app.lookup import all_archives
from tokenfloor.reports.history import history_lines
from tokenfloor.web.server import service_app, serving_in_thread
from tokenfloor.web.token import Token

MARKUP = "<img src=x> #1?"


async def test_latest_stands_for_an_id_over_http(redis_url):
    async with served(redis_url) as client:
        assert (await client.get("/api/runs/latest")).status == 404
        assert await read(client, "/live/history") == {"history": None}
    write_run("older", {"a": "P"})
    write_run("newer", {"a": "F"})
    async with served(redis_url) as client:
        assert (await read(client, "/api/runs/latest"))["run_id"] == "newer"


@pytest.mark.slow
def test_the_page_names_what_the_terminal_does_and_a_cell_opens_its_conversation(page, redis_url):  # noqa: F811
    planted = write_planted(Random(0))
    write_run("odd", {"a": "F"}, days_ago=1, label=MARKUP, suite={"name": MARKUP})
    terminal = "\n".join(history_lines(build_history(all_archives(pytest.fail).values(), None, pytest.fail)))
    token, config = Token(TOKEN, True), NO_KEYS.model_copy(update={"redis_url": redis_url})
    with serving_in_thread(service_app, config, 0, token) as address:
        page.goto(token.sign_in_address(address))
        page.get_by_role("link", name="History").click()
        page.wait_for_selector(".findings")
        assert page.locator("nav [aria-current]").inner_text() == "History"
        shown = {
            name: group.get_attribute("data-kind")
            for group in page.locator(".findings section").all()
            for name in group.locator("a").all_inner_texts()
        }
        assert shown == planted
        assert page.inner_text(".month") in terminal
        assert page.locator(".history-runs tbody tr").first.inner_text().split() in map(str.split, terminal.split("\n"))

        page.get_by_role("link", name="broken-2 in nightly-30: failed").click()
        page.get_by_text("broken-2 asks in nightly-30").first.wait_for()
        page.go_back()
        page.get_by_role("link", name=MARKUP).click()
        page.get_by_role("heading", name=MARKUP).wait_for()
        assert page.locator("main img").count() == 0
