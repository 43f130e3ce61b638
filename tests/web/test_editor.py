import asyncio
import threading

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from tests.planning.profiles import MEANS, plan_of
from tests.support.browser import page  # noqa: F401
from tokenfloor.reports.wording import dollars
from tokenfloor.spec.profile import Profile
from tokenfloor.spec.profile_edits import Edit, edited
from tokenfloor.spec.profile_file import read_fields, read_profile
from tokenfloor.web.editor import editor_app
from tokenfloor.web.editor_form import profile_form
from tokenfloor.web.guards import add_assets, guard
from tokenfloor.web.results import add_viewer
from tokenfloor.web.token import Token

TOKEN = "t" * 32
COMMENTED = "# agreed with finance\n" + MEANS.replace("turns: 12", "turns: 12  # measured in May")


def mounted():
    app = web.Application()
    app.add_subapp("/plan/", editor_app())
    return app


@pytest.fixture(scope="module")
def address():
    guard(app := mounted(), Token(TOKEN, made=False))
    add_assets(app)
    add_viewer(app, db=None)  # for its stylesheet; no run is asked for
    loop, server = asyncio.new_event_loop(), TestServer(app)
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
        (
            {"json": {"profile": MEANS, "edits": [{"path": ["turns"], "value": "many"}]}},
            422,
            "turns must be a whole number",
        ),
    ],
)
async def test_a_bad_request_is_refused_with_its_cause(sent, status, message):
    async with TestClient(TestServer(mounted())) as client:
        response = await client.post("/plan/price", **sent)
        assert response.status == status
        assert message in (await response.json())["error"]


def nodes_of(text):
    waiting = [profile_form(read_fields(text, "p"), (), {})]
    for node in waiting:
        waiting += node.get("children", ())
    return waiting


def pressed(text, button):
    return edited(text, [Edit(**edit) for edit in button["edits"]])


def test_the_buttons_reach_every_field_of_a_profile_and_remove_every_part():
    text, done, seen = (
        "name: n\nscenarios: 1\nturns: 1\nroles: {agent: {input_tokens: 9, output_tokens: 1}}",
        set(),
        set(),
    )
    while True:
        nodes = nodes_of(text)
        seen |= {node["path"][-1] for node in nodes[1:]}
        buttons = {
            (n["path"][:4], b["label"]): b for n in nodes for b in n.get("buttons", ()) if "averages" not in b["label"]
        }
        if not (key := next((key for key in buttons if key not in done), None)):
            break
        done.add(key)
        read_profile(text := pressed(text, buttons[key]), "p")  # whatever is added is valid as it comes
    schema = Profile.model_json_schema()
    of_drafts = ("Draft", "Drafted", "Question", "Choice", "TakenNumber")
    models = [schema, *(model for name, model in schema["$defs"].items() if name not in of_drafts)]
    assert {name for model in models for name in model["properties"]} - seen == {"draft"}
    while removable := [node for node in nodes_of(text) if "remove" in node]:
        text = pressed(text, removable[0]["remove"])
    assert read_profile(text, "p").profile.model_dump(exclude_defaults=True)["roles"] == {
        "agent": {"output_tokens": 1, "steps": []}
    }


@pytest.fixture
def editor(address, page):  # noqa: F811
    """The editor, signed in, with a profile that has comments."""
    page.goto(address)
    page.fill("#token", TOKEN)
    page.press("#token", "Enter")
    page.locator("#size", has_text="example").wait_for()
    page.get_by_text("Edit or paste").click()
    page.fill("#text", COMMENTED)
    page.locator("#bill", has_text="$35.73").wait_for()
    return page


def settled(page):  # noqa: F811
    """Wait for the answer to the latest change, and return the profile's text."""
    page.locator("#status", has_text="…").wait_for(state="detached")
    return page.input_value("#text")


def click(page, name):  # noqa: F811
    page.get_by_role("button", name=name, exact=True).click()
    return settled(page)


def test_fields_take_typed_numbers_keep_comments_and_mark_a_fault(editor):
    limit = editor.locator("[name='limits.tokens_per_minute']")
    limit.fill("400.000")
    settled(editor)
    assert (limit.get_attribute("aria-invalid"), editor.locator("[aria-invalid=true]").count()) == ("true", 1)
    assert "out of date" in editor.inner_text("#status")
    editor.locator("#text").press("Control+End")
    editor.keyboard.type("#")  # the faulty value is in the text, so typing there loses nothing
    assert "tokens_per_minute: 400.000" in settled(editor)
    limit.fill("2M")
    editor.fill("[name='agent.price.input']", "$2.50")
    for typed in ("", "24"):
        editor.fill("[name=turns]", typed)
        text = settled(editor)
    assert editor.evaluate("document.activeElement.name") == "turns"
    assert text.startswith("# agreed with finance\nname: worked\nscenarios: 40\nturns: 24  # measured in May\n")
    assert "tokens_per_minute: 2000000" in text
    assert "$ for a million tokens" in editor.inner_text("label:has([name='agent.price.input'])")
    with editor.expect_download() as download:
        editor.click("#download")
    assert download.value.path().read_text("utf-8") == text
    assert editor.inner_text("#bill") == dollars(plan_of(MEANS, "turns=24", "agent.price.input=2.5").cost_usd)


@pytest.mark.slow
def test_work_survives_leaving_the_page_a_draft_and_a_lost_sign_in(editor, address):
    requested = []
    editor.on("request", lambda request: requested.append(request.url))
    editor.fill("[name=scenarios]", "160")  # and away before it has been sent
    for leave in (editor.reload, editor.get_by_role("link", name="Plan", exact=True).click):
        leave()
        editor.locator("#bill", has_text="$142.90").wait_for()
    editor.goto(address + "editor.css")
    editor.go_back()
    editor.locator("#bill", has_text="$142.90").wait_for()
    work = settled(editor)

    editor.fill("#task", "read ten contracts and prepare a report")
    assert "task: read ten contracts" in click(editor, "Draft")
    assert click(editor, "Bring it back") == work
    assert "task: read ten contracts" in click(editor, "Redo")
    assert click(editor, "Undo") == work

    editor.context.clear_cookies()
    editor.fill("[name=name]", "<b>bold</b>")
    editor.get_by_role("button", name="Sign in").click()
    editor.fill("#token", TOKEN)
    editor.press("#token", "Enter")
    editor.locator("#size", has_text="<b>bold</b>: 160 scenarios").wait_for()
    editor.get_by_role("button", name="Sign out").click()
    editor.locator("#token").wait_for()
    assert all(url.startswith(address.removesuffix("plan/")) for url in requested)


@pytest.mark.slow
def test_old_figures_are_marked_and_a_failed_request_is_tried_again(editor):
    held = []
    editor.route("**/price", lambda route: held.append(route))
    with editor.expect_request("**/price"):
        editor.fill("[name=scenarios]", "160")
    assert (editor.inner_text("#status"), editor.locator("body.stale").count()) == ("Updating…", 1)
    editor.locator("#text").press("Control+End")
    editor.keyboard.type("# typed meanwhile")
    editor.route("**/price", lambda route: route.abort())
    held[0].abort()
    editor.get_by_role("button", name="Try again").wait_for()
    assert "out of date" in editor.inner_text("#status")
    editor.unroute("**/price")
    editor.locator("#bill", has_text="$142.90").wait_for()  # with no click
    assert settled(editor).endswith("# typed meanwhile")

    editor.fill("#task", "x" * 1_001)
    click(editor, "Draft")
    assert "not for your sentence" in editor.inner_text("#status")
    assert editor.locator("body.stale").count() == 1


@pytest.mark.slow
def test_a_draft_is_answered_reviewed_and_reshaped_on_a_phone(editor):
    editor.set_viewport_size({"width": 390, "height": 844})
    editor.fill("#task", "The agent searches twice and reads 3 pages; 20-40 cases")
    click(editor, "Draft")
    assert (editor.inner_text("#bill"), editor.is_visible("#results")) == ("none yet", False)
    assert editor.is_disabled("#reviewed")
    click(editor, "40 scenarios, each a conversation of its own")
    assert editor.inner_text("#bill").startswith("a guess of $")
    assert '"20-40 cases"' in editor.inner_text("#numbers")
    editor.check("#reviewed")
    for name in ("Remove step 1", "Add judge", "Add simulated user", "Add tool"):
        click(editor, name)
    editor.get_by_label("Name of tool read").fill("open")
    editor.keyboard.press("Enter")
    roles = read_profile(text := settled(editor), "p").profile.roles
    assert ([step.tool for step in roles.agent.steps], list(roles.agent.tools)) == (
        ["open"],
        ["search", "open", "tool 1"],
    )
    assert roles.judge
    assert roles.user
    assert editor.inner_text("#bill") == dollars(plan_of(text).cost_usd)
    assert editor.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.slow
def test_a_cadence_has_any_name_and_plays_no_more_scenarios_than_there_are(editor):
    editor.fill("#text", MEANS + "costs: {cadence: {release v1.2: {runs_per_month: 2, scenarios: 8}}}")
    editor.fill("[name='costs.cadence.release v1.2.runs_per_month']", "1,000")
    editor.fill("[name=scenarios]", "5")
    settled(editor)
    assert editor.locator("#cadence td").all_inner_texts()[:3] == ["release v1.2", "1,000", editor.inner_text("#bill")]
