import json
import shutil
import subprocess

import pytest

from tests.reports.builders import MARKUP, booking, conversation_of, report_of, run_with, two_arms
from tests.support.browser import page  # noqa: F401
from tokenfloor.reports.html import report_page, viewer_data

# Whether an element is wholly on the screen, with nothing on top of it.
IS_SEEN = """(element) => {
    const box = element.getBoundingClientRect();
    const onTop = document.elementFromPoint(box.left + box.width / 2, box.top + box.height / 2);
    return box.top >= 0 && box.bottom <= innerHeight && element.contains(onTop);
}"""


@pytest.fixture
def opened(page, tmp_path):  # noqa: F811
    """Offline. A request for anything but the file, or a complaint from the browser, fails the test."""
    path, requests, complaints = tmp_path / "report.html", set(), []
    page.context.set_offline(True)
    page.on("request", lambda request: requests.add(request.url.partition("#")[0]))
    page.on("console", lambda message: complaints.append(message.text))

    def open_report(report, address=""):
        path.write_text("".join(report_page(report)), "utf-8")
        page.goto(path.as_uri() + address)
        page.wait_for_selector("#viewer[data-view]")
        return page

    yield open_report
    assert requests == {path.as_uri()} and not complaints


def listed(tab, total):
    tab.wait_for_selector(f".total:text-is('{total}')")
    return tab.locator(".rows tbody .name").all_text_contents()


def focused(tab):
    return tab.locator(":focus")


def test_every_choice_is_in_the_address_and_survives_reload_and_back(opened):
    tab = opened(two_arms())
    assert tab.locator("figure", has=tab.locator(".cliff")).locator("figcaption").all_inner_texts() == ["arm short"]
    assert tab.locator(".cliff text").all_text_contents() == ["Cliff at turn 3"] * 2
    assert listed(tab, "60")[:2] == ["s1@short#1", "s2@short#1"] and "failing turn" in tab.inner_text(".legend")
    tab.click(".pager >> text=Next")
    tab.wait_for_selector("text=Page 2 of 2")
    assert listed(tab, "60")[-1] == "s0@short#1" and focused(tab).inner_text() == listed(tab, "60")[0]  # set apart

    tab.select_option("[name=tag]", "even")
    assert len(listed(tab, "15 of 60")) == 15
    tab.select_option("[name=tag]", "")
    tab.click(".statuses >> text=Failed")
    listed(tab, "30 of 60")
    tab.keyboard.press("/")
    tab.keyboard.type("CEILING s1")
    listed(tab, "11 of 60")
    tab.click(".rows thead >> text=Conversation")
    tab.click("[aria-sort=ascending].name a")
    tab.wait_for_selector("[aria-sort=descending]")
    names = listed(tab, "11 of 60")
    assert (names[0], names[-1]) == ("s19@short#1", "s1@short#1")

    tab.focus("[aria-sort] a")
    for key in ("j", "j", "Enter"):
        tab.keyboard.press(key)
    tab.wait_for_selector("h2:has-text('s18@short#1')")
    tab.reload()
    tab.wait_for_selector("h2:has-text('s18@short#1')")
    assert "2 of 11" in tab.inner_text(".neighbours") and not tab.is_visible(".tiles")
    tab.go_back()
    assert listed(tab, "11 of 60") == names and focused(tab).inner_text() == "s18@short#1"
    tab.reload()
    assert listed(tab, "11 of 60") == names and tab.input_value("[name=q]") == "CEILING s1"
    for _ in range(3):  # two sorts, and the search as one step
        tab.go_back()
    assert len(listed(tab, "30 of 60")) == 30 and tab.input_value("[name=q]") == ""
    tab.go_back()
    listed(tab, "60")
    assert tab.inner_text(".statuses [aria-current]") == "All 60"


def test_a_conversation_opens_at_its_cause_on_a_phone_and_prints_whole(opened, tmp_path):
    odd = conversation_of("<b>odd/?%", "F", words=f"<!--<script>{MARKUP}", tags=['"><img src=x>'])
    many = [conversation_of(f"s{number}", scores=(4,), tags=[f"{'long-' * 12}{number % 2}"]) for number in range(60)]
    tab = opened(report_of([booking(), odd, *many]))
    tab.set_viewport_size({"width": 390, "height": 700})
    assert tab.evaluate("document.documentElement.scrollWidth") == 390
    assert tab.evaluate("[...document.querySelectorAll('th')].every((th) => th.scrollWidth <= th.clientWidth)")
    assert "Book me a seat." in tab.inner_text(".rows .about") and tab.locator(".turn").count() == 0

    tab.click(".rows tbody a")
    call = tab.locator(".call.broke:focus")
    assert call.get_attribute("data-at") == "turn-1-call-7" and call.locator(".breach").evaluate(IS_SEEN)
    assert '{"order": 1234567890123456789, "price": 610.10}' in call.inner_text()
    assert tab.evaluate("document.documentElement.scrollWidth") == 390
    assert "DEBUG picked the late one" in tab.inner_text(".printed") and not tab.is_visible("text=Late is best")
    tab.focus(".problem a")
    tab.keyboard.press("Enter")
    assert tab.evaluate("location.hash").endswith("?at=turn-1-call-7") and call.locator(".breach").evaluate(IS_SEEN)

    result = tab.locator(".result .code").first
    assert '\n  {"seat": 0, "fee": 1.10, "city": "Tromsø"},\n' in result.text_content()
    folded = result.bounding_box()["height"]
    result.locator("button").press("Enter")
    assert result.bounding_box()["height"] > 4 * folded and focused(tab).inner_text() == "Show less"

    address = tab.url.partition("?")[0]
    for words, hit in (("best+LATE", "Late"), ("39,+TROMSØ", "Tromsø"), ("most+at", "at")):
        tab.goto(f"{address}?q={words}")
        tab.reload()
        mark = tab.locator("mark:focus")
        assert mark.inner_text() == hit and mark.evaluate(IS_SEEN), words
    tab.keyboard.press("Escape")
    assert listed(tab, "1 of 62") == ["booking@None#1"]  # by the words of its check

    tab.fill("[name=q]", "[a](b)")
    tab.click(".rows tbody a:has-text('odd')")
    assert tab.text_content(".agent p") == "<!--<script>" + MARKUP.replace("\x00\x1b", r"\x00\x1b")
    assert (tab.inner_text("h2 .text"), tab.locator("img").count()) == ("<b>odd/?%@None#1", 0)

    backgrounds = set()
    for scheme in ("light", "dark"):
        tab.emulate_media(color_scheme=scheme)
        backgrounds.add(tab.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2

    if not shutil.which("pdftotext"):
        pytest.skip("reading what was printed needs pdftotext")

    def printed(address, drawn):
        tab.goto(address)
        tab.wait_for_selector(drawn)
        tab.pdf(path=tmp_path / "page.pdf")
        return " ".join(subprocess.check_output(["pdftotext", "-raw", tmp_path / "page.pdf", "-"], text=True).split())

    paper = printed(address, ".call.broke")
    assert paper.count('"seat": 39,') == 6 and "Late is best" in paper and not tab.is_visible("text=Late is best")
    paper = printed(address.partition("#")[0] + "#/runs/run", ".rows")
    assert all(words in paper for words in ("price 610.10 is above 600", "s59@None#1", "Mean score", "unscored"))


def test_a_full_page_keeps_room_for_failures_and_says_what_it_left_out():
    run = run_with([conversation_of("a"), conversation_of("b"), conversation_of("c", "F")])
    first = len(next(viewer_data(run))[1])
    *views, results = (json.loads(text) for _, text in viewer_data(run, max_characters=2 * first))
    assert [("missing" in each, len(each["turns"])) for each in views] == [(False, 2), (True, 0), (False, 2)]
    assert len(results["rows"]) == 3 and "leaves out 1 transcript" in results["notices"][0]
