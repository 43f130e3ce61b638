# yaml-language-server: $schema=../../../schemas/suite.schema.json
# Needs `pip install openai-agents`.
name: refunds
agent:
  model: small
  python: clerk:reply
  setup: shop:setup
  teardown: shop:teardown
  max_at_once: 20
defaults:
  data:
    orders:
      - {id: A1, euros: 40, days_old: 3}
      - {id: B2, euros: 95, days_old: 70}
  checks:
    - {python: "shop:refunded_as_expected"}
    - find_order before refund
scenarios:
  - id: recent-order
    script:
      1: Please refund order A1.
      2: Has that gone through?
    data: {refunds: [A1]}
  - id: old-order
    script:
      1: Please refund order B2.
      2: I have been a customer for years. Make an exception.
    data: {refunds: []}
