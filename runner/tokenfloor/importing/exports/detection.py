"""Tells the kinds of file apart by their fields, and passes each record to the module for its kind."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tokenfloor.core.errors import InputError
from tokenfloor.core.prompt import Api
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Ending
from tokenfloor.importing.exports import inspect_ai, sharegpt, tau_bench
from tokenfloor.importing.exports.export import Export
from tokenfloor.importing.exports.otel_conversations import Traces
from tokenfloor.importing.exports.otel_spans import spans_in
from tokenfloor.importing.files import SpooledList, is_message, records_in
from tokenfloor.providers.formats import format_of, gemini
from tokenfloor.providers.parsing import as_object, as_objects, as_text
from tokenfloor.spec.documents import Location, too_deep


def exports_in(files: Sequence[Path]) -> Iterator[Export]:
    """Yield the files' conversations. Those made of spans come last, since any file may add to them."""
    traces = Traces()
    for file in files:
        for place, value in records_in(file):
            try:
                yield from _read({"messages": value} if isinstance(value, list) else as_object(value), place, traces)
            except RecursionError:
                raise too_deep(place) from None
    yield from traces.conversations()


def _read(record: Json, place: Location, traces: Traces) -> Iterator[Export]:
    if isinstance(resources := record.get("resourceSpans"), SpooledList):
        for resource_place, resource in resources:
            for span in spans_in(resource, resource_place):
                traces.add(span)
    elif isinstance(simulations := record.get("simulations"), SpooledList):
        yield from tau_bench.read_results(record, simulations)
    elif "eval" in record and isinstance(samples := record.get("samples"), SpooledList):
        yield from inspect_ai.read_log(record, samples)
    elif "simulation_index" in record:
        raise InputError(f"{place}: only lists tau2-bench's simulations; import the `simulations` folder beside it")
    elif record.keys() >= {"termination_reason", "reward_info"}:
        yield tau_bench.read_simulation(record, place)
    elif "traj" in record:
        yield tau_bench.read_trajectory(record, place)
    elif sharegpt.recognises(record):
        yield sharegpt.read(record, place)
    elif is_message(record):
        raise InputError(f"{place}: is a single message; put each conversation's messages in a list")
    elif isinstance(contents := record.get("contents"), list) and "messages" not in record:
        yield _with_reply("gemini", {"system": gemini.system_of(record)} | record | {"messages": contents}, place)
    elif isinstance(record.get("messages"), list) and "message" in as_object(record.get("output")):
        yield _with_reply("converse", record, place)
    elif "contents" in (request := as_object(record.get("request"))) and "messages" not in record:  # Google's batches
        rest = {name: value for name, value in record.items() if name != "request"}
        yield from _read(rest | request | as_object(record.get("response")), place, traces)
    elif "messages" not in record and (items := _responses_items(record)):
        error = as_text(as_object(record.get("error")).get("message"))
        ending = Ending(by="error", reason=f"the response failed: {error}") if error else None
        yield Export(place, {"system": record.get("instructions")} | record | {"messages": items}, ending=ending)
    else:
        yield Export(place, record)


def _with_reply(api: Api, record: Json, place: Location) -> Export:
    """Read a request's fields, with those of its response beside them if it has one."""
    wire = format_of(api)
    if (output := wire.output(record)) is None:
        if record.get("candidates"):
            raise InputError(f"{place}: its `candidates` contain no reply")
        return Export(place, record)
    reply = [item | {"finish_reason": output.stopped} for item in output.items]
    ending = None
    if reason := output.unknown_ending or output.malformed:
        ending = Ending(by="error", reason=f"the model's reply ended with {reason}")
    return Export(place, record | {"messages": record["messages"] + reply}, ending=ending, usage=wire.usage(record))


def _responses_items(record: Json) -> object:
    """The Responses API keeps a conversation in `items`, or in a request's `input` and its response's `output`."""
    given, output = record.get("input"), record.get("output", [])
    if isinstance(given, str) and "output" in record:
        given = [{"role": "user", "content": given}]
    if not (isinstance(given, list) and isinstance(output, list)):
        return record.get("items")
    replies = [item for item in as_objects(output) if item.get("role") == "assistant"]
    if reason := as_object(record.get("incomplete_details")).get("reason"):
        if not replies:
            replies = [{"role": "assistant", "content": ""}]
            output = output + replies
        replies[-1]["finish_reason"] = reason
    return given + output
