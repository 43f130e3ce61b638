"""Finds the JSON object with which a grading model answered, and reads the values in it.

Many servers ignore the response schema, so harmless slips of form are accepted. An object that may be a quotation or a
draft is not: asking again is cheap, and a wrong verdict is not.
"""

import json
import re
from collections.abc import Sequence
from html import unescape
from itertools import islice
from typing import Any

from tokenfloor.core.prompt import Reply
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Message
from tokenfloor.providers.formats import split_reasoning

SCORES = (1, 2, 3, 4, 5)

_YES_OR_NO = {"yes": True, "true": True, "no": False, "false": False}
_PASS_OR_FAIL = _YES_OR_NO | {"pass": True, "passed": True, "fail": False, "failed": False}
_WRAPPER_KEYS = ("answer", "result", "evaluation", "grade")

_MAX_CANDIDATES = 10

_OBJECT_START = re.compile(r"(?:(?P<fence>```(?i:json\w?)?)\s*|(?:^|(?<=:))[ \t]*)(?=(?:\[\s*|\")?\{)", re.MULTILINE)
_GRADE_KEY = re.compile(r"""(?i)["'](score|verdict)["']\s*:""")
_INTRODUCES_A_QUOTATION = re.compile(
    r"(?i)\b(wrote|writes|said|says|replied|printed|returned|sent|contain(s|ed)|quot\w+|draft|example|template|maybe"
    r"|perhaps)\b( \w+){0,3}[^\w.]*$"
)
_LOOSE_JSON = re.compile(
    r"""(?P<quote>["'])(?P<text>(?:\\.|(?!(?P=quote)).)*+)(?P<closed>(?P=quote))?|,(?=\s*[}\]])|\b(?:True|False)\b""",
    re.DOTALL,
)
_ESCAPE_OR_QUOTE = re.compile(r"""(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|\\'|[\\"]""")


def find_answer(reply: Reply, shown: Sequence[Message]) -> Json:
    """Return the answer with its keys in lower case, or {} if there is none. `shown` is what the model was sent.

    The answer is the whole reply, or an object that ends the reply: in a fence, on a new line or after a colon.
    """
    speech, _ = split_reasoning(reply.message.text)  # a reply that format 1 journalled still has it in its text
    text = speech.removeprefix("\ufeff").strip()
    if reply.finish == "refusal":
        return {}
    for start in islice(_OBJECT_START.finditer(text), _MAX_CANDIDATES):
        preamble, written = text[: start.start()].strip(), text[start.end() :].removesuffix("```")
        if answer := _unwrap(_parse_loosely(written)):
            doubtful = preamble and (
                reply.finish == "length"
                or _has_another_answer(preamble, fenced=bool(start["fence"]))
                or _is_quotation(preamble, written, shown)
            )
            return {} if doubtful else answer
    return {}


def as_score(value: object) -> int | None:
    """Read a whole number from 1 to 5, such as 5, 5.0 or "5"."""
    if isinstance(value, str) and re.fullmatch(r"\s*\d(\.0+)?\s*", value):
        value = float(value)
    return int(value) if isinstance(value, int | float) and not isinstance(value, bool) and value in SCORES else None


def as_yes_or_no(value: object) -> bool | None:
    return _YES_OR_NO.get(_one_word(value))


def as_pass_or_fail(value: object) -> bool | None:
    return _PASS_OR_FAIL.get(_one_word(value))


def as_reason(value: object) -> str:
    """Read text, without any half of a surrogate pair, which could not be stored."""
    return re.sub("[\ud800-\udfff]", "\ufffd", value) if isinstance(value, str) else ""


def _one_word(value: object) -> str:
    return str(value).strip(" \t\r\n.!*").lower() if isinstance(value, str | bool) else ""


def _has_another_answer(preamble: str, fenced: bool) -> bool:
    """A fence sets the answer apart from an object that a sentence only mentions."""
    if preamble.count("{") > preamble.count("}"):
        return True
    return bool(_GRADE_KEY.search(preamble) and (not fenced or _OBJECT_START.search(preamble)))


def _is_quotation(preamble: str, written: str, shown: Sequence[Message]) -> bool:
    if _INTRODUCES_A_QUOTATION.search(preamble[-200:]):
        return True
    letters = _letters(written)
    return any(letters in _letters(unescape(message.text)) for message in shown)


def _letters(text: str) -> str:
    return re.sub(r"\\[nrt]|\W", "", text.casefold())


def _unwrap(value: Any) -> Json:
    """Take the object out of a list of one, or from under a lone key such as "result"."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, dict) and len(value) == 1:
        value = next((value[key] for key in _WRAPPER_KEYS if key in value), value)
    return value if isinstance(value, dict) else {}


def _parse_loosely(text: str) -> Any:
    """Parse JSON that may have raw line breaks, stray backslashes, trailing commas, or Python's quotes and booleans."""
    try:
        value = json.loads(_LOOSE_JSON.sub(_as_strict_json, text), strict=False, object_pairs_hook=_unambiguous_object)
    except (ValueError, RecursionError):
        return None
    return _parse_loosely(value) if isinstance(value, str) else value  # an object that was encoded twice


def _as_strict_json(found: re.Match[str]) -> str:
    if not found["quote"]:
        return found[0].lower().removeprefix(",")
    text = _ESCAPE_OR_QUOTE.sub(lambda each: each[1] or ("'" if each[0] == "\\'" else f"\\{each[0]}"), found["text"])
    return f'"{text}"' if found["closed"] else found[0]


def _unambiguous_object(pairs: list[tuple[str, Any]]) -> Json:
    fields: Json = {}
    for key, value in pairs:
        if fields.setdefault(key.strip().lower(), value) != value:
            raise ValueError(f"{key} has two values")
    return fields
