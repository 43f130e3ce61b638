"""Inspect's evaluation logs, in their JSON form."""

from collections.abc import Iterator
from functools import partial
from itertools import takewhile

from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Ending
from tokenfloor.core.usage import Usage
from tokenfloor.importing.exports.export import Export, total_usage, usage_of
from tokenfloor.importing.files import SpooledList
from tokenfloor.providers.formats.content import UnknownPart, attachment_part, kind_of, parts_of
from tokenfloor.providers.frameworks import items
from tokenfloor.providers.parsing import as_object, as_objects, as_text, parse

# Correct, partial, incorrect and no answer, and the words that Inspect's own metrics accept.
_SCORE_WORDS = {"c": 1.0, "p": 0.5, "i": 0.0, "n": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_MEDIA = ("image", "audio", "video", "document")


def read_log(log: Json, samples: SpooledList) -> Iterator[Export]:
    model = as_text(as_object(log.get("eval")).get("model"))
    # A scorer's scale shows only across the samples: a 1 among 3s and 5s is not full marks.
    off_scale = {
        name
        for _, sample in samples
        for name, value in _scores(as_object(sample)).items()
        if value is not None and _as_reward(value) is None
    }
    notices = [f"Inspect's score {name!r} is not from 0 to 1, so it is not a grade." for name in sorted(off_scale)]
    if log.get("status", "success") != "success":
        notices.append(f"An Inspect log has the status {str(log['status'])[:40]!r}, so samples may be missing.")
    for place, written in samples:
        sample = as_object(written)
        calls = _model_calls(sample)
        fields = {
            "id": sample.get("id"),
            "repeat": sample.get("epoch"),
            "messages": sample.get("messages"),
            "reward": _reward([value for name, value in _scores(sample).items() if name not in off_scale]),
            "model": model,
        }
        translate = partial(_translate, attachments=_attachments(sample), stop_reasons=_stop_reasons(sample, calls))
        ending = _ending(sample, graded=fields["reward"] is not None)
        yield Export(place, fields, translate, ending, _usage(sample, calls, model), tuple(notices))


def _scores(sample: Json) -> Json:
    """Each scorer's value, by name. A scorer may give several, under names of their own."""
    found: Json = {}
    for scorer, score in as_object(sample.get("scores")).items():
        value = as_object(score).get("value")
        found |= {f"{scorer}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {scorer: value}
    return found


def _as_reward(value: object) -> float | None:
    if isinstance(value, str):
        value = _SCORE_WORDS.get(value.lower(), parse(value))
    return float(value) if isinstance(value, int | float) and 0 <= value <= 1 else None


def _reward(values: list[object]) -> float | None:
    """The lowest score. A sample that one scorer left unscored can fail by the others, but cannot pass."""
    rewards = [_as_reward(value) for value in values]
    lowest = min((reward for reward in rewards if reward is not None), default=None)
    return None if lowest == 1 and None in rewards else lowest


def _ending(sample: Json, graded: bool) -> Ending | None:
    if error := sample.get("error"):
        return Ending(by="error", reason=f"it errored in Inspect: {as_object(error).get('message', error)}")
    if sample.get("invalidation"):
        return Ending(by="error", reason="it was invalidated in Inspect")
    if limit := as_object(sample.get("limit")):
        return Ending(by="recording" if graded else "error", reason=f"Inspect's {kind_of(limit)} limit stopped it")
    return None


def _model_calls(sample: Json) -> list[Json]:
    """The events of the model calls made before scoring began, since a grader's calls are not the agent's."""
    events = as_objects(sample.get("events") or as_object(sample.get("transcript")).get("events"))
    solving = takewhile(lambda event: event.get("type") not in ("scorer", "scorers"), events)
    return [event for event in solving if event.get("event") == "model" and not event.get("error")]


def _usage(sample: Json, calls: list[Json], model: str) -> Usage | None:
    counts = [as_object(call.get("output")).get("usage") for call in calls if call.get("model") == model]
    return total_usage([_counted(each) for each in counts or [as_object(sample.get("model_usage")).get(model)]])


def _counted(usage: object) -> Usage | None:
    """Inspect's input tokens leave out the cached ones, as those of the Messages API do."""
    counts = as_object(usage)
    cached = {
        "cache_read_input_tokens": counts.get("input_tokens_cache_read"),
        "cache_creation_input_tokens": counts.get("input_tokens_cache_write"),
    }
    return usage_of(counts | cached)


def _identity(message: Json) -> str:
    """Old logs give their messages no id."""
    return as_text(message.get("id")) or repr((message.get("content"), message.get("tool_calls")))


def _stop_reasons(sample: Json, calls: list[Json]) -> Json:
    outputs = (as_object(holder.get("output")) for holder in (*calls, sample))
    choices = (choice for output in outputs for choice in as_objects(output.get("choices")))
    return {_identity(as_object(choice.get("message"))): choice.get("stop_reason") for choice in choices}


def _attachments(sample: Json) -> Json:
    return as_object(sample.get("attachments") or as_object(sample.get("transcript")).get("content"))


def _resolved(value: object, attachments: Json) -> object:
    """Inspect stores long texts once, and refers to them by their hash."""
    if isinstance(value, dict):
        return {name: _resolved(item, attachments) for name, item in value.items()}
    if isinstance(value, list):
        return [_resolved(item, attachments) for item in value]
    scheme, _, key = as_text(value).partition("://")
    if scheme == "attachment" and key not in attachments:
        raise UnknownPart("a reference to an attachment that the sample lacks")
    return attachments.get(key, value) if scheme in ("attachment", "tc") else value


def _translate(written: Json, attachments: Json, stop_reasons: Json) -> list[Json]:
    content = [attachment_part(p["type"]) if kind_of(p) in _MEDIA else p for p in parts_of(written.get("content"))]
    message = as_object(_resolved(written | {"content": content}, attachments))
    parts, call_id = as_objects(message["content"]), message.get("tool_call_id")
    if message.get("role") == "tool":
        error = as_object(message.get("error"))
        return [items.tool_result(call_id, error.get("message") or parts or None, bool(error) or None)]
    if isinstance(call_id, list) and call_id:  # a tool's pictures, for a model that takes them only from the user
        return [items.tool_result(call_id[0], parts)]
    translated = items.ItemList(message.get("role"))
    for part in parts:
        if kind_of(part) == "tool_use":
            name = part.get("name") or part.get("tool_type")
            translated.add_part(items.tool_call(part.get("id"), name, part.get("arguments"), hosted=True))
            error_text = as_text(part.get("error"))
            translated.add_item(items.tool_result(part.get("id"), error_text or part.get("result"), bool(error_text)))
        elif kind_of(part) == "reasoning":
            translated.add_part(items.reasoning(part.get("summary" if part.get("redacted") else "reasoning")))
        else:
            translated.add_part(part)
    for call in as_objects(message.get("tool_calls")):
        translated.add_part(items.tool_call(call.get("id"), call.get("function"), call.get("arguments")))
    return translated.close(finish_reason=stop_reasons.get(_identity(written)))
