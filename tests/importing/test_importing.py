import json
import tracemalloc
from uuid import uuid4

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.project import Project
from tokenfloor.core.errors import InputError
from tokenfloor.importing import files
from tokenfloor.importing.run import import_run
from tokenfloor.spec.suite import Suite, load_suite

CHAT = [
    {"role": "system", "content": "You book."},
    {"role": "user", "content": "To Tromsø, under €600."},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "c", "type": "function", "function": {"name": "book", "arguments": '{"price": 610}'}}],
    },
    {"role": "tool", "tool_call_id": "c", "content": "ok"},
    {"role": "assistant", "content": "Booked."},
    {"role": "user", "content": [{"type": "text", "text": "Thanks."}]},
    {"role": "assistant", "content": "Bye."},
]
MESSAGES = [
    CHAT[1],
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Hm.", "signature": "s"},
            {"type": "tool_use", "id": "c", "name": "book", "input": {"price": 610}},
        ],
    },
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "ok"}]},
    {"role": "assistant", "content": [{"type": "text", "text": "Booked."}]},
    *CHAT[5:],
]


def talk(turns=1, opening="Hello", **fields):
    said = [{"role": "user", "content": opening}, {"role": "assistant", "content": "Yes."}]
    return {"messages": said * turns, **fields}


def lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(CHAT),
        json.dumps([CHAT], indent=2),
        lines({"messages": CHAT}),
        lines(MESSAGES),
        json.dumps([{"system": "You book.", "messages": MESSAGES}]),
        "\ufeff\r\n" + json.dumps({"messages": CHAT}, indent=1, ensure_ascii=False).replace("\n", "\r\n"),
    ],
    ids=range(6),
)
def test_every_form_reads_the_same(imported, text):
    [transcript] = imported(text).transcripts()
    first, second = transcript.turns
    assert (first.user, first.reply, second.user, second.reply) == (CHAT[1]["content"], "Booked.", "Thanks.", "Bye.")
    [call] = first.tool_calls
    assert (call.name, call.arguments, first.result_of(call).text) == ("book", {"price": 610}, "ok")


@given(chunk=st.integers(1, 60), indent=st.sampled_from([None, 1]))
def test_where_a_read_ends_makes_no_difference(tmp_path, monkeypatch, chunk, indent):
    monkeypatch.setattr(files, "_CHUNK", chunk)
    written = [talk(opening="é😀\\", passed=False, reward=0.125), CHAT]
    (path := tmp_path / "chats.json").write_text(json.dumps(written, indent=indent))
    assert [value for _, value in files.records_in(path)] == written


def test_no_grade_is_neither_a_pass_nor_a_failure(imported):
    run = imported(lines(talk(id="a"), talk(id="b", passed=True), talk(id="c", reward=0.5)))
    assert [outcome.status for outcome in run.outcomes] == ["ungraded", "passed", "failed"]
    assert imported(lines(talk())).summary.gate is None


def test_usage_is_known_only_where_it_was_recorded(imported):
    chat = talk(id="a", usage={"prompt_tokens": 120, "completion_tokens": 5})
    messages = talk(id="b", usage={"input_tokens": 20, "cache_read_input_tokens": 100, "output_tokens": 5})
    assert imported(lines(chat, messages)).summary.usage.input_tokens == 240
    run = imported(lines(chat, talk(id="c")))
    shown = run.summary.model_dump(mode="json")
    assert {*shown["usage"].values(), shown["cost_usd"], shown["wall_seconds"]} == {None}
    assert [(spend.tokens, spend.cost_usd) for spend in run.spend.values()] == [(125, None), (None, None)]


def test_tau_benchs_stop_is_no_turn_and_its_crash_is_a_failure(imported):
    traj = [*CHAT, {"role": "user", "content": "###STOP###"}]
    crash = {"task_id": 0, "trial": 1, "reward": 0.0, "traj": [], "info": {"error": "It broke."}}
    run = imported(json.dumps([{"task_id": 0, "trial": 0, "reward": 1.0, "traj": traj}, crash]))
    assert [(o.conversation, o.status, o.ending.by) for o in run.outcomes] == [
        ("0#1", "passed", "user"),
        ("0#2", "failed", "agent_failure"),
    ]
    assert run.spend["0#1"].turns == 2


def test_a_suites_checks_find_their_conversations_by_id_or_opening(imported):
    everywhere, ceiling = {"lacks": "Yes"}, {"tool": "book", "argument": "price", "at_most": 600}
    scenarios = [
        {"id": "fare", "script": {1: CHAT[1]["content"]}, "checks": [everywhere, ceiling]},
        {"id": "other", "turns": 1, "checks": [everywhere]},
    ]
    suite = Suite(name="s", agent={"model": "m"}, scenarios=scenarios)
    run = imported(lines(CHAT, {"id": "other", "messages": CHAT}, talk(passed=True)), suite=suite)
    assert [outcome.problems for outcome in run.outcomes] == [
        ("turn 1: book price 610 is above 600",),
        (),
        ('turn 1: the reply contains "Yes"',),
    ]
    assert run.outcomes[1].status == "passed"


@pytest.mark.slow
@given(opening=st.sampled_from(["null", "no", "1.10", "a: b #c", " x\r\n\x85y\u2028 "]) | st.text().filter(str.strip))
def test_a_drafts_opening_is_verbatim(imported, tmp_path, opening):
    draft = tmp_path / f"{uuid4().hex}.yaml"
    imported(lines(talk(2, opening, id="007")), draft=draft)
    suite = tmp_path / "suite.yaml"
    head = "name: s\nagent: {model: m}\nuser: {model: m}\ndefaults: {checks: [{lacks: x}]}\n"
    suite.write_text(f"{head}scenarios: {{file: {draft.name}}}")
    [scenario] = load_suite(suite).scenarios
    assert (scenario.id, scenario.script, scenario.max_turns) == ("007", {1: opening}, 2)


@pytest.mark.parametrize(("long_ones", "short"), [(1, True), (2, False)])
def test_it_says_when_conversations_are_too_short(imported, long_ones, short):
    notice = imported(lines(*(talk(12 if n < long_ones else 2, id=n) for n in range(10)))).summary.notices[0]
    assert ("too short" in notice, "p90 2," in notice, "p90 12," in notice) == (short, short, not short)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[]", "no conversation"),
        (lines(talk()) + "{oops}", r"chats.json:2: is not JSON"),
        (json.dumps([talk()])[:-1], "never ends"),
        (lines(talk()).encode("utf-16"), "not UTF-8"),
        (lines(*CHAT), "a single message"),
        (lines({"chat": CHAT}), "not a conversation"),
        (lines([{"role": "bot", "content": "Hi"}]), "message 1 has the role 'bot'"),
        (lines([{"role": "user", "words": ["Hi"]}]), "no `content`"),
        (lines(talk(passed="false")), "`passed` must be"),
        (lines(talk(reward=7)), "`reward` must be"),
        (lines(talk(id=1, trial=0), talk(id=1, trial=0)), ":2: '1#1' was already read"),
        (lines(talk(1001)), "limit of 1,000 turns"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(13),
)
def test_bad_input_names_its_cause_and_leaves_nothing(imported, tmp_path, home, text, said):
    with pytest.raises(InputError, match=said):
        imported(text, draft=tmp_path / "draft.yaml")
    assert [path.name for path in home.rglob("*")] == ["runs"]
    assert not (tmp_path / "draft.yaml").exists()


def test_half_an_emoji_does_not_stop_an_import(imported):
    assert next(imported(lines(talk(opening="Hi \ud83d"))).transcripts()).turns[0].user == "Hi ?"


def test_past_the_size_limit_nothing_is_read(tmp_path):
    with (path := tmp_path / "huge.json").open("wb") as file:
        file.truncate(files.MAX_TOTAL_BYTES + 1)
    with pytest.raises(InputError, match="limit of 1,000 MB"):
        import_run([path], "huge")


def test_a_file_is_never_held_whole(tmp_path):
    (path := tmp_path / "chats.json").write_text(json.dumps([talk(opening="x" * 50_000, id=n) for n in range(400)]))
    tracemalloc.start()
    try:
        assert import_run([path], "large").summary.conversations.total == 400
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


def test_the_command_exits_0_whatever_the_grades_and_replaces_nothing(tmp_path):
    (tmp_path / "chats.jsonl").write_text(lines(talk(passed=False)))
    with Project(tmp_path) as project:
        done = project.cli("import", "chats.jsonl", "--id", "march", "--json")
        assert (done.status, done.json["conversations"]["failed"], done.json["turns"]["p90"]) == (0, 1, 1)
    with pytest.raises(InputError, match="in use"):
        import_run([tmp_path / "chats.jsonl"], "march")
    with pytest.raises(InputError, match="exists already"):
        import_run([tmp_path / "chats.jsonl"], "april", draft=tmp_path / "chats.jsonl")
