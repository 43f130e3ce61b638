# yaml-language-server: $schema=.tokenfloor/config.schema.json
# This file holds no secrets. Export the variable named below, or put it in a .env beside
# this file, and keep that out of version control.
keys:
  eval:
    provider: openai              # openai (or anything compatible), anthropic, azure, gemini or bedrock
    env: OPENAI_API_KEY
    # base_url: http://127.0.0.1:8080/v1
    # limits: {tokens_per_minute: 200000}       # left out, they are learned from the provider
models:
  mid:
    key: eval
    name: gpt-6-luna
    # price: {input: 0.1, output: 0.5}          # USD a million tokens; left out, it is looked up
