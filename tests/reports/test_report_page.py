import json

import pytest

from tests.reports.builders import MARKUP, conversation_of, report_of, run_with, two_arms
from tests.support.browser import page  # noqa: F401
from tokenfloor.core.transcript import Ending
from tokenfloor.reports.html import conversation_documents, report_page


@pytest.fixture
def opened(page, tmp_path):  # noqa: F811
    """Offline. A request for anything but the file, or a complaint from the browser, fails the test."""
    path, requests, complaints = tmp_path / "report.html", set(), []
    page.context.set_offline(True)
    page.on("request", lambda request: requests.add(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    def open_report(report):
        path.write_text("".join(report_page(report)), "utf-8")
        page.goto(path.as_uri())
        return page

    yield open_report
    assert requests == {path.as_uri()} and not complaints


def test_a_reader_finds_the_cliff_and_the_failing_turn(opened):
    tab = opened(two_arms())
    assert tab.locator("figure", has=tab.locator(".cliff")).locator("figcaption").all_inner_texts() == ["arm short"]
    assert tab.locator(".cliff text").all_text_contents() == ["Cliff at turn 3"] * 2
    assert (tab.inner_text("#shown"), tab.locator(".conversation").count()) == ("60", 25)
    tab.click("#more")
    assert tab.locator(".conversation").count() == 50

    tab.select_option("#tag", "even")
    assert tab.inner_text("#shown") == "15 of 60"
    tab.select_option("#tag", "")
    tab.select_option("#status", "apart")
    assert tab.locator(".name").all_text_contents() == ["s0@short#1set apart"]
    tab.select_option("#status", "")
    tab.select_option("#arm", "short")
    tab.fill("#search", "S17 ASKS 3")
    tab.click(".conversation summary")
    failing = tab.inner_text(".failing")
    assert all(words in failing for words in ("Turn 3", 'look_up {"for": "s17"}', "2 of 5", "Because 3.", "ceiling"))
    assert tab.locator("mark").all_inner_texts() == ["s17 asks 3"]

    backgrounds = set()
    for scheme, width in (("light", 1280), ("dark", 360)):
        tab.emulate_media(color_scheme=scheme)
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate("document.documentElement.scrollWidth") == width
        backgrounds.add(tab.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_markup_stays_text_and_only_what_is_opened_is_drawn(opened):
    many = [conversation_of(f"s{number}", scores=(4,)) for number in range(300)]
    tab = opened(
        report_of([*many, conversation_of("<b>odd", "F", words=f"<!--<script>{MARKUP}", tags=['"><img src=x>'])])
    )
    assert tab.locator(".turn").count() == 0
    tab.fill("#search", "[a](b)")
    tab.click(".conversation summary")
    assert tab.text_content(".agent p") == f"<!--<script>{MARKUP}"
    assert (tab.inner_text(".name"), tab.locator("img").count()) == ("<b>odd@None#1", 0)


def test_a_traceback_stands_apart_from_its_first_line():
    outcome, *rest = conversation_of("a", "F", words="turn 2: the agent raised KeyError\nTraceback:\n  agent.py")
    crashed = outcome.model_copy(update={"ending": Ending(by="agent_failure", reason=outcome.problems[0])})
    [document] = map(json.loads, conversation_documents(run_with([(crashed, *rest)])))
    assert document["problems"] == ["turn 2: the agent raised KeyError"]
    assert document["traceback"] == "Traceback:\n  agent.py"


def test_a_full_page_keeps_room_for_failures():
    run = run_with([conversation_of("a"), conversation_of("b"), conversation_of("c", "F")])
    first = len(next(conversation_documents(run)))
    documents = map(json.loads, conversation_documents(run, max_characters=2 * first))
    assert [(each["leftOut"], len(each["turns"])) for each in documents] == [(False, 2), (True, 0), (False, 2)]
