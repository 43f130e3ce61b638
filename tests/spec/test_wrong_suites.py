from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tokenfloor.core.errors import InputError
from tokenfloor.spec.config import Config, load_config
from tokenfloor.spec.documents import MAX_FILE_BYTES
from tokenfloor.spec.suite import load_suite

EXAMPLES = Path(__file__).parents[2] / "config"
ONE = "scenarios:\n  - id: a\n    opening: Hi\n"  # lines 5 to 7
CHECKED = ONE + "    checks: [lacks x]\n"


@pytest.mark.parametrize(
    ("body", "line", "words"),
    [
        (ONE, 6, "nothing to check"),
        (ONE + "    chekcs: []", 8, "did you mean 'checks'"),
        (ONE + "    contains: x", 8, "goes under `checks`"),
        (ONE + "    vars:\n      checks: [{contains: x}]", 8, "under `data`, and its `checks` beside"),
        (CHECKED + "    data:\n      city: Tromsø\n      checks: [{contains: x}]", 11, "indent it less"),
        (CHECKED + "    data:\n      trip:\n        checks: [{contains: x}]", 11, "would check nothing"),
        (CHECKED + "    goal: |\n      Fly.\n      checks: [{contains: x}]", 9, "includes the `checks:`"),
        (CHECKED + "    checks: []", 9, "repeated from line 8"),
        (CHECKED + "    script: {1: Again}", 7, "a second time"),
        (CHECKED + "    script: {2: Yes, please}", 9, "commas"),
        (CHECKED + "    script: {2: a, 02: b}", 9, "not a turn's number"),
        (CHECKED + "    turns: 3", 6, "no user message for turn 2"),
        (CHECKED + "    turns: 3\nuser: {model: small}", 6, "needs a `goal`"),
        (CHECKED + "    turns: true", 9, "whole number"),
        (CHECKED + "    turns: 1001", 9, "1000"),
        (CHECKED + "    turns: 1\n    max_turns: 1", 10, "keep one"),
        (CHECKED + "    criteria: Polite", 9, "for a judge"),
        (CHECKED + "    end_on_tool: serch", 9, "did you mean 'search'"),
        (CHECKED + "    data: {a: .nan}", 9, "not finite"),
        (CHECKED + "    goal: {file: suite.yml}", 9, "did you mean 'suite.yaml'"),
        (CHECKED + "    goal: !!python/name:os.getcwd ''", 9, "tags are not read"),
        (CHECKED + "    goal: Tromsø 😀 order #12 is late", 9, "cuts this text short"),
        (CHECKED + "    goal:\xa0Fly\n    turns: 1", 9, "line 9 has a no-break space"),
        (CHECKED + "    goal: a: b", 9, "not valid YAML"),
        (CHECKED + "    goal: 'open\n\n", 9, "not valid YAML"),
        (CHECKED + "    goal: ø\x07", 9, "control character"),
        (CHECKED + "    repeats: 2", 9, "not a known key"),
        (CHECKED + "  - {id: a, opening: Hi, checks: [lacks x]}", 9, "already used at suite.yaml:6"),
        (CHECKED + "repeats: 1001", 9, "1000"),
        (CHECKED + "clock: 2026-03-03T09:00:00", 9, "time zone"),
        (CHECKED + "gate: {must_pass: [b]}", 9, "no scenario has the tag or id 'b'"),
        (CHECKED + "gate: {pass_rate: 90}", 9, "less than or equal to 1"),
        (CHECKED + "user: {model: m, params: {max_tokens: 9}}", 9, "set by tokenfloor"),
        (CHECKED + "---\nname: b", 9, "second document"),
        (ONE + "    checks: [{called: bok}]", 8, "did you mean 'book'"),
        (ONE + "    checks: [{exactly: [{tool: bok}]}]", 8, "did you mean 'book'"),
        (ONE + "    checks: [book prize at most 6]", 8, "did you mean 'price'"),
        (ONE + "    checks: [book price at most €600]", 8, "must be a number"),
        (ONE + "    checks: [{tool: book, argument: price}]", 8, "needs one of"),
        (ONE + "    checks: [{contains: a, lacks: b}]", 8, "cannot share"),
        (ONE + "    checks: [{contains: ''}]", 8, "is empty"),
        (ONE + "    checks: [{contains: a, from_turn: 2}]", 8, "ends at turn 1"),
        (ONE + "    checks: [{contains: a, to_turn: 2}]", 8, "ends at turn 1"),
        (ONE + "    checks: [{matches: '('}]", 8, "not a regular expression"),
        (ONE + "    checks: [{matches: '(a{9999}){9999}'}]", 8, "counted repeats"),
        ("scenarios: []", 5, "is empty"),
        ("scenarios: {file: '*.csv'}", 5, "no file matches"),
        ("scenarios: &a [*a]", 5, "no finished anchor"),
        ("scenarios: " + "[" * 100 + "]" * 100, 5, "nested deeper"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_fault_is_named_at_its_line(refusal, body, line, words):
    """Field report 12, in the first eight cases."""
    lines = refusal(body).splitlines()
    assert any(found.startswith(f"suite.yaml:{line}: ") and words in found for found in lines), lines


def test_every_problem_shows_at_once(refusal):
    config = Config.model_validate({"keys": {}, "models": {"mid": {"key": "k", "name": "n"}}})
    head = "name: x\nagent:\n  model: mdi\n  sytem: Hi\n  tools: [{name: t, parameters: {type: objekt}}]\n"
    body = "scenarios:\n  - {id: a, opening: Hi}\n  - {file: c.jsonl}\n  - {file: gone.csv}\n"
    cases = '{"id": "b", "id": "c", "opening": "x", "checks": ["calls t"]}\n{"id": \n[]\n'
    found = refusal(body, {"c.jsonl": cases}, head=head, config=config).splitlines()
    places = [f"c.jsonl:{n}" for n in (1, 2, 3)] + [f"suite.yaml:{n}" for n in (3, 4, 5, 7, 9)]
    assert [line.split(": ")[0] for line in found] == places


def test_a_fault_in_the_defaults_is_said_once(refusal):
    body = "defaults: {opening: Hi, checks: [calls bok]}\nscenarios: [{id: a}, {id: b}]"
    assert refusal(body) == "suite.yaml:5: the agent has no tool 'bok'; did you mean 'book'?"


def test_expansion_is_bounded(refusal):
    aliases = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
    assert "5,000,000 values" in refusal(aliases)
    chain = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2_000))
    assert "nested deeper" in refusal(chain)
    sheet = "id\n" + "\n".join(map(str, range(1_000)))
    assert "200,000,000 characters" in refusal(
        f"defaults: {{goal: {'x' * 300_000}}}\nscenarios: {{file: c.csv}}", {"c.csv": sheet}
    )


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "big.yaml").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="50 MB"):
        load_suite(tmp_path / "big.yaml", None)


def entries(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from entries(node[key])


@pytest.mark.parametrize("example", ["suites/travel.yaml", "tokenfloor.yaml"])
@settings(max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    where=st.randoms(use_true_random=False),
    value=st.sampled_from([None, "", "x", -1, [], [[]], [None], {}, {"x": 1}, {"file": "x"}]),
)
def test_a_wrong_shape_anywhere_loads_or_is_refused_with_a_line(tmp_path, example, where, value):
    document = yaml.load((EXAMPLES / example).read_text("utf-8"), yaml.CSafeLoader)
    node, key = where.choice(list(entries(document)))
    node[key] = value
    (tmp_path / "travel-prompt.md").write_text("Help.")
    path = tmp_path / "file.yaml"
    path.write_text(yaml.dump(document, Dumper=yaml.CSafeDumper), "utf-8")
    try:
        load_config(path) if example == "tokenfloor.yaml" else load_suite(path, None)
    except InputError as error:
        assert all(line.startswith(f"{path}:") for line in str(error).splitlines())
