# yaml-language-server: $schema=../schemas/config.schema.json
keys:
  openai:
    provider: openai
    env: OPENAI_API_KEY
    hold_to: {tokens_per_minute: 300000}      # production uses this organisation too
  anthropic:
    provider: anthropic
    env: ANTHROPIC_API_KEY
    limits: {input_tokens_per_minute: 450000, output_tokens_per_minute: 90000, requests_per_minute: 1000}
  azure:
    provider: azure
    base_url: https://example.openai.azure.com/openai/v1
    token_command: [az, account, get-access-token, --resource, "https://cognitiveservices.azure.com",
                    --query, accessToken, --output, tsv]
  gemini:
    provider: gemini
    env: GEMINI_API_KEY
  bedrock:
    provider: bedrock
    region: us-east-1                         # with no `env`, your AWS credentials sign each call
  laptop:
    provider: openai
    base_url: http://127.0.0.1:8080/v1
    limits: {max_in_flight: 4}
models:
  mid:
    key: anthropic
    name: claude-sonnet-5-6
    price: {input: 2, output: 10, cache_read: 0.1, cache_write: 2.5}
  small: {key: [openai, azure], name: gpt-6-luna}
  grader: {key: openai, name: gpt-6.1-terra}
  flash: {key: gemini, name: gemini-3.5-flash, limits: {input_tokens_per_minute: 1000000}}
  sonnet: {key: bedrock, name: us.anthropic.claude-sonnet-4-6, limits: {tokens_per_minute: 2000000}}
  local: {key: laptop, name: local, price: {input: 0, output: 0}}
