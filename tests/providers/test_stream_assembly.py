import pytest

from tests.providers.builders import assembled
from tokenfloor.providers.formats import format_of
from tokenfloor.providers.wire import read_output

PRICE = '{"price": 480}'
BOOK, SEARCH = ("book", {"price": 480}), ("search", {})


def piece(arguments, name=None, call_id=None, index=0):
    return {"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}


def read(api, events):
    return read_output(format_of(api), assembled(api, events).document)


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


SHAPES = {
    "id in every chunk": ([piece('{"pri', "book", "a"), piece('ce": 480}', call_id="a")], [BOOK]),
    "name in every chunk": ([piece("", "book", "a"), piece('{"pri', "book"), piece('ce": 480}', "book")], [BOOK]),
    "new id in every chunk": ([piece('{"pri', "book", "a"), piece('ce": 480}', "book", "b")], [BOOK]),
    "name in two parts": ([piece("", "bo", "a"), piece("", "ok"), piece(PRICE)], [BOOK]),
    "name last": ([piece(PRICE, call_id="a"), piece("", "book")], [BOOK]),
    "one index, new id": ([piece("{}", "search", "a"), piece(PRICE, "book", "b")], [SEARCH, BOOK]),
    "one index, no id": ([piece("", "search"), piece(PRICE, "book")], [SEARCH, BOOK]),
    "one tool twice, no id": ([piece(PRICE, "book"), piece(PRICE, "book")], [BOOK, BOOK]),
    "one tool twice, first bare": (
        [piece("", "book", "a"), piece("", "book", "b"), piece(PRICE)],
        [("book", {}), BOOK],
    ),
    "one id, two indexes": ([piece("{}", "search", "a"), piece(PRICE, "book", "a", 1)], [SEARCH, BOOK]),
    "index counts chunks": ([piece('{"pri', "book", "a"), piece('ce": 480}', index=1)], [BOOK]),
    "interleaved by index": (
        [piece("{", "search", "a"), piece('{"pri', "book", "b", 1), piece("}"), piece('ce": 480}', index=1)],
        [SEARCH, BOOK],
    ),
    "interleaved by id": (
        [piece("{", "search", "a"), piece(PRICE, "book", "b"), piece("}", call_id="a")],
        [SEARCH, BOOK],
    ),
    "arguments as an object": ([piece({"price": 480}, "book", "a")], [BOOK]),
    "placeholder first": ([piece("{}", "book", "a"), piece('{"pri'), piece('ce": 480}')], [BOOK]),
    "arguments so far": ([piece('{"pri', "book", "a"), piece(PRICE, "book", "a")], [BOOK]),
    "whole again at the end": ([piece('{"pri', "book", "a"), piece('ce": 480}'), piece(PRICE, "book", "a")], [BOOK]),
    "nested object": (
        [piece('{"a":', "book"), piece('{"a": 1}', "book"), piece("}", "book")],
        [("book", {"a": {"a": 1}})],
    ),
}


@pytest.mark.parametrize(("pieces", "calls"), SHAPES.values(), ids=SHAPES)
def test_streamed_tool_calls(pieces, calls):
    (message,) = read("chat", [*(chunk(tool_calls=[each]) for each in pieces), chunk("tool_calls")]).messages
    assert [(call.name, call.arguments) for call in message.tool_calls] == calls


def test_a_tag_across_chunks_and_a_chunk_after_the_finish():
    events = [chunk(content="<thi"), chunk(content="nk>Hm.</th"), chunk("length", content="ink>Hi"), chunk()]
    (message,) = read("chat", events).messages
    assert (message.text, message.reasoning, message.finish) == ("Hi", "Hm.", "length")
    assert assembled("chat", events).model_finished


def test_a_response_whose_closing_event_repeats_no_output():
    call = {"type": "function_call", "call_id": "c", "name": "book", "arguments": PRICE}
    events = [
        {"type": "response.output_text.delta", "output_index": 0, "delta": "Booking."},
        {"type": "response.output_item.done", "output_index": 1, "item": call},
        {"type": "response.incomplete", "response": {"output": []}},
    ]
    reading = read("responses", events)
    assert [call.name for message in reading.messages for call in message.tool_calls] == ["book"]
    assert ("".join(message.text for message in reading.messages), reading.finish) == ("Booking.", "length")
