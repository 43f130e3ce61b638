import pytest

from tokenfloor.core.errors import InputError
from tokenfloor.spec.suite import Suite, load_suite

SCENARIOS = "name: s\nscenarios: [{id: a, opening: Hello, checks: [calls book]}]\n"


def read(folder, text):
    (folder / "suite.yaml").write_text(text + "\n" + SCENARIOS)
    return load_suite(folder / "suite.yaml")


def test_an_arm_may_be_another_agent_altogether(tmp_path):
    suite = read(
        tmp_path,
        "agent: {model: mid, system: Be brief., params: {seed: 1}}\n"
        "arms: {plain: , mine: {agent: {python: 'mine:reply', params: {temperature: 0}}}}",
    )
    plain, mine = (arm.agent for arm in Suite.model_validate_json(suite.model_dump_json()).played())
    assert (plain.is_own, plain.system) == (False, "Be brief.")
    assert (mine.is_own, mine.system, mine.params) == (True, "", {"seed": 1, "temperature": 0})
    assert suite.folder == tmp_path.resolve()


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("agent: {model: m, python: mine.py}", ":1: agent.python must be module:function"),
        ("agent: {model: m, python: 'a:b', url: 'http://h'}", ":1: agent.url cannot go with `python`"),
        ("agent: {model: m, python: 'a:b', system: Hi}", ":1: agent.system would do nothing"),
        ("agent: {model: m, budget: {input_tokens: 1, output_tokens: 1}}", ":1: agent.budget is only for"),
        ("agent: {model: m, python: 'a:b'}\narms: {x: {agent: {parms: {}}}}", ":2: arms.x.agent.parms is not a known"),
        ("agent: {model: m, python: 'a:b'}\narms: {x: {judge: {model: m}}}", ":2: an arm can change the suite's judge"),
        ("agent: {model: m, python: 'a:b'}\narms: {'x#1': {}}", ":2: arms.x#1 must have no @ or #"),
    ],
)
def test_a_wrong_agent_is_refused_with_its_line(tmp_path, text, told):
    with pytest.raises(InputError) as refusal:
        read(tmp_path, text)
    assert told in str(refusal.value)
