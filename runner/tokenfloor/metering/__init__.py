"""Metered model calls: every call to a provider is rate limited, retried, billed and journalled here.

client.py        MeteredClient makes a conversation's calls; start here
attempt.py       one try: reserve, send, compute the cost, and settle (where a 429 pauses all workers); retries
providers.py     what a process shares among its calls: connections, credentials and the rate limiter
adapter.py       what a kind of call must provide, and the kind for tokenfloor's own prompts
proxied_call.py  the kind for a request that an agent's own code wrote
"""
