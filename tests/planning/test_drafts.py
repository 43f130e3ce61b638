import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.planning.profiles import plan_of
from tests.planning.sentences import drafted, labels_of, outcome
from tokenfloor.core.errors import InputError
from tokenfloor.planning.drafting import draft

LABELLED = Path(__file__).with_name("sentences.txt").read_text("utf-8").splitlines()
SUPPORT = (
    "Test our support bot on 200 customer conversations of about 8 turns each, "
    "with a limit of 400,000 tokens per minute"
)


def test_no_labelled_sentence_is_misread_and_few_need_a_question():
    outcomes = {line: outcome(line) for line in LABELLED}
    assert [line for line in LABELLED if outcomes[line] == "misread"] == []
    assert list(outcomes.values()).count("right") >= 100


@pytest.mark.parametrize(
    "line",
    [
        f"{SUPPORT} | scenarios=200 turns=8 tpm=400000",
        "Run 100 support conversations with 5 turns each | scenarios=100 turns=5",
        "Read 5 contracts, 20 test cases, 3 repeats | calls=5 scenarios=20 repeats=3",
        "Triage 100 support tickets, 60 RPM | scenarios=100 rpm=60",
        "The agent reads ten 20-page contracts and writes a 500-word summary; we have 30 test cases"
        " | calls=10 result=13000 answer=667 scenarios=30",
        "Triage 1,000 support tickets and reply to each one, 450k TPM | scenarios=1000 tpm=450000",
        "read ten 20-page contracts and prepare a report | calls=10 result=13000",
        "review a dozen 20-page leases, then write a 600-word memo | calls=12 result=13000 answer=800",
        "fetch twenty-five pages and 3 feeds; 40 cases at 400k tokens/min | calls=25 calls=3 scenarios=40 tpm=400000",
        "Read 1,200 emails. | ask",
        "100 scenarios split over 4 runs | scenarios=100 ask",
        "Run 20 scenarios in English, French and German | scenarios=20 ask",
        "Run 100 conversations for each of our 5 brands | scenarios=500",
        "60 cases against GPT-4o and Claude 3.5 Sonnet | scenarios=60 ask",
        "We don't need 1000 scenarios | ask",
        "The agent reads 5 leases; 20 cases of 8 turns | scenarios=20 turns=8 ask",
        "The agent reads 900 leases per turn; 5 turns | calls=900 ask",
        "30 cases with 0 repeats | scenarios=30 ask",
        "500 conversations a day | ask",
        "1k scenarios with 10 turns per scenario at 2 requests per second | scenarios=1000 turns=10 rpm=120",
        "TPM: 450k; test cases: 100; turns = 8 | tpm=450000 scenarios=100 turns=8",
        "I run a team of 5 people and want to test 100 conversations | scenarios=100",
        "Compare our bot with the vendor's on 100 chats | scenarios=100 ask",
        "200 conversations and 30 personas | ask",
        "100 test cases, 20 hard cases among them | ask",
        "100 test cases, 20 edge cases included | ask",
        "Our knowledge base has 5,000 records | ask",
        "We get 4,000 tickets | ask",
        "The agent makes 12 calls | ask",
        "Summarise 300 reviews into a report | ask",
        "We have 5,000 tickets; take a sample of 200 | ask",
        "Our prompt has 20 examples; test it on 300 questions | ask",
        "A grade 5 maths tutor, 40 chats | scenarios=40 ask",
        "100 chats with 3 personas each | ask",
        "Test 100 chats with new and existing customers | scenarios=100",
        "Compare the old and new prompt on 100 chats | scenarios=100 arms=2",
        "2 models, 100 conversations | arms=2 scenarios=100",
        "40 cases for pass@3 | scenarios=40 repeats=3",
        "Run 80 tests, and re-run the failures 3 times | scenarios=80 ask",
        "Run 50 evals with max 4096 output tokens | scenarios=50 ask",
        "The agent sends 200 emails | ask",
    ],
)
def test_a_sentence_is_read_as_its_writer_meant_or_asked_about(line):
    assert outcome(line) == "right"


def test_the_bill_is_that_of_the_suite_described():
    assert round(plan_of(draft(SUPPORT)).cost_usd) == 38
    assert round(plan_of(draft("Run 100 support conversations with 5 turns each")).cost_usd) == 10


def test_an_answer_gives_the_plan_of_a_sentence_that_needed_none():
    answered = plan_of(draft("40 cases of 4 or 12 turns, with a judge"), "answer.2=c")
    assert answered.cost_usd == plan_of(draft("40 cases of 12 turns, with a judge")).cost_usd


def test_a_models_name_and_a_year_are_shown_as_no_quantity():
    profile = drafted("answer from the 2024 accounts with gpt-4.1")
    assert not labels_of(profile)
    assert ["not a quantity" in number.taken_as for number in profile.draft.numbers.values()] == [True, True]


def test_a_step_that_no_number_counts_is_shown():
    shown = drafted("The agent looks up the order; 90 chats").draft.numbers.values()
    assert [number.taken_as[:13] for number in shown if number.words == "looks up"] == ["1 search call"]
    assert not drafted("Run MT-Bench, 80 questions").roles.agent.steps


def test_a_judge_at_the_end_does_not_score_each_turn():
    assert not drafted("90 chats of 7 turns, judged at the end").roles.judge.per_turn
    assert drafted("90 chats of 7 turns, judged on every turn and at the end").roles.judge.per_turn


def test_words_that_no_rule_reads_are_reported():
    assert any('"ponder deeply"' in notice for notice in plan_of(draft("read five leases, ponder deeply")).notices)


WORDS = (
    "read \u017fearch \u017fix f\u0130ve and a hundred 0 7 1.5k 2,5 $3 9% 3-4 ½ \u0663 x2 1e9 § pages turns "
    "cases times per day each of gpt-4 TPM judge , null #1 : *"
)


@settings(max_examples=50)
@given(st.text(max_size=40) | st.lists(st.sampled_from(WORDS.split()), max_size=8).map(" ".join))
def test_every_digit_of_any_sentence_is_shown_and_every_choice_can_be_made(task):
    text = None
    with suppress(InputError):
        text = draft(task)
    assert text or not "".join(filter(str.isprintable, task)).strip()
    if text:
        record = drafted(task).draft
        shown = " ".join(one.words for one in (*record.numbers.values(), *record.questions.values()))
        assert all(shown.count(digit) >= task.count(digit) for digit in re.findall(r"\d", task))
        for key, question in record.questions.items():
            assert all(plan_of(text, f"answer.{key}={letter}").cost_usd > 0 for letter in question.choices)
