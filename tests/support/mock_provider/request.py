"""Parses a request of any API that the mock provider serves."""

from tokenfloor.core.record import Json
from tokenfloor.sandbox import request


def read_request(body: Json) -> request.Request:
    return request.read_request(request.as_chat(body))
