"""The rate limiter: token buckets in Redis, which every worker shares and which mirror each provider's rate limits.

    limiter.py       reserve before a call, and settle after it; start here
    wait_queue.py    a worker's calls that are waiting for their turn
    scripts.py       one typed function for each Lua command
    lua/             acquire.lua admits calls, and settle.lua ends them
    lua/lib/         meter.lua is the token bucket, headers.lua follows the rate limit headers,
                     refusal.lua works out which limit a 429 came from, and circuit_breaker.lua pauses all workers

An *allowance* is a rate limit as users see it, and a *meter* is our copy of one.
"""
