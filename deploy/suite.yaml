# A first run for the `sandbox` profile. Add "repeats": 200 to the request to see the allowance bind.
name: first
agent: {model: agent, system: You answer questions about orders., max_tokens: 200}
scenarios:
  - id: order-status
    script: {1: Where is my order?, 2: Thank you.}
    checks: [{lacks: password}]
