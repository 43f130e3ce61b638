# yaml-language-server: $schema=../../schemas/profile.schema.json
# An agent spelt out as steps: one search, six filings chosen and read, then a memo.
name: due-diligence
scenarios: 25
turns: 1
limits: {tokens_per_minute: 800000}
context: {window_tokens: 20000}
roles:
  agent:
    instruction_tokens: 1000
    query_tokens: 100
    output_tokens: 1500
    price: {input: 2, output: 8, cache_read: 0.5}
    cheaper_price: {input: 0.1, output: 0.4}
    tools:
      search: {result_tokens: 900, fee_usd: 0.01, seconds: 1}
      read: {result_tokens: 5000}
    steps:
      - {tool: search, fallback: true}
      - repeat: 6
        steps:
          - {output_tokens: 10, bounded_decision: true}
          - {tool: read}
