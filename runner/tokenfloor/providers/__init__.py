"""How to talk to a model provider: requests, replies, errors, rate limit headers and prices.

    wire.py      builds a request and its URL, and reads the reply
    formats/     one module for each API; its __init__.py says how to add a wire format
    errors.py    decides whether an error is a rate limit (429), worth a retry, or final
    headers.py   reads the rate limit headers
    prices.py    finds a model's price, and computes the cost of a call

To add a provider that speaks one of these APIs, add a vendor to tokenfloor/vendors.py.
"""
