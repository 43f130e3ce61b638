"""Checks written as short sentences, which fit in a spreadsheet's cell."""

import re

from tokenfloor.core.record import Json
from tokenfloor.spec.values import Unquoted

MAX_SENTENCE_LENGTH = 2_000

_QUOTED = re.compile(r'["“„]([^"“”„]*)["”“]')  # spreadsheets curl quotes as they are typed
_TURNS = re.compile(
    r" (?:in turn (?P<only>\d+)|from turn (?P<start>\d+)(?: to (?:turn )?(?P<end>\d+))?|(?:up to|by) turn (?P<by>\d+)"
    r"|in turns (?P<first>\d+) ?(?:to|-|\u2013) ?(?P<last>\d+))$",
    re.IGNORECASE,
)
_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        r"contains:? (?P<contains>.+)",
        r"lacks:? (?P<lacks>.+)",
        r"matches:? (?P<matches>.+)",
        r"(?:calls|called):? (?P<called>\S+)",
        r"never[ _](?:calls|called):? (?P<never_called>\S+)",
        r"(?P<tool>\S+) before (?P<before>\S+)",
        r"(?P<tool>\S+) (?P<argument>\S+) (?:is )?at[ _]most (?P<at_most>.+)",
        r"(?P<tool>\S+) (?P<argument>\S+) (?:is )?at[ _]least (?P<at_least>.+)",
        r"(?P<tool>\S+) (?P<argument>\S+) equals (?P<equals>.+)",
        r"(?P<tool>\S+) (?P<argument>\S+) (?:is )?one[ _]of (?P<one_of>.+)",
    )
]
_SECOND_CHECK = re.compile(r"(?:[;,]| and) ?(?:contains|lacks|matches|calls|never calls):? ", re.IGNORECASE)


def check_fields(sentence: str) -> Json:
    if len(sentence) > MAX_SENTENCE_LENGTH:
        raise ValueError(f"is longer than {MAX_SENTENCE_LENGTH:,} characters")
    words = sentence.replace("\xa0", " ").strip()
    if _SECOND_CHECK.search(_QUOTED.sub("", words)):
        raise ValueError(f"{sentence!r} looks like two checks; give each its own line, or put the text in quotes")
    fields: Json = {}
    if turns := _TURNS.search(words):
        words = words[: turns.start()].rstrip()
        fields["from_turn"] = turns["only"] or turns["start"] or turns["first"] or 1
        fields["to_turn"] = turns["only"] or turns["end"] or turns["last"] or turns["by"]
    for form in _FORMS:
        if found := form.fullmatch(words):
            return fields | {
                name: _values(t) if name == "one_of" else _value(t) for name, t in found.groupdict().items()
            }
    raise ValueError(
        f"{sentence!r} is not a check; write, for example, 'contains TEXT', 'lacks TEXT', 'calls TOOL', "
        "'never calls TOOL', 'TOOL before TOOL' or 'TOOL ARGUMENT at most 600 from turn 2'"
    )


def _value(text: str) -> str:
    quoted = _QUOTED.fullmatch(text.strip())
    return quoted[1] if quoted else Unquoted(text.strip())


def _values(text: str) -> list[str]:
    return [_value(found[0]) for found in re.finditer(rf"{_QUOTED.pattern}|[^,\s][^,]*", text)]
