"""The mock provider that tests run against: the sandbox, with a log of every call and faults on request."""

from tests.support.mock_provider.faults import Cut, Hang
from tests.support.mock_provider.request import read_request
from tests.support.mock_provider.server import MockProvider, Settings, serve_in_thread
from tokenfloor.sandbox.wire import Answer, RawResponse

__all__ = ["Answer", "Cut", "Hang", "MockProvider", "RawResponse", "Settings", "read_request", "serve_in_thread"]
