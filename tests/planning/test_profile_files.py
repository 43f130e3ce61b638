import json
import re

import jsonschema
import pytest
import yaml
from rich.console import Console

from tests.planning.profiles import MEANS, ROOT, named, plan_of
from tests.support.fork_server import run_command
from tokenfloor.core.errors import InputError
from tokenfloor.reports.plan import plan_view
from tokenfloor.spec.profile_file import profile_text, read_profile

EXAMPLES = sorted((ROOT / "config/profiles").glob("*.yaml"))
STEPS = "agent={output_tokens: 1, steps: [%s]}"


def tokenfloor_plan(folder, *arguments, status=0):
    done = run_command(["plan", *arguments], folder)
    assert done.returncode == status, done.stderr
    return done.stdout


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_each_example_fits_the_schema_and_is_written_back_as_it_was_read(path):
    text = path.read_text("utf-8")
    jsonschema.validate(yaml.safe_load(text), json.loads((ROOT / "schemas/profile.schema.json").read_text("utf-8")))
    assert plan_of(profile_text(read_profile(text, path.name).profile)) == plan_of(text)


def test_the_manuals_profiles_load():
    page = (ROOT / "docs/how-to/planning.md").read_text("utf-8")
    blocks = re.findall(r"```yaml\n# \w+\.yaml\n(name:.*?)```", page, re.S)
    assert [plan_of(block).cost_usd > 0 for block in blocks] == [True, True]


def test_each_assumption_says_where_it_came_from():
    assumed = named(plan_of(MEANS, "turns=24").assumptions)
    found = [
        (assumed[name].value, assumed[name].source) for name in ("turns", "measured_at_turns", "scenarios", "arms")
    ]
    assert found == [(24, "override"), (12, "default"), (40, "profile"), (1, "default")]


def test_an_override_does_not_reach_through_an_alias():
    assert plan_of(MEANS, "agent.price.input=1").roles["judge"].cost_usd == plan_of(MEANS).roles["judge"].cost_usd


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("scenario=3", "--set:1: scenario is not a known key; did you mean 'scenarios'"),
        ("turns", "write name=value"),
        ("turns=0", "turns should be greater than or equal to 1"),
        ("input_tokens=6.800", "must be a whole number"),
        ("tokens_per_minute=400.000", "limits.tokens_per_minute must be a whole number, and its dot could mean two"),
        ("agent.price.input=2,5", "price.input has a comma that could mean two things"),
        ("agent.price={input: 2,5, output: 1}", "price.input has a comma that could mean two things"),
        ("agent.price.input=€3", "must be in US dollars"),
        ("conversation_seconds=2m", "must be a number with no unit"),
        ("answer.1=a", "there is no open question '1'"),
        ("input_tokens=1e999999", "input_tokens"),
        ("calls_per_turn=nan", "calls_per_turn"),
        ("cached_tokens=7000", "is more than input_tokens"),
        ("instruction_tokens=7000", "is less than its parts"),
        ("name={file: secret.txt}", "name must be text"),
        ("context={window: 2, flat: true}", "keep one"),
        ("steps=[]", "cannot go with `steps`"),
        (STEPS % "{tool: x}", "'x', which is not under `tools`"),
        (STEPS % "{bounded_decision: true}", "needs `cheaper_price`"),
        (STEPS % "{repeat: 2000, steps: [{repeat: 2000}]}", "limit of 2,000 calls"),
        ("x=[&a [" + "1," * 99 + "], [" + "*a," * 99 + "]]", "limit of 5,000 values"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_profile_is_refused_with_its_cause(override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        plan_of(MEANS, override)


def test_the_terminal_cuts_nothing_at_80_columns_and_obeys_nothing():
    console = Console(width=80, markup=False, color_system=None)
    with console.capture() as captured:
        console.print(plan_view(plan_of(EXAMPLES[-1].read_text("utf-8"), 'name="[red]a\\u202eb"', "scenarios=6000")))
    assert "[red]a\\u202eb" in captured.get()
    assert "…" not in captured.get()
    assert "$1,683.84" in captured.get()


def test_the_command_needs_no_config(tmp_path):
    (tmp_path / "p.yaml").write_text(MEANS, "utf-8")
    plan = json.loads(tokenfloor_plan(tmp_path, "p.yaml", "--set", "scenarios=160", "--ledger", "--json"))
    assert (plan["cost_usd"], plan["roles"]["judge"]["calls"], len(plan["ledger"])) == (142.9008, 2080, 37)


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("tokens_per_minute=400,000", "tokens_per_minute=400000"),
        ("tokens_per_minute=400 000", "tokens_per_minute=400000"),
        ("tokens_per_minute=1.5M", "tokens_per_minute=1500000"),
        (
            "limits={tokens_per_minute: 1,450,000, requests_per_minute: 5k}",
            "limits={tokens_per_minute: 1450000, requests_per_minute: 5000}",
        ),
        ("scenarios=1,200", "scenarios=1200"),
        ("input_tokens=6.8k", "input_tokens=6800"),
        (
            "agent.price={input: $2.50, output: 8 USD, cache_read: $0.125}",
            "agent.price={input: 2.5, output: 8, cache_read: 0.125}",
        ),
    ],
)
def test_numbers_are_read_as_people_type_them(typed, plain):
    assert read_profile(MEANS, "p", [typed]).profile == read_profile(MEANS, "p", [plain]).profile


def test_thousands_in_a_file_are_read_and_text_is_left_alone():
    text = MEANS.replace("400000", "450,000").replace("worked", '"é: 1,000, or so"')
    profile = read_profile(text, "p").profile
    assert (profile.name, profile.limits.tokens_per_minute) == ("é: 1,000, or so", 450_000)


def test_a_draft_with_a_question_has_no_bill_until_it_is_answered(tmp_path):
    task = "500 conversations of 5-10 turns"
    drafted = json.loads(tokenfloor_plan(tmp_path, "--draft", task, "--json"))
    assert (drafted["cost_usd"], drafted["questions"]["2"]["words"]) == (None, "5-10 turns")
    shown = tokenfloor_plan(tmp_path, "--draft", task, "d.yaml")
    assert "$" not in shown
    assert "--set answer.2=c  10 turns in each conversation" in shown
    tokenfloor_plan(tmp_path, "d.yaml", "--set", "draft.reviewed=true", status=2)
    answered = json.loads(tokenfloor_plan(tmp_path, "d.yaml", "--set", "answer.2=c", "--json"))
    assert answered["roles"]["agent"]["calls"] == 5_000


def test_a_draft_is_written_once_and_never_over_a_file(tmp_path):
    assert '"ten contracts"' in tokenfloor_plan(tmp_path, "--draft", "read ten contracts", "d.yaml")
    tokenfloor_plan(tmp_path, "--draft", "read two contracts", "d.yaml", status=2)
    assert plan_of((tmp_path / "d.yaml").read_text("utf-8")).usage.calls == 11
