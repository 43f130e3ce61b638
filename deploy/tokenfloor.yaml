# The config of docker-compose.yml's `sandbox` profile. It uses the mock provider, with invented prices.
# For real providers, set TOKENFLOOR_CONFIG in .env to a config of your own.
keys:
  sandbox:
    provider: openai
    base_url: http://sandbox:8760/v1
    limits: {tokens_per_minute: 200000, requests_per_minute: 5000, burst_seconds: 10}
models:
  agent: {key: sandbox, name: stand-in-agent, price: {input: 3, output: 15, cache_read: 0.3}}
  traveller: {key: sandbox, name: stand-in-traveller, price: {input: 0.25, output: 1.25, cache_read: 0.025}}
  judge: {key: sandbox, name: stand-in-judge, price: {input: 1, output: 5, cache_read: 0.1}}
