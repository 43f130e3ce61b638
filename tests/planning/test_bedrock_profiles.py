"""A profile on Bedrock, where the model decides what an output token takes from the limit."""

import pytest

from tests.planning.profiles import plan_of
from tokenfloor.core.errors import InputError

PROFILE = """
name: trial
scenarios: 1000
turns: 1
provider: bedrock
limits: {tokens_per_minute: 100000}
roles:
  agent: {input_tokens: 1000, output_tokens: 100, %s}
"""


def test_output_counts_at_the_models_burndown_rate():
    names = ("us.amazon.nova-pro-v1:0", "us.anthropic.claude-sonnet-4-6")
    floors = [max(meter.floor_seconds for meter in plan_of(PROFILE % f"model: '{name}'").meters) for name in names]
    assert floors == pytest.approx([660, 900])


def test_a_role_must_name_its_model():
    with pytest.raises(InputError, match="needs a `model`"):
        plan_of(PROFILE % "")
