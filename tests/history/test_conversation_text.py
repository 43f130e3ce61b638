from tokenfloor.core.results import CheckResult, Outcome, TurnScore, Verdict, Violation
from tokenfloor.core.transcript import Ending, Message, ToolCall, Turn
from tokenfloor.reports.conversation_text import conversation_text
from tokenfloor.reports.conversations import Listed


def shown(reply="Booked.", result="ok", **options):
    calls = [ToolCall(id=str(price), name="book", arguments={"price": price}) for price in (590, 610)]
    messages = [
        Message(role="assistant", reasoning="Either will do.", tool_calls=calls),
        *(Message(role="tool", tool_call_id=call.id, text=result) for call in calls),
        Message(role="assistant", text=reply),
    ]
    breach = Violation(turn=1, call=2, message="turn 1: book price 610 is above 600")
    outcome = Outcome(
        conversation="dear",
        scenario="dear",
        repeat=1,
        status="failed",
        problems=[breach.message],
        ending=Ending(by="script", reason="the script ended"),
        checks=[CheckResult(check="book price at most 600", breaches=[breach])],
        scores=[TurnScore(turn=1, score=2, reason="Too dear.")],
        verdict=Verdict(passed=False, reason="It overspent."),
        output="tearing down\n",
    )
    turn = Turn(number=1, user="Book it.", scripted=True, messages=messages, output="cache missed\n")
    return conversation_text(Listed(0, "dear", None, outcome), [turn], **options)


def test_only_the_call_that_broke_the_check_is_marked_and_the_reasons_are_given():
    text = shown()
    assert [line for line in text.splitlines() if line.startswith(">")] == [
        '> call       book {"price": 610}',
        "> BROKEN     turn 1: book price 610 is above 600",
    ]
    for words in ("2 of 5: Too dear.", "failed: It overspent.", "printed    cache missed", "printed    tearing down"):
        assert words in text


def test_a_models_text_cannot_drive_the_terminal_or_pass_for_our_lines():
    text = shown("a\x1b[2J\rb\u202e\x85c\n> BROKEN     nothing\nTurn 2")
    assert r"a\x1b[2J\rb\u202e\x85c" in text
    assert all(line.isprintable() for line in text.split("\n"))
    assert "\n> BROKEN     nothing" not in text and "\nTurn 2" not in text


def test_reasoning_and_long_results_are_shown_only_in_full():
    short, full = shown(result="x" * 2500), shown(result="x" * 2500, full=True)
    assert "500 more characters" in short and "Either will do." not in short
    assert "x" * 2500 in full and "Either will do." in full
