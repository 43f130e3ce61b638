import pytest

from tokenfloor.spec.checks import ContainsCheck, parse_check

SUITE = "scenarios: {file: c.csv}"


@pytest.mark.parametrize(
    "sheet",
    [
        'id,opening,turn_2,checks,City\n007,"Hi, you",600,contains ok,Tromsø\n',
        "\ufeffID;Opening ;Turn 2;Checks;City;;\r\n007;Hi, you;600;contains ok;Tromsø;;\r\n;;;;;;\r\n",
        "Cases for March\n\nid\topening\tturn2\tcontains\tCity\n007\tHi, you\t600\tok\tTromsø",
        'sep=,\n,id, opening,turn_2,checks,data.City\n,007, "Hi, you",600,[{contains: ok}],Tromsø',
    ],
)
def test_sheets_as_they_are_saved(load, sheet):
    (scenario,) = load(SUITE, {"c.csv": sheet}).scenarios
    assert (scenario.id, scenario.script) == ("007", {1: "Hi, you", 2: "600"})
    assert (scenario.checks, scenario.data) == ([ContainsCheck(contains="ok")], {"City": "Tromsø"})


@pytest.mark.parametrize(
    ("cell", "fields"),
    [
        ("Contains booking reference", {"contains": "booking reference"}),
        ("lacks “left in turn 2”", {"lacks": "left in turn 2"}),
        (r"matches \d{3} in turn 2", {"matches": r"\d{3}", "from_turn": 2, "to_turn": 2}),
        ("never calls book up to turn 1", {"never_called": "book", "to_turn": 1}),
        ("search before book", {"tool": "search", "before": "book"}),
        ("book price at most 600 from turn 2", {"tool": "book", "argument": "price", "at_most": 600, "from_turn": 2}),
        ("book price equals 5 in turns 1-2", {"tool": "book", "argument": "price", "equals": 5, "to_turn": 2}),
        ('book seat one of 1, "2", "a, b", c', {"tool": "book", "argument": "seat", "one_of": [1, "2", "a, b", "c"]}),
        ("{exactly: [{tool: book}]}", {"exactly": [{"tool": "book"}], "ignore": ["search"]}),
    ],
)
def test_checks_typed_in_a_cell(load, cell, fields):
    (scenario,) = load(SUITE, {"c.csv": f"id\topening\tturn_2\tchecks\na\tHi\tBye\t{cell}"}).scenarios
    assert scenario.checks == [parse_check(fields)]


@pytest.mark.parametrize(
    ("heading", "meant"),
    [
        ("critera", "criteria"),
        ("Tag", "tags"),
        ("trun_2", "turn_2"),
        ("Checks (more)", "checks"),
        ("at most", "checks"),
    ],
)
def test_a_near_miss_does_not_become_data(refusal, heading, meant):
    found = refusal(SUITE, {"c.csv": f"id,opening,lacks,{heading}\na,Hi,x,y"})
    assert found.startswith("c.csv:1: ") and f"did you mean {meant!r}" in found


@pytest.mark.parametrize(
    ("sheet", "start"),
    [
        ('id,opening,checks\na,"Two\nlines",lacks x\nb,Hi,be nice', "c.csv:4: checks 'be nice' is not a check"),
        ("id,opening,checks\na,Hi,lacks x; calls book", "c.csv:2: checks 'lacks x; calls book' looks like two"),
        ("id,opening,lacks\na,Hi,x\nb,Hi, you,x", "c.csv:3: a cell has no heading"),
        ('id,opening,lacks\na,Hi,x\nb,"Hi,x\nc,Hi,x', "c.csv:3: a quote is not closed"),
        ("id,opening,lacks,Lacks\na,Hi,x,y", "c.csv:1: the column 'Lacks' repeats"),
        ("id,opening,lacks\n,Hi,x", "c.csv:2: id is missing"),
        ("question,answer\nHi,x", "c.csv:1: has no column that tokenfloor knows"),
        ("id,opening\n", "c.csv:1: has no scenario"),
        ("id,opening\na,Tromsø".encode("cp1252"), "c.csv:2: is not UTF-8"),
    ],
)
def test_a_wrong_sheet_is_refused_at_its_line(refusal, sheet, start):
    assert refusal(SUITE, {"c.csv": sheet}).startswith(start)
