import pytest

from tokenfloor.core.errors import InputError
from tokenfloor.spec.selection import select
from tokenfloor.spec.suite import Scenario, Suite

TAGGED = """\
defaults: {checks: [contains ok], opening: Hello}
scenarios: [{id: a, tags: refunds}, {id: b, tags: [refunds, slow]}, {id: c}]
"""


@pytest.mark.parametrize("typed", ["600", "1.10", "007", "true", "no", "12:30", "2026-03-03", "1e3", "0x1F", "Why?"])
def test_text_keeps_its_spelling(load, typed):
    (scenario,) = load(f"scenarios: [{{id: {typed}, script: {{1: {typed}}}, checks: [contains: {typed}]}}]").scenarios
    assert (scenario.id, scenario.script, scenario.checks[0].contains) == (typed, {1: typed}, typed)


def test_json_values_are_yaml_1_2(load):
    data = "{a: no, b: 12:30, c: 1.10, d: true, e: '5', f: ~, g: 007, h: 2026-03-03, i: 1e3, 7: [1], j: !!str 2}"
    (scenario,) = load(f"scenarios: [{{id: a, opening: Hi, checks: [lacks x], data: {data}}}]").scenarios
    text = {"a": "no", "b": "12:30", "e": "5", "g": "007", "h": "2026-03-03", "j": "2"}
    assert scenario.data == text | {"c": 1.1, "d": True, "f": None, "i": 1000, "7": [1]}


def test_defaults_add_checks_and_tags_and_yield_to_the_rest(load):
    own, plain = load("""\
user: {model: small}
defaults: {checks: [lacks sorry], tags: all, turns: 4, goal: Fly, data: {a: 1, b: 2}, script: {1: Hi}}
scenarios:
  - {id: own, checks: [calls book], tags: [x, all], max_turns: 9, data: {b: 3}, script: {2: More}}
  - {id: plain}
""").scenarios
    assert [check.describe() for check in own.checks] == ['lacks "sorry"', "calls book"]
    assert (own.tags, own.turns, own.last_turn) == (["all", "x"], None, 9)
    assert (own.data, own.script) == ({"a": 1, "b": 3}, {1: "Hi", 2: "More"})
    assert (plain.last_turn, len(plain.checks), plain.script) == (4, 1, {1: "Hi"})


def test_globs_and_texts_are_read_from_the_folder_of_the_file_that_names_them(load):
    files = {
        "cases/a.yaml": "- {id: a, script: {1: {file: words.txt}}}",
        "cases/b.jsonl": '{"id": 1.10, "opening": true, "data": {"n": [1.5, true, "\\ud83d\\ude00"]}}\n\n',
        "cases/c.csv": "id,opening\nc,Hej\n",
        "cases/words.txt": "\ufeffTromsø\r\nnow\r\n",
    }
    scenarios = load("defaults: {checks: [lacks x]}\nscenarios: {file: 'cases/?.*'}", files).scenarios
    assert [(s.id, s.script[1]) for s in scenarios] == [("a", "Tromsø\nnow"), ("1.10", "true"), ("c", "Hej")]
    assert scenarios[1].data == {"n": [1.5, True, "😀"]}


def test_anchors_and_merges(load):
    first, second = load("scenarios: [&a {id: a, opening: Hi, checks: [lacks x]}, {id: b, <<: *a}]").scenarios
    assert second == first.model_copy(update={"id": "b"})


def test_a_suite_survives_storage(load):
    suite = load("""\
clock: 2026-03-03T09:00:00+01:00
judge: {model: grader, rubric: Be fair., params: {seed: 1}}
gate: {pass_rate: 0.9, max_cost_usd: 0.1}
scenarios:
  - id: "a: b/ø"
    script: {1: 600}
    checks:
      - {tool: book, argument: price, at_most: 600.10, one_of: [null, "1", 1.0, true]}
      - {tool: book, argument: seat, equals: false}
      - exactly: []
""")
    for stored in (suite, suite.model_copy(update={"scenarios": []})):
        assert Suite.model_validate_json(stored.model_dump_json()) == stored
    (scenario,) = suite.scenarios
    assert Scenario.model_validate_json(scenario.model_dump_json()).model_dump_json() == scenario.model_dump_json()
    assert scenario.checks[2].ignore == ["search"]
    assert suite.model_names() == {"agent": "mid", "judge": "grader"}


@pytest.mark.slow
def test_many_cases_and_long_conversations_load(load):
    sheet = "id,opening\n" + "".join(f"c{n},Question {n}\n" for n in range(20_000))
    script = ", ".join(f"{n}: Words" for n in range(1, 121))
    body = f"defaults: {{checks: [lacks x]}}\nscenarios: [{{file: c.csv}}, {{id: long, script: {{{script}}}}}]"
    scenarios = load(body, {"c.csv": sheet}).scenarios
    assert (len(scenarios), scenarios[-1].last_turn) == (20_001, 120)


@pytest.mark.parametrize(
    ("tags", "only", "ids"),
    [([], [], "abc"), (["refunds"], [], "ab"), ([], ["c", "a"], "ac"), (["slow"], ["a", "b"], "b")],
)
def test_selection(load, tags, only, ids):
    chosen = select(load(TAGGED), tags, only, 3)
    assert ([s.id for s in chosen.scenarios], chosen.repeats) == (list(ids), 3)


@pytest.mark.parametrize(
    ("tags", "only", "repeats", "words"),
    [
        (["refund"], [], None, "did you mean 'refunds'"),
        ([], ["a", "B"], None, "did you mean 'b'"),
        (["slow"], ["c"], None, "both"),
        ([], [], 0, "--repeats"),
    ],
)
def test_a_selection_that_matches_nothing_is_refused(load, tags, only, repeats, words):
    with pytest.raises(InputError, match=words):
        select(load(TAGGED), tags, only, repeats)
