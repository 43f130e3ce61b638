"""The tools of the agent under test: canned, live, or played back from a cassette.

A conversation has one `Toolbox(conversation)`, as `conversation.toolbox`. Every agent's turn, built in or not, is
played inside `async with conversation.toolbox.turn(number)`, before that turn's checkpoint: leaving the block saves
what was recorded, and raises CallFailed after a miss, whatever the agent made of it.

The built-in agent asks `toolbox.result_of(call)`. An own agent reaches the same toolbox through the gateway, where
`cassette_route` serves `ROUTE`; `tokenfloor.cassettes` finds it by the current turn's `base_url` and `api_key`.
"""
