name: example
scenarios: 50
turns: 10
measured_at_turns: 10
limits: {tokens_per_minute: 500000}
roles:
  agent:
    calls_per_turn: 2
    input_tokens: 6000
    output_tokens: 300
    price: {input: 3, output: 15, cache_read: 0.3}
  user:
    input_tokens: 1500
    output_tokens: 50
    price: {input: 1, output: 5}
  judge:
    input_tokens: 2800
    output_tokens: 120
    price: {input: 3, output: 15}
costs:
  max_minutes: 20
  cadence:
    pull request: {runs_per_month: 40, scenarios: 8}
    nightly: {runs_per_month: 30}
