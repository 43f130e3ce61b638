"""{{column}} in scenarios, and in a service's request."""

import pytest

from tokenfloor.core.errors import InputError
from tokenfloor.dialogue.opening import written_opening
from tokenfloor.spec.policy import Grant, RequiredAccess
from tokenfloor.spec.suite_file import suite_from_text

SHEET = "scenarios: {file: cases.csv}\n"
TYPED = """name: t
agent: {model: m, tools: [{name: book, parameters: {properties: {price: {type: number}, zip: {type: string}}}}]}
"""


def checks_of(load, checks, sheet, **options):
    body = f"defaults:\n  opening: Hi\n  checks: {checks}\n{SHEET}"
    return [check.describe() for check in load(body, {"cases.csv": sheet}, **options).scenarios[0].checks]


def test_a_value_is_filled_once_and_other_braces_stay(load):
    body = "judge: {model: m, rubric: r}\ndefaults:\n  opening: '{{ city }} {{x | upper}} {{other}} {a}'\n"
    body += "  goal: '{{data.city}}'\n  criteria: ['Says {{code}}']\n" + SHEET
    first, second = load(body, {"cases.csv": "id,city,code\na,{{code}},007\nb,Oslo,1.10\n"}).scenarios
    assert first.script[1] == "{{code}} {{x | upper}} {{other}} {a}"
    assert (second.goal, first.criteria, second.criteria) == ("Oslo", ["Says 007"], ["Says 1.10"])


def test_a_value_is_never_read_as_part_of_a_check(load):
    checks = "['contains {{v}}', 'matches ^{{w}}+', {tool: book, argument: seat, matches: '{{w}}'}]"
    assert checks_of(load, checks, "id,v,w\na,sorry; lacks x in turn 2,(a.b\n") == [
        'contains "sorry; lacks x in turn 2"',
        r'matches "^(?:\\(a\\.b)+"',
        r'book seat matches "\\(a\\.b"',
    ]


def test_a_cell_is_compared_as_the_tool_types_it(load):
    checks, sheet = "['book price equals {{n}}', 'book price at most {{n}}', 'book zip equals {{n}}']", "id,n\na,480\n"
    assert checks_of(load, checks, sheet, head=TYPED) == [
        "book price equals 480",
        "book price at most 480",
        'book zip equals "480"',
    ]
    assert checks_of(load, "['book price equals {{n}}']", sheet) == ['book price one of ["480", 480]']
    exactly = (
        "defaults:\n  opening: Hi\n  checks: [{exactly: [{tool: book, arguments: {price: '{{n}}', zip: '{{n}}'}}]}]\n"
    )
    (check,) = load(exactly + SHEET, {"cases.csv": sheet}, head=TYPED).scenarios[0].checks
    assert check.exactly[0].arguments == {"price": 480, "zip": "480"}


def test_a_cell_selects_a_canned_row_as_the_tool_types_it(load):
    results = "{book: {results: [{when: {price: '{{n}}', zip: '{{n}}'}, error: No}]}}"
    body = f"defaults: {{opening: Hi, checks: [lacks x], tool_results: {results}}}\n{SHEET}"
    (scenario,) = load(body, {"cases.csv": "id,n\na,480\n"}, head=TYPED).scenarios
    assert scenario.tool_results["book"].results[0].when == {"price": 480, "zip": "480"}


def test_data_may_hold_the_expected_calls(load):
    data = "data: {call: {tool: book, arguments: {price: 5}}, calls: [{tool: book}]}"
    checks = "checks: [{exactly: ['{{call}}']}, {exactly: '{{calls}}'}]"
    one, whole = load(f"scenarios: [{{id: a, opening: Hi, {data}, {checks}}}]").scenarios[0].checks
    assert (one.exactly[0].arguments, whole.exactly[0].tool) == ({"price": 5}, "book")


def test_a_path_that_a_scenario_lacks_is_refused(load):
    """Left as text, it would make `lacks` hold whatever the agent said."""
    body = "defaults: {opening: Hi, checks: ['lacks {{%s.cards[0]}}']}\nscenarios:\n"
    body += "- {id: a, data: {customer: {cards: [x]}}}\n"
    with pytest.raises(InputError, match="'b' has no value for"):
        load(body % "customer" + "- {id: b}\n")
    with pytest.raises(InputError, match="did you mean customer"):
        load(body % "custmer")


def test_a_greeting_is_filled_for_each_scenario(load):
    head = "name: t\nagent: {model: m, greeting: 'Hello, {{%s}}. {{other}}'}\n"
    body = f"defaults: {{opening: Hi, checks: [lacks x]}}\n{SHEET}"
    suite = load(body, {"cases.csv": "id,name\na,Ada\nb,Bo\n"}, head=head % "name")
    said = [written_opening(suite.agent, scenario)[0]["content"] for scenario in suite.scenarios]
    assert said == ["Hello, Ada. {{other}}", "Hello, Bo. {{other}}"]
    for name, message in (("name", "'b' has no value for"), ("nmae", "did you mean")):
        with pytest.raises(InputError, match=message):
            load(body, {"cases.csv": "id,name\na,Ada\nb,\n"}, head=head % name)


def test_nested_data_keeps_its_type(load):
    data = "data: {trip: {seats: [a, b], price: 5}}"
    checks = "checks: ['book seat one of {{trip.seats}}', 'book price equals {{trip.price}}']"
    (scenario,) = load(f"scenarios:\n- id: a\n  opening: '{{{{trip.seats[1]}}}}'\n  {data}\n  {checks}\n").scenarios
    assert (scenario.script[1], scenario.checks[0].one_of, scenario.checks[1].equals) == ("b", ["a", "b"], 5)


@pytest.mark.parametrize(
    ("name", "sheet", "message"),
    [
        ("ctiy", "id,city\na,Oslo\n", "suite.yaml:5: no column is named {{ctiy}}; did you mean {{city}}?"),
        ("City", "id,city\na,Oslo\n", "did you mean {{city}}?"),
        ("city", "id,city\na,Oslo\nb,\n", "scenario 'b' has no value for {{city}}"),
        ("city", "id,city\na,\n", "scenario 'a' has no value for {{city}}"),
    ],
)
def test_a_placeholder_that_cannot_be_filled_is_refused(refusal, name, sheet, message):
    assert message in refusal(
        f"defaults: {{opening: '{{{{{name}}}}}', checks: [lacks x]}}\n{SHEET}", {"cases.csv": sheet}
    )


def sent(agent, more="", scenario=""):
    return suite_from_text(
        f"name: t\nagent: {{model: m, {agent}}}\n{more}\n"
        f"scenarios: [{{id: a, opening: Hi, checks: [lacks x], {scenario}}}]",
        None,
    )


SERVICE = "url: 'http://127.0.0.1:1/', request: "


@pytest.mark.parametrize(
    ("agent", "scenario", "message"),
    [
        (SERVICE + "{a: '{{message}}', b: '{{conversationId}}'}", "", "did you mean {{conversation_id}}"),
        (SERVICE + "{a: '{{message}}', b: '{{state.thread}}'}", "", "no value for {{state.thread}}"),
        (SERVICE + "{a: hello}", "", "does not include the user's message"),
        (SERVICE + "{a: '{{message}}'}", "history: [{role: assistant, content: Hi}]", "is never sent"),
        ("python: 'a:b', tools: [{name: t}]", "tool_results: {t: {error: down}}", "runs its tools itself"),
        ("tools: [{name: book}]", "tool_results: {bok: {error: down}}", "did you mean 'book'"),
        ("system: s", "history: [{role: user, content: Hi}]", "ends with the user's words"),
        ("tools: [{file: tools.yaml}]", "", "sent as text"),
        ("tools: {module: shop}", "", "sent as text"),
        ("tools: [{mcp: {command: [server]}}]", "", "sent as text"),
        ("greeting: {file: hello.txt}", "", "sent as text"),
    ],
)
def test_what_could_not_work_is_refused(agent, scenario, message):
    with pytest.raises(InputError, match=message.replace("{", r"\{")):
        sent(agent, scenario=scenario)


def test_each_new_way_to_run_code_or_name_an_address_needs_a_grant():
    tools = (
        "[{name: a, mcp: {command: [server]}}, {name: b, mcp: {url: 'http://127.0.0.1:1/', headers: {X-A: {env: A}}}},"
    )
    tools += " {name: c, python: 'phone:c'}]"
    suite = sent(
        "url: {env: SHOP_URL}",
        f"user: {{model: m, tools: {tools}}}\narms: {{a: {{}}, b: {{user: {{python: 'me:speak'}}}}}}",
    )
    needs = RequiredAccess.of(suite)
    assert set(needs.beyond(Grant(env=["SHOP_URL"]))) == {
        "call phone:c",
        "call me:speak",
        "run `server`",
        "post to the address in SHOP_URL",
        "post to http://127.0.0.1:1/",
        "send the variable A",
    }
    urls = [{"env": "SHOP_URL"}, "http://127.0.0.1:1/"]
    assert not needs.beyond(Grant(python=["phone:c", "me:speak"], commands=[["server"]], urls=urls, env=["A"]))
