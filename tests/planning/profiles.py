"""Plans of small profiles."""

from pathlib import Path

from tokenfloor.planning.ownership_cost import whole_plan
from tokenfloor.planning.pricing import turn_ledger
from tokenfloor.planning.profile import profile_workload
from tokenfloor.spec.profile_file import read_profile

ROOT = Path(__file__).parents[2]
MEANS = """\
name: worked
scenarios: 40
turns: 12
conversation_seconds: 102
limits: {tokens_per_minute: 400000}
roles:
  agent:
    calls_per_turn: 2.4
    input_tokens: 6800
    output_tokens: 320
    price: &mid {input: 3, output: 15, cache_read: 0.3}
  user: {input_tokens: 1900, output_tokens: 60, price: {input: 0.8, output: 4}}
  judge: {input_tokens: 3000, output_tokens: 150, price: *mid}
"""


def workload_of(text, *overrides):
    return profile_workload(read_profile(text, "p.yaml", overrides))


def plan_of(text, *overrides):
    loaded = read_profile(text, "p.yaml", overrides)
    return whole_plan(profile_workload(loaded), loaded.profile.costs)


def ledger_of(text, *overrides):
    return list(turn_ledger(workload_of(text, *overrides)))


def named(records):
    return {record.name: record for record in records}
