# yaml-language-server: $schema=.tokenfloor/config.schema.json
# Do not put secrets in this file. Export the variable named below, or put it in a .env beside
# this file, and keep that out of version control.
keys:
  eval:
    provider: openai              # openai (or anything compatible), anthropic, azure, gemini or bedrock
    env: OPENAI_API_KEY
    # base_url: http://127.0.0.1:8080/v1
    # limits: {tokens_per_minute: 200000}       # by default, learned from the provider
models:
  mid:
    key: eval
    name: gpt-6-luna
    # price: {input: 0.1, output: 0.5}          # USD per million tokens; looked up by default
