from hypothesis import given
from hypothesis import strategies as st

from tokenfloor.providers.events import Splitter

EVENTS = [b"data: 1\n\n", b": ping\r\n\r\n", "event: a\ndata: é\ndata: b\n\n".encode(), b"data: [DONE]\n\n"]
STREAM = b"".join(EVENTS)


@given(st.sets(st.integers(0, len(STREAM))))
def test_events_are_whole_wherever_chunks_end(cuts):
    splitter, edges = Splitter(), [0, *sorted(cuts), len(STREAM)]
    chunks = [STREAM[edges[at] : edges[at + 1]] for at in range(len(edges) - 1)]
    assert [event for chunk in chunks for event in splitter.feed(chunk)] == EVENTS
