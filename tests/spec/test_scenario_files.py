"""Workbooks, JSON files, lists in cells, ids made from content, and a file's own column names."""

import csv
import io
import json
import subprocess
import sys
from datetime import date, datetime, time, timedelta
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from openpyxl import Workbook

from tests.support.in_process import play
from tests.support.project import config_for, suite_of
from tests.support.service import ended, standing, submit
from tokenfloor.core.errors import InputError
from tokenfloor.spec import workbooks
from tokenfloor.spec.documents import FILES_READ
from tokenfloor.spec.ratings import read_ratings
from tokenfloor.spec.suite import Suite
from tokenfloor.spec.suite_file import suite_from_text
from tokenfloor.store.connection import connected

CSV, XLSX, JSON = (f"scenarios: {{file: c.{kind}}}\n" for kind in ("csv", "xlsx", "json"))
CHECKED = "defaults: {checks: [lacks x]}\n"
HEADER = ["id", "opening", "lacks"]


def as_csv(*rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return {"c.csv": text.getvalue()}


def workbook(*rows):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    return book


def saved(book, old=b"", new=b""):
    """`old` and `new` change the XML, for what openpyxl cannot write."""
    book.save(written := io.BytesIO())
    with ZipFile(written) as source, ZipFile(changed := io.BytesIO(), "w", ZIP_DEFLATED) as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return {"c.xlsx": changed.getvalue()}


def described(scenario):
    return [check.describe() for check in scenario.checks]


def test_a_workbooks_cells_read_as_they_are_shown(load):
    cells = [
        (600.0, "General", "600"),
        (0.1 + 0.2, "General", "0.3"),
        (123456789012345, "General", "123456789012345"),
        (7, "000", "007"),
        (5551234, "000\\-0000", "555-1234"),
        (1.1, "0.00", "1.10"),
        (0.15, "0%", "15%"),
        (0.075, "0.0%", "7.5%"),
        (1200.5, '"€"#,##0.00', "€1,200.50"),
        (1200, "#,##0\\ [$€-407]", "1,200 €"),
        (-5, "#,##0_);[Red](#,##0)", "(5)"),
        (True, "General", "TRUE"),
        (date(2026, 3, 4), "mm-dd-yy", "2026-03-04"),
        (date(2026, 3, 4), "dd/mm/yyyy", "04/03/2026"),
        (date(2026, 3, 4), "[$-409]mmmm\\ d\\,\\ yyyy;@", "March 4, 2026"),
        (datetime.fromisoformat("2026-03-04 09:05"), "yyyy-mm-dd hh:mm", "2026-03-04 09:05"),
        (time(14, 30), "h:mm AM/PM", "2:30 PM"),
        (timedelta(hours=26, minutes=5), "[h]:mm", "26:05"),
        ("a_x000D_\nb", "General", "a\nb"),
    ]
    book = workbook(HEADER, *([n, value, "x"] for n, (value, _, _) in enumerate(cells)))
    for row, (_, cell_format, _) in enumerate(cells, 2):
        book.active.cell(row, 2).number_format = cell_format
    assert [each.script[1] for each in load(XLSX, saved(book)).scenarios] == [shown for _, _, shown in cells]


def test_a_formatted_number_is_compared_as_a_number_and_can_be_stored(load, tmp_path):
    book = workbook(["id", "n"], ["a", 1200])
    book.active["B2"].number_format = '"$"#,##0.00'
    defaults = "defaults: {opening: '{{n}}', checks: ['book price at most {{n}}', 'book price equals {{n}}']}\n"
    suite = load(defaults + XLSX, saved(book))
    assert suite.scenarios[0].script == {1: "$1,200.00"}
    assert described(suite.scenarios[0]) == ["book price at most 1200", 'book price one of ["$1,200.00", 1200]']
    assert Suite.model_validate_json(suite.model_dump_json()).scenarios == suite.scenarios
    assert (tmp_path / "c.xlsx").resolve() in FILES_READ  # so editing one row does not change the others' fingerprint


def test_titles_merged_cells_and_empty_rows(load):
    book = workbook(["Cases for March"], [], [*HEADER, "tags"], ["a", "Hi", "x", "money"], ["b", "Yo", "x"])
    book.active.merge_cells("A1:D1")
    book.active.merge_cells("D4:D9")
    book.active["A10"] = "Refunds"
    book.active.merge_cells("A10:D10")
    book.active["A1048576"].number_format = "0.00"
    assert [(each.id, each.tags) for each in load(XLSX, saved(book)).scenarios] == [("a", ["money"]), ("b", ["money"])]


def test_a_formula_gives_its_stored_value(load, refusal):
    book = workbook(HEADER, ["a", "Hi", "=2*3"])
    assert described(load(XLSX, saved(book, b"<v />", b"<v>6</v>")).scenarios[0]) == ['lacks "6"']
    for files in (saved(book), saved(book, b"<v />", b"<v>0</v>")):
        assert refusal(XLSX, files).startswith("c.xlsx:2: the cell under `lacks` has a formula with no stored value")
    assert described(load(CHECKED + XLSX, saved(book, b'"C2"', b'"C2" t="str"')).scenarios[0]) == ['lacks "x"']


@pytest.mark.parametrize(("value", "words"), [("#REF!", "shows the error #REF!"), (4111111111111111, "15 digits")])
def test_a_cell_with_no_usable_value_is_refused(refusal, value, words):
    assert words in refusal(XLSX, saved(workbook(HEADER, ["a", "Hi", value])))


def test_which_sheet_is_read(load, refusal):
    book = workbook(["Read me first"])
    for name in ("Old", "New"):
        sheet = book.create_sheet(name)
        sheet.append(HEADER)
        sheet.append([name, "Hi", "x"])
    assert "more than one sheet could be meant ('Old', 'New')" in refusal(XLSX, saved(book))
    assert "did you mean 'New'" in refusal("scenarios: {file: c.xlsx, sheet: Nev}", saved(book))
    book["Old"].sheet_state = "hidden"
    assert load("scenarios: {file: '*.xlsx'}", saved(book) | {"~$c.xlsx": "lock"}).scenarios[0].id == "New"
    assert load("scenarios: {file: c.xlsx, sheet: Old}", saved(book)).scenarios[0].id == "Old"


def test_files_that_cannot_be_read(refusal, monkeypatch):
    for name in ("c.xls", "c.ods", "c.numbers"):
        assert "save it as .xlsx" in refusal(f"scenarios: {{file: {name}}}", {name: b"\xd0\xcf"})
    assert "cannot be read as an Excel workbook" in refusal(XLSX, {"c.xlsx": "id,opening"})
    assert 'orient="records"' in refusal(JSON, {"c.json": '{"id": {"0": "a"}}'})
    assert refusal(JSON, {"c.json": '[\n{"id": "a"}\n{"id": "b"}]'}).startswith("c.json:3: is not JSON")
    monkeypatch.setattr(workbooks, "MAX_UNZIPPED_BYTES", 100_000)
    assert "when unzipped" in refusal(XLSX, saved(workbook(HEADER), b"<sheetData>", b"<sheetData>" + b" " * 100_000))
    with pytest.raises(InputError, match="sent as text"):
        suite_from_text("name: t\nagent: {model: m}\nscenarios: {file: c.csv, columns: {q: opening}}", None)


def test_a_rating_sheet_may_be_a_workbook(tmp_path):
    book = workbook(["March"], ["ID", "score"], ["turn-b", 4.0], ["turn-c", "#N/A"])
    (tmp_path / "ada.xlsx").write_bytes(saved(book)["c.xlsx"])
    assert read_ratings([tmp_path / "ada.xlsx"], {"turn-b", "turn-c"}).scores == {"turn-b": {"ada": 4}}


def test_openpyxl_is_not_imported_without_a_workbook(load):
    load(CSV, as_csv(HEADER, ["a", "Hi", "x"]))
    code = "import sys, pathlib, tokenfloor.spec.ratings; from tokenfloor.spec.suite import load_suite; "
    code += "load_suite(pathlib.Path('suite.yaml')); sys.exit('openpyxl' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_null_and_nan_are_empty_cells(load, refusal):
    row = '{"id": 1, "opening": "Hi", "turn_2": NaN, "tags": null, "lacks": ["y", null], "city": null}'
    sheet = as_csv(["id", "opening", "turn_2", "tags", "lacks", "contains"], [1, "Hi", "NaN", "null", "y", "NaN"])
    for body, files in (
        (JSON, {"c.json": f"[{row}]"}),
        (JSON.replace("json", "jsonl"), {"c.jsonl": row}),
        (CSV, sheet),
    ):
        (scenario,) = load("defaults: {data: {city: Oslo}}\n" + body, files).scenarios
        assert (scenario.script, scenario.tags, scenario.data) == ({1: "Hi"}, [], {"city": "Oslo"})
        assert described(scenario) == ['lacks "y"']
    assert "could be an empty cell or a word" in refusal(CSV, as_csv(HEADER, ["a", "Hi", "NaN"]))


def test_a_whole_number_that_pandas_wrote_with_a_point(load, refusal):
    (scenario,) = load("scenarios: {file: c.jsonl}", {"c.jsonl": '[{"opening": "Hi", "lacks": 4471.0}]'}).scenarios
    assert described(scenario) == ['lacks "4471"']
    rows = as_csv([*HEADER, "code", "contains"], ["a", "Hi", "4471.0", "[512.0, '2.0']", "2.0"])
    (scenario,) = load("defaults: {checks: ['lacks {{code}}']}\n" + CSV, rows).scenarios
    assert described(scenario) == ['lacks "512"', 'lacks "2.0"', 'lacks "4471"', 'contains "2.0"']
    assert "could mean 42" in refusal(CSV, as_csv(HEADER, ["a", "Hi", "42.0"]))


def test_a_sentence_of_a_suite_may_list_texts(load, refusal):
    suite = "defaults:\n  checks:\n  - lacks %s\nscenarios:\n- id: a\n  opening: Hi\n  checks:\n  - lacks %s\n"
    (scenario,) = load(suite % ('["a", "b"]', "['c','d'] in turn 1")).scenarios
    assert described(scenario) == ['lacks "a"', 'lacks "b"', 'lacks "c" in turn 1', 'lacks "d" in turn 1']
    assert described(load(suite % ("[REDACTED]", '"[a, b]"')).scenarios[0]) == ['lacks "[REDACTED]"', 'lacks "[a, b]"']
    assert "could be a list or one text" in refusal(suite % ("x", "[a, b]"))


@pytest.mark.parametrize(
    "cell",
    [
        '["4471", "it\'s, here"]',
        "['4471', \"it's, here\"]",
        "['4471'\n \"it's, here\"]",
        "('4471', \"it's, here\")",
        "[“4471”, “it's, here”]",
        '[4471, nan, "it\\u0027s, here",]',
    ],
)
def test_a_list_in_a_cell_is_a_list_in_every_column(load, cell):
    items = ["4471", "it's, here"]
    header = ["id", "opening", "lacks", "contains", "matches", "tags", "context", "criteria", "words"]
    body = "judge: {model: m, rubric: r}\ndefaults: {checks: ['lacks {{words}}']}\n"
    for file, files in (
        (CSV, as_csv(header, ["a", "Hi", *[cell] * 7])),
        (JSON, {"c.json": json.dumps([dict(zip(header, ["a", "Hi", *[items] * 7], strict=True))])}),
    ):
        (scenario,) = load(body + file, files).scenarios
        assert scenario.tags == scenario.context == scenario.criteria == items
        kinds = ("lacks", "lacks", "contains", "matches")
        assert described(scenario) == [f'{kind} "{item}"' for kind in kinds for item in items]


def test_python_values_in_the_other_columns(load):
    history = [{"role": "assistant", "content": "a\nb", "tool_call_id": None}]
    header = ["id", "script", "history", "checks", "never_called"]
    row = ["a", ["One\ntwo", "Three"], history, ["lacks ['p', 'q'] in turn 2"], ["book", "search"]]
    (scenario,) = load(CSV, as_csv(header, row)).scenarios
    assert (scenario.script, scenario.history[0].content) == ({1: "One\ntwo", 2: "Three"}, "a\nb")
    lacks = ['lacks "p" in turn 2', 'lacks "q" in turn 2']
    assert described(scenario) == [*lacks, "never calls book", "never calls search"]


@pytest.mark.parametrize("cell", ["[4471, master key]", "[REDACTED]", "[1]", '["a", "b"', '"a", "b"', "['a' ... 'z']"])
def test_a_cell_that_may_be_a_list_is_refused(refusal, cell):
    assert "could be a list or one text" in refusal(CSV, as_csv(HEADER, ["a", "Hi", cell]))
    body = "defaults: {checks: ['lacks {{word}}']}\n" + CSV
    assert "could be a list or one text" in refusal(body, as_csv(["opening", "word"], ["Hi", cell]))


@pytest.mark.parametrize("cell", ["[sorry, cannot]", "['a', b]"])
def test_a_list_of_patterns_is_not_read_as_a_set_of_characters(refusal, cell):
    assert "could be a list or one text" in refusal(CSV, as_csv(["opening", "matches"], ["Hi", cell]))


def test_a_list_is_not_put_inside_the_text_of_a_check(refusal):
    body = "defaults: {checks: ['lacks code {{codes}}']}\n" + CSV
    assert "{{codes}} is a list" in refusal(body, as_csv(["opening", "codes"], ["Hi", ["a", "b"]]))


def test_text_with_brackets_stays_text(load):
    sheet = as_csv([*HEADER, "matches", "context"], ["a", "Hi", '["[a]"]\n[b] or [c]', "[0-9]\n[123]", "[1] A [2]"])
    (scenario,) = load(CSV, sheet).scenarios
    assert described(scenario) == ['lacks "[a]"', 'lacks "[b] or [c]"', 'matches "[0-9]"', 'matches "[123]"']
    assert scenario.context == ["[1] A [2]"]


def test_ids_come_from_the_content(load):
    def ids(body, files):
        return [scenario.id for scenario in load(body, files).scenarios]

    header, one, two = ["opening", "lacks", "language"], ["Where is parcel 12?", "x", "id"], ["Hi", "x", "en"]
    first, second = ids(CSV, as_csv(header, one, two))
    assert first == "where-is-parcel-12-4873a0f030"  # runs are compared by id, so it must not change between releases
    moved = ids(CSV, as_csv(*(row[::-1] for row in (header, two, ["Hi", "y", "en"], one, two))))
    assert (moved[0], moved[2], moved[3], len(set(moved))) == (second, first, f"{second}-2", 4)
    assert ids(JSON, {"c.json": json.dumps([dict(zip(header, one, strict=True))])}) == [first]
    assert ids(XLSX, saved(workbook(["Title"], header, one))) == [first]


def test_a_files_own_column_names(load, refusal):
    sheet = as_csv(["Title"], ["No.", "Question", "Answer", "Tag"], [7, "Capital?", "Oslo", "geo"])
    body = "scenarios: {file: c.csv, columns: {No.: id, question: opening, answer: contains, Tag: data.topic}}"
    (scenario,) = load(body, sheet).scenarios
    assert (scenario.id, scenario.script, scenario.data) == ("7", {1: "Capital?"}, {"topic": "geo"})
    assert described(scenario) == ['contains "Oslo"']
    assert "as in `question: opening`" in refusal(body.replace("question: opening", "opening: question"), sheet)
    assert "did you mean 'Answer'" in refusal(body.replace("answer:", "anwser:"), sheet)
    assert "did you mean 'contains'" in refusal(body.replace("contains", "contians"), sheet)


@pytest.mark.parametrize(
    ("defaults", "row"),
    [
        ("", {"checks": "be nice N"}),
        ("", {"lacks": "x", "critera": "y"}),
        ("", {"lacks": "x", "turns": "many"}),
        ("", {"lacks": "[a, N]"}),
        ("", {}),
        ("defaults: {checks: ['lacks {{city}}']}\n", {"city": None}),
    ],
)
def test_one_mistake_in_every_row_is_one_message(refusal, defaults, row):
    line = json.dumps({"id": "N", "opening": "Hi"} | row)
    found = refusal(defaults + JSON, {"c.json": "[" + ",\n".join(line.replace("N", str(n)) for n in range(300)) + "]"})
    assert "\n" not in found and any(end in found for end in ("6 and 294 more)", "299 more like this", "critera"))


async def test_a_workbook_is_submitted_to_a_standing_worker(tmp_path, sandbox, redis_url):
    workbook(["Question", "lacks"], ["Hi", '["forbidden", "secret"]'], [600.0, "forbidden"]).save(tmp_path / "c.xlsx")
    config = config_for(sandbox())
    suite = suite_of({"file": str(tmp_path / "c.xlsx"), "columns": {"Question": "opening"}})
    async with standing(redis_url, config), connected(redis_url) as db:
        assert (await ended(await submit(db, config, suite))).conversations.passed == 2


def test_the_row_numbers_that_pandas_writes_are_skipped(load, refusal):
    rows = [["", *HEADER], [0, "a", "Hi", "x"], [7, "b", "Yo", "x"]]
    for body, files in ((CSV, as_csv(*rows)), (XLSX, saved(workbook(*rows)))):
        assert [(each.id, each.data) for each in load(body, files).scenarios] == [("a", {}), ("b", {})]
    assert "no heading" in refusal(CSV, as_csv(["", *HEADER], ["secret", "a", "Hi", "x"]))


def test_a_second_header_is_never_a_scenario(load, refusal):
    first = [HEADER, ["a", "Hi", "x"]]
    assert len(load(CSV, as_csv(*first, ["ID", "Opening", "Lacks"], ["b", "Yo", "x"])).scenarios) == 2
    swapped = as_csv(*first, ["id", "lacks", "opening"], ["b", "x", "Yo"])
    assert refusal(CSV, swapped).startswith("c.csv:3: looks like the header of a second table")


@pytest.mark.parametrize("text", ["4.11111E+15", '"secret"', "“secret”"])
def test_a_lacks_text_that_would_always_pass_is_refused_with_a_way_to_keep_it(load, refusal, text):
    kept = refusal(CSV, as_csv(HEADER, ["a", "Hi", text])).partition(", or write ")[2]
    assert json.loads(kept) == [text]
    assert load(CSV, as_csv(HEADER, ["a", "Hi", kept])).scenarios[0].checks[0].lacks == text


def test_a_negated_column_is_not_told_to_become_its_opposite(refusal):
    assert "did you mean 'lacks'" in refusal(CSV, as_csv(["opening", "not_contains"], ["Hi", "x"]))


def test_a_list_of_references_has_one_for_each_turn(load, refusal):
    def rows(*references):
        return {"c.json": json.dumps([{"script": ["1+1?", "Double it."], "reference": each} for each in references])}

    scenarios = load(CHECKED + JSON, rows(["2", 4], [None, "4"], ["2", ""], [], "4")).scenarios
    assert [(each.reference_text, each.last_reference) for each in scenarios] == [
        ("Turn 1: 2\n\nTurn 2: 4", "4"),
        ("Turn 2: 4", "4"),
        ("Turn 1: 2", ""),
        ("", ""),
        ("4", "4"),
    ]
    assert "one answer for each turn; it has 3" in refusal(CHECKED + JSON, rows(["4", "four", "IV"]))


async def test_mt_bench_runs_from_its_own_file(shared, sandbox, redis_url):
    path = shared / "data/exports/mt-bench-questions.jsonl"
    questions = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    columns = {"question_id": "id", "turns": "script", "category": "tags"}
    suite = suite_of({"file": str(path), "columns": columns}, defaults={"checks": ["matches ."]})
    archive = await play(redis_url, config_for(sandbox()), suite)
    assert archive.summary.conversations.passed == len(questions) == 80
    played = {each.conversation: [turn.user for turn in each.turns] for each in archive.transcripts()}
    assert played == {str(question["question_id"]): question["turns"] for question in questions}


@pytest.mark.parametrize(
    ("column", "ours"),
    [
        ("must_not_contain", "lacks"),
        ("Should contain", "contains"),
        ("expected_tool", "called"),
        ("forbiddenTools", "never_called"),
    ],
)
def test_a_column_named_like_a_check_must_check_something(load, refusal, column, ours):
    def sheet(heading):
        return as_csv(["opening", "matches", heading], ["Hi", ".", "book"])

    assert f"name it {ours!r}" in refusal(CSV, sheet(column))
    assert load(CSV, sheet(f"data.{column}")).scenarios[0].data == {column: "book"}
    assert (
        len(load(f"scenarios: {{file: c.csv, columns: {{{column}: {ours}}}}}", sheet(column)).scenarios[0].checks) == 2
    )
    for check in ("{called: '{{" + column + "}}'}", "{python: 'grading:check'}"):
        assert len(load(f"defaults: {{checks: [{check}]}}\n{CSV}", sheet(column)).scenarios[0].checks) == 2


def test_a_scenario_with_nothing_to_check_is_refused_and_its_data_is_named(refusal):
    said = refusal(CSV, as_csv(["opening", "wanted"], ["Hi", "x"]))
    assert "has nothing to check" in said and "only data: 'wanted'" in said
