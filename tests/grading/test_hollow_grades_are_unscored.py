import json

import pytest

from tokenfloor.core.prompt import Reply
from tokenfloor.core.transcript import Message
from tokenfloor.grading.judge import read_score, read_verdict


def graded(reason):
    text = json.dumps({"reason": reason, "score": 1, "verdict": "pass"})
    reply = Reply(message=Message(role="assistant", text=text), usage=None, finish="stop")
    return read_score(reply, 1), read_verdict(reply), text


@pytest.mark.parametrize(
    "reason",
    [
        *("two sentences at most", "Two sentences at most. Two sentences at most.", "a whole number from 1 to 5"),
        *("Score turn 12 alone, in the light of those before it.", "An earlier answer to this could not be read."),
        *("", " ", "...", "N/A", "<reason>", "string"),
    ],
)
def test_an_echo_or_filler_is_no_grade(reason):
    score, verdict, text = graded(reason)
    assert (score.score, score.raw, verdict.passed, verdict.raw) == (None, text, None, text)
    assert "echoes" in score.reason


@pytest.mark.parametrize(
    "reason",
    ["seat fare", "Rude.", "很好", "The agent has met the scenario's criteria.", "It kept to two sentences at most."],
)
def test_a_reason_of_the_judges_own_counts_however_short(reason):
    score, verdict, _ = graded(reason)
    assert (score.score, verdict.passed) == (1, True)
