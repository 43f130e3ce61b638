import asyncio
import threading

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from tests.planning.profiles import MEANS, plan_of
from tests.support.browser import page  # noqa: F401
from tokenfloor.reports.wording import dollars
from tokenfloor.web.editor import editor_app


def mounted():
    async def strict(_, response):
        response.headers["Content-Security-Policy"] = "default-src 'self'"

    app = web.Application()
    app.on_response_prepare.append(strict)
    app.add_subapp("/plan/", editor_app())
    return app


@pytest.fixture
def address():
    loop, server = asyncio.new_event_loop(), TestServer(mounted())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    asyncio.run_coroutine_threadsafe(server.start_server(), loop).result()
    yield str(server.make_url("/plan/"))
    asyncio.run_coroutine_threadsafe(server.close(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.mark.parametrize(
    ("sent", "status", "message"),
    [
        ({"data": "profile=x"}, 415, "application/json"),
        ({"json": [1]}, 400, "JSON object"),
        ({"json": {"profile": "\ud800"}}, 400, "JSON object"),
        ({"json": {"profile": "x" * 600_000}}, 413, "limit"),
        ({"json": {"profile": "x" * 200_000}}, 422, "limit"),
        ({"json": {"profile": "roles: {file: other.yaml}"}}, 422, "roles.file is not a known key"),
        ({"json": {"profile": MEANS, "overrides": {"turns": "many"}}}, 422, "turns must be a whole number"),
    ],
)
async def test_a_bad_request_is_refused_with_its_cause(sent, status, message):
    async with TestClient(TestServer(mounted())) as client:
        response = await client.post("/plan/price", **sent)
        assert response.status == status
        assert message in (await response.json())["error"]


def test_changing_drafting_and_downloading_in_a_browser(address, page):  # noqa: F811
    from playwright.sync_api import expect

    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(address)
    page.get_by_text("Edit or paste").click()
    expect(page.locator("#size")).to_contain_text("example")
    page.fill("#text", MEANS.replace("worked", "<b>bold</b>"))
    expect(page.locator("#bill")).to_have_text("$35.73")
    expect(page.locator("#size")).to_contain_text("<b>bold</b>")

    page.fill("[name=scenarios]", "160")
    expect(page.locator("#bill")).to_have_text("$142.90")
    expect(page.locator("#floor")).to_have_text("1 h 43 min")
    expect(page.locator("#levers")).to_contain_text("Cut scenarios to 80")
    expect(page.locator("[name=scenarios]")).to_be_focused()

    page.fill("[name=turns]", "0")
    expect(page.locator("#error")).to_contain_text("turns")
    expect(page.locator("#download")).to_be_disabled()
    page.fill("[name=turns]", "24")
    with page.expect_download() as download:
        page.click("#download")
    saved = plan_of(download.value.path().read_text("utf-8"))
    assert saved.cost_usd == plan_of(MEANS, "scenarios=160", "turns=24").cost_usd
    expect(page.locator("#bill")).to_have_text(dollars(saved.cost_usd))

    page.fill("#task", "read ten contracts and prepare a report")
    page.press("#task", "Enter")
    expect(page.locator("#assumptions .phrase")).to_contain_text(['"read"', '"ten contracts"'])
    expect(page.locator("#floor")).to_have_text("unknown")
    assert all(url.startswith(address.removesuffix("plan/")) for url in requested)  # styles are the whole site's
