"""Comparisons of two or more sides: their verdict in words, and their page."""

import io
import shutil
import subprocess

import pytest

from tests.analysis.builders import graded, run_of
from tests.reports.builders import MARKUP, conversation_of, run_with, two_arms
from tests.reports.test_report_page import IS_SEEN
from tests.support.browser import page  # noqa: F401
from tokenfloor.analysis.comparison import compare, compare_each, joint_gate
from tokenfloor.analysis.sides import side_of
from tokenfloor.core.baseline import Tolerance
from tokenfloor.core.transcript import Message, ToolCall
from tokenfloor.reports.compare import comparisons_document, comparisons_markdown, comparisons_view, verdict_sentence
from tokenfloor.reports.html import comparison_page, report_page
from tokenfloor.reports.terminal import render_lines


def side(name, grades, **fields):
    return side_of(run_of(graded(*grades, **fields), name))


@pytest.mark.parametrize(
    ("grades", "cost", "sentence"),
    [
        ("P" * 20, 1, "On this suite, new is better than old: it passes 100% of the time, compared with 50.0%."),
        (
            "F" * 20,
            0.6,
            "new is worse than old: it passes 0% of the time, compared with 50.0%, and costs 40% less.",
        ),
        (
            "PF" * 10,
            1,
            "On this suite, new is not clearly better or worse than old: it passes 50.0% of the time,",
        ),
        ("PF" * 10, 2, "new is not clearly more or less likely to pass than old: it passes 50.0% of the time,"),
        ("PF" * 5, 1, "On the 10 scenarios graded in both, new is not"),
        ("E" * 20, 1, "There is no verdict, because no scenario is graded in both old and new."),
    ],
)
def test_the_verdict_is_one_sentence_and_the_same_in_every_format(grades, cost, sentence):
    found = [compare(side("old", "PF" * 10, cost=1), side("new", grades, cost=cost))]
    assert sentence in verdict_sentence(found[0]) == comparisons_document(found)["sentence"]
    assert sentence in " ".join(" ".join(render_lines(comparisons_view(found), io.StringIO())).split())
    assert sentence in "\n".join(comparisons_markdown(found)).replace("`", "")


def test_several_candidates_share_one_chance_of_a_false_alarm():
    old, same = side("old", "P" * 30), side("same", "P" * 30)
    six, nine = side("six", "F" * 6 + "P" * 24), side("nine", "F" * 9 + "P" * 21)  # by chance, 1 in 64 and 1 in 512
    assert joint_gate(compare_each(old, [six], Tolerance())).result == "failed"
    assert joint_gate(compare_each(old, [six, same], Tolerance())).result == "passed"
    found = comparisons_document(compare_each(old, [six, nine, side("lost", "E" * 30)], Tolerance()))
    assert [each["verdict"] for each in found["comparisons"]] == ["within noise", "worse", None]
    assert found["gate"]["result"] == "failed" and found["gate"]["reasons"][0].startswith("nine: the pass rate fell")
    assert joint_gate(compare_each(old, [same, side("lost", "E" * 30)], Tolerance())).exit_status == 3


def booking(name, status, repeat=1, reworded=False):
    """Four turns. A failure books at another price in turn 4, and `reworded` changes the words of turn 3."""
    failed = status == "F"
    outcome, spend, transcript = conversation_of(name, status, (5,) * 4, broken=[4] * failed, repeat=repeat, cost=0.02)
    turns = []
    for turn in transcript.turns:
        arguments = {"seat": "2A", "price": 610 if failed and turn.number == 4 else 500}
        call = ToolCall(id="c", name="book", arguments=dict(sorted(arguments.items(), reverse=failed)))
        words = "Certainly." if reworded and turn.number == 3 else "Done."
        messages = (
            Message(role="assistant", tool_calls=[call]),
            turn.messages[1],
            Message(role="assistant", text=words),
        )
        turns.append(turn.model_copy(update={"messages": messages}))
    return outcome, spend, transcript.model_copy(update={"turns": tuple(turns)})


ODD_NAME = f"a/b?c+d&e%20 {MARKUP[:30]}"


def three_runs():
    plays = {
        "old": [booking(name, "P", repeat) for name in ("seat", ODD_NAME, "steady") for repeat in (1, 2)],
        "new": [
            booking("seat", "P"),
            booking("seat", "F", 2, reworded=True),
            booking(ODD_NAME, "F"),
            booking("steady", "P"),
        ],
        "same": [booking(name, "P") for name in ("seat", ODD_NAME, "steady")],
    }
    first, *others = sides = [side_of(run_with(each, name=name)) for name, each in plays.items()]
    return comparison_page(sides, compare_each(first, others))


def opened(tab, path, parts):
    path.write_text("".join(parts), "utf-8")
    tab.context.set_offline(True)
    tab.goto(path.as_uri())
    return tab


def test_changed_scenarios_open_side_by_side_by_keyboard_and_by_address(page, tmp_path):  # noqa: F811
    tab = opened(page, tmp_path / "comparison.html", three_runs())
    assert tab.locator(".side-card .figure").all_inner_texts() == ["100%", "50.0%", "100%"]
    assert all(words in tab.inner_text(".side-card") for words in ("model", "$0.020", "500 ms"))
    assert tab.locator(".verdict").count() == 2 and tab.locator(".changed a").all_text_contents() == [ODD_NAME, "seat"]

    tab.keyboard.press("Tab")
    tab.keyboard.press("Enter")
    tab.wait_for_selector("#side-by-side h2:focus")
    assert tab.locator(".mark").all_inner_texts() == [
        "They part at turn 4: the tool calls differ, and only one side fails."
    ]
    assert not tab.locator("img").count() and not tab.is_visible(".verdicts")
    tab.keyboard.press("j")
    tab.wait_for_selector("h2:has-text('seat')")
    assert tab.locator(".mark").all_inner_texts()[0] == "They part at turn 3: the agent's words differ."
    left, right = (turn.bounding_box() for turn in tab.locator("[aria-label='Turn 4']").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]
    assert not tab.is_visible("[aria-label='Turn 2']")

    tab.set_viewport_size({"width": 390, "height": 700})
    tab.click("text=Go to turn 4")
    tab.reload()
    assert tab.inner_text(":focus").startswith("At turn 4, the tool calls") and tab.locator(":focus").evaluate(IS_SEEN)
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390
    tab.click("[data-key='1-1']")
    tab.wait_for_selector("text=The two transcripts are the same")
    tab.go_back()
    tab.wait_for_selector(".parting")
    tab.keyboard.press("Escape")
    tab.wait_for_selector(".changed a:text-is('seat'):focus")
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390
    tab.goto(tab.url + "compare/1/%zz")
    tab.wait_for_selector("[role=alert]:has-text('no changed scenario')")

    tab = opened(tab, tmp_path / "report.html", report_page(two_arms()))
    assert tab.inner_text(".said").startswith("On this suite, arm short is worse than arm full: it passes 0%")
    tab.click(".changed a:text-is('s3')")
    tab.wait_for_selector(".mark:has-text('They part at turn 1')")
    assert not tab.is_visible("#viewer")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_paper_has_the_verdict_and_every_turn_of_both_sides(page, tmp_path):  # noqa: F811
    def printed():
        text = subprocess.run(["pdftotext", "-", "-"], input=tab.pdf(), capture_output=True, check=True).stdout
        return " ".join(text.decode().split())

    tab = opened(page, tmp_path / "comparison.html", three_runs())
    assert all(words in printed() for words in ("On this suite, new is", "latency, p95", "1 of 2"))
    tab.click(".changed a:text-is('seat')")
    tab.wait_for_selector(".mark")
    paper = printed()
    assert [paper.count(f"seat asks {turn}") for turn in range(1, 5)] == [2] * 4 and "They part at turn 3" in paper
