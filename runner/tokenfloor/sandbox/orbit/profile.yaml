# The demo's suite by its means. A first plan would take the stand-ins for real models, which say far more.
name: orbit
scenarios: 14
turns: 7
limits: {tokens_per_minute: 800000, burst_seconds: 2}
conversation_seconds: 3
roles:
  agent:
    calls_per_turn: 1.2
    input_tokens: 1100
    cached_tokens: 700
    output_tokens: 25
    price: {input: 3, output: 15, cache_read: 0.3}
  user: {input_tokens: 400, output_tokens: 15, price: {input: 0.25, output: 1.25}}
  judge: {input_tokens: 850, output_tokens: 35, price: {input: 1, output: 5}}
