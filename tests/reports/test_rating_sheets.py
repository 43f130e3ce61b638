"""Every rating here is synthetic."""

import csv
import io
import re

import pytest

from tests.reports.builders import JUDGE, conversation_of, run_with
from tokenfloor.analysis.agreement import judged_turns
from tokenfloor.core.errors import InputError
from tokenfloor.reports.csv import rating_sheet
from tokenfloor.spec.ratings import read_ratings

ONE = {"turn-b": {"a": 4}, "turn-c": {"a": 2}}
TWO = {"turn-b": {"a": 4, "b": 5}, "turn-c": {"a": 2}}


@pytest.fixture
def read(tmp_path):
    def read_sheets(*texts):
        paths = [tmp_path / f"{name}.csv" for name in "ab"[: len(texts)]]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text.encode())
        return read_ratings(paths, {"turn-b", "turn-c", "turn-d"})

    return read_sheets


def test_the_sheet_has_the_context_and_is_the_same_whatever_the_judge_said():
    def sheet(scores):
        run = run_with([conversation_of("trip", scores=scores, words="=1+1\n- Tromsø")], goal="Get home.")
        return "".join(rating_sheet(run, JUDGE["rubric"], judged_turns(run)[1], ","))

    text = sheet((5, 4, 3))
    assert text == sheet((1, 1, 1)) and text.startswith("\ufeffid,") and "Because" not in text
    second = next(row for row in csv.DictReader(io.StringIO(text[1:])) if row["user"] == "trip asks 2")
    assert re.fullmatch("turn-[a-z]{12}", second["id"])
    assert (second["scenario"], second["rubric"], second["score"]) == ("Goal: Get home.", JUDGE["rubric"], "")
    assert "asks 1" in second["earlier turns"] and "asks 3" not in second["earlier turns"]
    assert second["agent"] == '[Tool call: look_up {"for": "trip"}]\n[Tool result: found]\n\'=1+1\n• Tromsø'


@pytest.mark.parametrize(
    ("texts", "scores"),
    [
        (["id,score\nturn-b,4\nturn-c,2\nturn-d,\n"], ONE),
        (['\ufeffMarch;;\r\n;;\r\nID;Agent;Score (1-5)\r\nturn-c;"a;\r\nb";2,0\r\nTURN-B;3;4,00\r\n'], ONE),
        (["score\tid\tnotes\n4.0E+00\tturn-b\t1\n2/5\tturn-c\nn/a\tturn-d\n3\tAverage\n"], ONE),
        (["id,score,a,b\nturn-b,,4,5\nturn-c,,2,\n"], TWO),
        (["id,rater,score\nturn-b,a,4\nturn-c,A,2\nid,rater,score\nturn-b,b,5\n"], TWO),
        (["id,score\nturn-b,4\nturn-c,2\n", "id;score\nturn-b;5\n"], TWO),
    ],
)
def test_a_sheet_reads_the_same_however_it_was_saved(read, texts, scores):
    assert read(*texts).scores == scores


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id;score\nturn-b;3,5\n", "a.csv:2: 'score' is '3,5'; give a whole number"),
        ("id,score\nturn-b,3,5\n", "a.csv:2: a cell has no heading"),
        ("id,score,minutes\nturn-b,4,2\nturn-c,4,12\n", "put `note` in its heading"),
        ("id,score\nturn-z,4\n", "not a turn of this run"),
        ("id,score\nturn-b,4\nturn-b,5\n", "both 4 and 5"),
        ("id,score,score\nturn-b,4,5\n", "each rater's name as the heading"),
        ("id,rater,score\nturn-b,a,4\nturn-c,,4\n", "`rater` is empty"),
        ("id,score\nturn-b,\n", "No turn has a score"),
        ("score\n4\n", "no `id` column"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        read(text)


def test_what_is_passed_over_is_said(read):
    notices = " ".join(read("id,score,mood\nturn-b,4,calm\n,5,\n").notices)
    assert "on line 3" in notices and "'mood'" in notices
