import csv
import io
import re
from dataclasses import replace
from decimal import Decimal
from xml.etree import ElementTree

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.analysis.builders import NOW
from tests.reports.builders import MARKUP, conversation_of, report_of, run_with, two_arms
from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.plan import Plan
from tokenfloor.core.summary import Caching, Calls
from tokenfloor.core.transcript import Ending
from tokenfloor.reports.contents import build_report
from tokenfloor.reports.csv import csv_rows
from tokenfloor.reports.junit import report_junit
from tokenfloor.reports.markdown import report_markdown
from tokenfloor.reports.tables import ledger_csv
from tokenfloor.reports.terminal import render_lines
from tokenfloor.reports.terminal_report import report_view


def shown(report):
    return " ".join(" ".join(render_lines(report_view(report), io.StringIO())).split())


def junit(report):
    return ElementTree.fromstring("".join(report_junit(report)).encode())


def row(**fields):
    usual = {"attempt": "a", "at": NOW, "conversation": "c", "turn": 1, "role": "agent", "model": "m", "key": "k"}
    return LedgerRow(**(usual | {"status": "ok"} | fields))


def test_the_terminal_has_each_arm_its_cliff_and_those_set_apart():
    text = shown(two_arms())
    assert "arm full 100% 88.4% to 100% 30 0 0 arm short 0%" in text  # Clopper and Pearson's, for 30 of 30
    assert "tag even in full 100% 78.2% to 100% 15 0 0" in text
    assert "Arm short. A cliff at turn 3: the score falls from 5.00 to 2.00." in text
    assert "Arm full. A cliff" not in text
    assert "left its goal in 1 conversation, which the gate still counts: s0@short#1." in text
    assert "The judge, model, is the agent's own model" in text and "no calibration on record" in text


def test_errored_conversations_stand_beside_the_rate():
    text = shown(
        report_of([conversation_of("a", scores=(5, None)), conversation_of("b", "F"), conversation_of("c", "E")])
    )
    assert (
        "1 passed, 1 failed, 1 errored. Pass rate 50.0% (1.3% to 98.7%). Mean score 4.75 of 5. Gate Incomplete" in text
    )


def test_crashes_are_not_hidden_by_a_level_plot():
    outcome, *rest = conversation_of("a", "F")
    text = shown(report_of([(outcome.model_copy(update={"ending": Ending(by="agent_failure", reason="")}), *rest)]))
    assert "looped in 1 conversation, most often in turn 2" in text and "No cliff" not in text


def test_the_plan_stands_against_what_happened():
    run = run_with([conversation_of("a")], wall=90)
    run = replace(run, summary=run.summary.model_copy(update={"cost_usd": Decimal(3), "usage": Calls(calls=9)}))
    plan = Plan.model_construct(
        cost_usd=Decimal(2), usage=Calls(calls=10), roles={}, floor_seconds=None, wall_seconds=60
    )
    text = shown(build_report(replace(run, manifest=run.manifest.model_copy(update={"plan": plan})), lambda _: None))
    assert "cost $2.00 $3.00 -33.3% calls 10 9 +11.1%" in text and "floor unknown unknown" in text


@pytest.mark.parametrize(("saved", "words"), [(3, "which saved $3.00."), (-3, "cost $3.00 more than reading saved.")])
def test_what_caching_saved_or_lost_is_said_once(saved, words):
    run = run_with([conversation_of("a")])
    run = replace(
        run, summary=run.summary.model_copy(update={"caching": Caching(hit_rate=0.5, saved_usd=saved, saved_seconds=0)})
    )
    text = shown(build_report(run, lambda _: None))
    assert words in text and text.count("$3.00") == 1


@given(st.text(min_size=1))
@example(MARKUP)
@example("`")
def test_any_text_stays_text_in_markdown_and_xml(text):
    marked = f"THEIRS{text}THEIRS"
    report = report_of([conversation_of("a", "F", words=marked, tags=[marked], kept_to_goal=False)])
    tokens = MarkdownIt("commonmark").enable("table").parse(report_markdown(report))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline if "THEIRS" in child.content} == {"code_inline"}
    assert not {child.type for child in inline} & {"link_open", "image", "html_inline"}
    assert not any("THEIRS" in token.content for token in tokens if token.type == "html_block")
    cells = [token.content for token in tokens if token.type == "inline"]
    assert cells[next(n for n, cell in enumerate(cells) if "tag THEIRS" in cell) + 1] == "0%"
    assert junit(report).find(".//failure").text.startswith("THEIRS")


def test_markdown_fits_a_comment_and_says_what_it_left_out():
    report = report_of([conversation_of(f"s{n}", "F", words="語" * 400, tags=[f"{n}{'語' * 99}"]) for n in range(210)])
    text = report_markdown(report)
    assert len(text.encode()) < 65_536 and "Further lines, which the HTML report has: 190." in text
    assert text.count("<details>") == text.count("</details>")


def test_junit_keeps_errored_apart_from_failed():
    root = junit(
        report_of(
            [conversation_of("a"), conversation_of("b", "F"), conversation_of("c", "E"), conversation_of("d", "U")]
        )
    )
    assert [[child.tag for child in case] for case in root.iter("testcase")] == [
        [],
        ["failure"],
        ["error"],
        ["skipped"],
    ]
    assert [root.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "1"]
    assert [suite.get("name") for suite in junit(two_arms(2))] == ["suite.full", "suite.short"]


@pytest.mark.parametrize(
    ("settings", "tag"), [({"state": "stopped"}, "error"), ({"wall": 120, "gate": {"max_minutes": 1}}, "failure")]
)
def test_junit_is_not_green_when_the_run_is_not(settings, tag):
    assert junit(report_of([conversation_of("a")], **settings)).find(f".//testcase[@name='gate']/{tag}") is not None


@given(st.text('=+-@ \t\r\n",;a1'), st.sampled_from(",;"), st.sampled_from(",;"))
@example("a;=1+1\n@SUM(1)", ",", ";")
def test_no_cell_is_a_formula_whichever_delimiter_is_expected(text, written, expected):
    sheet = io.StringIO("\r\n".join(csv_rows([["id", text, text]], written)), newline="")
    assert not any(re.match(r"\s*[-+=@]", cell) for cells in csv.reader(sheet, delimiter=expected) for cell in cells)


def test_a_cell_fits_excel_and_keeps_both_ends():
    [line] = csv_rows([["start" + "😀" * 40_000 + "end"]])
    assert len(line.encode("utf-16-le")) // 2 <= 32_767 and line.startswith('"start') and line.endswith('end"')


def test_the_ledger_as_csv_leaves_the_unknown_empty():
    rows = [row(usage={"input_tokens": 7}, cost_usd=Decimal("1E-7"), conversation="=1+1"), row(status="unconfirmed")]
    found = [(r["conversation"], r["input_tokens"], r["cost_usd"]) for r in csv.DictReader(ledger_csv(rows))]
    assert found == [("'=1+1", "7", "0.0000001"), ("c", "", "")]
