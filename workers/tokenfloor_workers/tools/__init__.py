"""The tools of the agent under test: canned, live, or played back from a cassette.

A conversation has one `Toolbox`. The built-in agent asks it for results directly. An own agent runs its tools itself,
and reaches the toolbox's cassette through the gateway, where `serve_cassette` answers.
"""

from tokenfloor_workers.tools.route import serve_cassette
from tokenfloor_workers.tools.toolbox import Toolbox

__all__ = ["Toolbox", "serve_cassette"]
