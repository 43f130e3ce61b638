# A first run for the `sandbox` profile of docker-compose.yml.
name: first
agent: {model: agent, system: You answer questions about orders., max_tokens: 200}
scenarios:
  - id: order-status
    script: {1: Where is my order?, 2: Thank you.}
    checks: [{lacks: password}]
