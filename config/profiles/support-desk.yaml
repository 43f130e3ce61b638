# yaml-language-server: $schema=../../schemas/profile.schema.json
# A suite by its means. Tokens are for one call, and prices are USD for a million.
name: support-desk
scenarios: 60
turns: 9
measured_at_turns: 9   # so that changing `turns` changes the means too
limits: {tokens_per_minute: 450000}
conversation_seconds: 70
roles:
  agent:
    calls_per_turn: 2
    input_tokens: 5000
    instruction_tokens: 1200
    tool_tokens: 800
    output_tokens: 250
    price: {input: 2, output: 8, cache_read: 0.5}
  user:
    input_tokens: 1200
    output_tokens: 50
    price: {input: 0.4, output: 1.6}
  judge:
    input_tokens: 2500
    output_tokens: 120
    price: {input: 2, output: 8}
costs:
  max_minutes: 20
  cadence:
    pull request: {runs_per_month: 80, scenarios: 10, max_minutes: 5}
    nightly: {runs_per_month: 30}
    weekly: {runs_per_month: 4, repeats: 3}
    release: {runs_per_month: 1, repeats: 10}
  maintenance:
    day_rate: 700
    chores:
      repairing scripts: {hours_per_quarter: 6, grows_with_scenarios: true}
      checking the judge: {hours_per_quarter: 10}
  not_covered:
    - A customer who changes language midway
    - Two open tickets about one order
