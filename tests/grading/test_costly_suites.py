import pytest

from tests.grading.evaluators.subjects import only, run, subject, turn
from tests.support.in_process import load, play
from tests.support.project import config_for, scripted, suite_of
from tokenfloor.core.errors import InputError
from tokenfloor.grading.evaluators.argument_schemas import ArgumentValidator
from tokenfloor.runs.start import freeze
from tokenfloor.spec.tools import Tool

CONFIG = {"keys": {"k": {"provider": "openai", "env": "KEY"}}, "models": {"agent": {"key": "k", "name": "gpt-4.1"}}}
DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)} | {"d40": {}}


@pytest.mark.parametrize(
    ("schema", "rule"),
    [
        ({"properties": {"code": {"pattern": "^[A-Z]+$"}}}, "pattern"),
        ({"$defs": DOUBLING, "$ref": "#/$defs/d0"}, None),
    ],
)
def test_a_schema_that_would_take_for_ever_is_left_to_the_judge(schema, rule):
    assert ArgumentValidator().broken_rule({"code": "a" * 200 + "!"}, schema) == rule


def test_spaces_cannot_hide_counted_repeats():
    with pytest.raises(InputError, match="without that flag"):
        load(CONFIG, suite_of([scripted("one", checks=[{"matches": "(?x)((a{999}) {999}) {999}"}])]))


def test_a_dearer_tier_is_not_billed_at_the_listed_price():
    config, suite = load(CONFIG, suite_of(agent={"params": {"service_tier": "priority"}}))
    with pytest.raises(InputError, match="that tier's `price`"):
        freeze(suite, config, "trial")


async def test_checks_that_take_turns_on_the_loop_keep_their_order(sandbox, redis_url):
    checks = [{"matches": "."}, {"contains": "never said"}, {"matches": "^$"}]
    played = await play(redis_url, config_for(sandbox()), suite_of([scripted(name, checks=checks) for name in "ab"]))
    assert [[bool(check.breaches) for check in outcome.checks] for outcome in played.outcomes()] == [
        [False, True, True]
    ] * 2


async def test_a_schema_pattern_that_times_out_leaves_the_evaluator_unscored():
    tool = Tool(name="t", parameters={"properties": {"code": {"pattern": "^(a|aa)+$"}}})
    conversation = subject(turn(calls=[("t", {"code": "a" * 200 + "!"}, "ok")]), tools=[tool])
    found = (await run(only("tool_input_accuracy"), conversation)).results["tool_input_accuracy"]
    assert (found.status, "timed out" in found.reason) == ("unscored", True)
