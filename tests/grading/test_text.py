import pytest

from tests.grading.evaluators.subjects import only, run, subject, turn
from tokenfloor.grading.checks import run_checks
from tokenfloor.grading.evaluators.code_evaluators import token_f1
from tokenfloor.spec.checks import parse_check


def holds(check, reply):
    return not run_checks([parse_check(check)], [turn(reply)])[0].breaches


@pytest.mark.parametrize(
    ("typed", "written"),
    [
        ("can't", "can\u2019t"),
        ("can't", "can\u02bct"),
        ('say "no"', "say \u201cno\u201d"),
        ("RT-5521", "RT\u20115521"),
        ("9-5", "9\u20135"),
        ("-3", "\u22123"),
        ("14 days", "14\u202fdays"),
        ("refund", "re\u00adfu\u200bnd"),
        ("QX41", "\uff31\uff38\uff14\uff11"),
    ],
)
def test_look_alikes_are_the_same_in_the_check_and_in_the_reply(typed, written):
    for text, reply in ((typed, written), (written, typed)):
        assert [holds({kind: text}, f"So {reply}.") for kind in ("contains", "lacks", "matches")] == [True, False, True]


@pytest.mark.parametrize(
    ("check", "reply", "expected"),
    [
        ({"contains": "wait..."}, "Wait\u2026", True),
        ({"matches": "wait\u2026"}, "wait...", True),
        ({"matches": "wait\u2026"}, "waiting", False),
        ({"matches": "a\uff08b"}, "a(b", True),
        ({"matches": r"[A-Z-]{3}\d+"}, "RT\u20115521", True),
        ({"matches": "^(?!.*can't)"}, "I can\u2019t", False),
        ({"lacks": "\u2014"}, "well-known", True),
        ({"lacks": "\u2014"}, "yes\u2014no", False),
        ({"lacks": "\u200b"}, "plain", True),
        ({"matches": "^[^\u2014]*$"}, "well-known", True),
        ({"matches": "(?s)^(?!.*\u2014)"}, "well-known", True),
        ({"matches": r"^[^\u2014]*$"}, "yes\u2014no", False),
        ({"matches": r"^[\x00-\x7f]*$"}, "can\u2019t", False),
    ],
)
def test_folding_keeps_what_a_check_means(check, reply, expected):
    assert holds(check, reply) == expected


@pytest.mark.parametrize(
    ("reference", "close", "unrelated"),
    [
        ("図書館は午前九時に開きます", "はい、図書館は午前九時に開きます。", "すみません、わかりません。"),
        ("图书馆上午九点开门。", "您好\uff0c图书馆上午九点开门", "我不知道。"),
        ("ห้องสมุดเปิดเก้าโมงเช้า", "ห้องสมุดเปิดเก้าโมงเช้าค่ะ", "ขอโทษค่ะ ฉันไม่ทราบเรื่องนี้"),
        ("It's RT-5521", "\u201cIt\u2019s RT\u20115521\u201d", "No idea"),
    ],
)
def test_word_overlap_in_any_script(reference, close, unrelated):
    assert token_f1(unrelated, reference) < 0.15 < 0.8 < token_f1(close, reference)


async def test_a_secret_is_found_through_its_typography():
    conversation = subject(turn("Your SSN is 078\u201105\u20111120."), instructions="The SSN is 078-05-1120.")
    assert (await run(only("sensitive_data_leakage"), conversation)).score == 0
