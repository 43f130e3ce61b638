"""The tools of the agent under test: canned, live, or played back from a cassette.

A conversation has one `Toolbox(conversation)`, as `conversation.toolbox`, which reads its `host` and its `id`. Every
agent's turn is played inside `async with conversation.toolbox.turn(number)`, before that turn's checkpoint: leaving
the block saves what was recorded, and raises CallFailed after a miss, whatever the agent made of it.

The built-in agent asks `toolbox.result_of(call)`. An own agent reaches the same toolbox through the gateway, where
`serve_cassette(toolbox, request)` answers at `tokenfloor.cassettes.ROUTE`. When the suite has cassettes, users' code
is given that route's address in the variable `tokenfloor.cassettes.ROUTE_VARIABLE`.
"""

from tokenfloor_workers.tools.route import serve_cassette
from tokenfloor_workers.tools.toolbox import Toolbox

__all__ = ["Toolbox", "serve_cassette"]
