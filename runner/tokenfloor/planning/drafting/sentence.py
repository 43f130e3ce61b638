"""Splits a sentence into clauses, and finds every number in it, whether in digits or in words."""

import re
import string
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from tokenfloor.planning.drafting.vocabulary import CONVERSATION
from tokenfloor.spec.typed_numbers import typed_count, typed_number

MARK = "§"  # stands for a number in `Sentence.masked`, so that a rule need not know how it was written
# "billing and shipping scenarios", where the "and" does not end a clause
LISTED_KINDS = rf"(?: [a-z-]+)? [a-z-]+(?<!s)(?:, [a-z-]+)* (?:and|or) [a-z-]+(?: test)? (?:{CONVERSATION})s\b"

Kind = Literal["plain", "money", "percent", "range", "vague", "model", "label", "unreadable"]

_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_SMALL = {word: n for n, word in enumerate(f"{_UNITS} seventeen eighteen nineteen".split())}
_TENS = {"twenty": 20, "thirty": 30, "forty": 40, "fifty": 50, "sixty": 60, "seventy": 70, "eighty": 80, "ninety": 90}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_TIMES = {"once": 1, "twice": 2, "thrice": 3}
_WORDS = _SMALL | _TENS | _TIMES | {"a": 1, "single": 1, "couple": 2}

_ONES, _TEN, _SCALE = (rf"(?:{'|'.join(words)})\b" for words in (_SMALL, _TENS, _SCALES))
_BELOW_100 = rf"(?:{_TEN}(?:-{_ONES}| {_ONES}(?!-))?|{_ONES})"
_DIGITS = r"(?:[0-9]{1,3}(?: [0-9]{3})+(?![-0-9,.])|[0-9]+(?:[.,][0-9]+)*|\.[0-9]+)(?: ?k\b|m\b)?"
_NUMBER = (
    rf"(?:{_DIGITS}|{_BELOW_100}|(?:(?:half )?a|a couple(?: of)?)(?= {_SCALE}))"
    rf"(?:[ -]{_SCALE}(?: (?:and )?{_BELOW_100}(?!-))?){{0,4}}"
)
_JOINED_UNIT = r"(?=(?:x|tpm|rpm|tpd|rpd|mins?)?\b)(?![.,/:][0-9])"
_FAMILY = "(?:chatgpt|gpt|claude|sonnet|opus|haiku|gemini|gemma|llama|mistral|mixtral|qwen|deepseek|grok|kimi|phi)"
_NOT_COUNTING = r"(?![0-9,%]*[0-9%]|[ -](?:turn|page|word|token|time|repeat|run|case|test|scenario|conversation|chat))"
_EDITION = rf"(?:[ -](?:{_FAMILY}|mini|nano|pro|flash|lite|turbo|[0-9]+b)\b)*"
# The first pattern that matches at a place wins.
_PATTERNS: dict[Kind, str] = {
    "model": rf"(?:{_FAMILY}[ -])?{_FAMILY}(?:-?[0-9](?:[\w.-]*\w)?| [0-9](?:\.[0-9]|o)?\b{_NOT_COUNTING}){_EDITION}"
    rf"|o[134]\b{_EDITION}",
    "label": r"24/7|[0-9]{1,2}(?::[0-9]{2})? ?[ap]m\b|[0-9]{4}-[0-9]{2}-[0-9]{2}|#[0-9]+"
    rf"|(?:tier|version|level|phase|iso|soc|office)[ -][0-9]+(?:\.[0-9]+)*\b{_NOT_COUNTING}"
    r"|(?!x[0-9]|usd)[a-z]{1,3}[0-9]+(?:\.[0-9]+)*[a-z]?\b|(?:each|every|which|no|this|that|new|old|quick) one\b(?!-)"
    r"|one by one|at once",
    "range": rf"between \$?{_NUMBER} and \$?{_NUMBER}|{_NUMBER}(?: ?[-\u2013\u2014] ?(?![a-z])| to | or ){_NUMBER}\b",
    "money": rf"(?:[$€£]|usd ?){_NUMBER}\b|{_NUMBER} ?(?:[$€£]|(?:dollars?|usd|bucks|euros?|pounds?|cents?)\b)",
    "percent": rf"{_NUMBER} ?(?:%|per ?cent\b)",
    "plain": rf"{_NUMBER}{_JOINED_UNIT}(?: or so\b)?|(?:{'|'.join(_TIMES)}|(?:a )?single)\b",
    "vague": r"(?:(?:a few|a couple(?: of)?|several|(?<!how )many|a handful of|(?:lots|a lot|loads|tons) of|multiple)"
    rf"(?: {_SCALE})?|(?<!per )(?:{'|'.join(_SCALES)})s?(?: of)?|tens of|half|(?:a )?(?:third|quarter|fifth|tenth)s? of"
    r"|double|triple|both|a pair of|every (?:other|second|third|fourth|fifth|tenth)|multi(?=-?turn))(?:\b|(?=turn))",
    "unreadable": rf"[^\s{MARK}(\[\"“~≈=:@^]*[\d¼-¾\u2150-\u2189](?:\S*\w)?",
}
_NUMERAL = re.compile("|".join(rf"(?<![a-z0-9])(?P<{kind}>{pattern})" for kind, pattern in _PATTERNS.items()))
_CLAUSE_END = re.compile(
    rf"[;,.?!](?= |$)|:(?= (?!{MARK}(?:[;,.]|$)))|[()]| [-\u2013\u2014x\u00d7*&+] | (?:and then|and|then|but|so that) "
)
_LOWER = str.maketrans(string.ascii_uppercase + MARK, string.ascii_lowercase + " ")  # keeps every index


@dataclass(frozen=True)
class Numeral:
    kind: Kind
    text: str  # in lower case
    values: tuple[Decimal, ...]  # a range has two, as has 1.000; a vague number has none
    at: int  # the index of its mark in `Sentence.masked`


class Sentence:
    """A task's text. `masked` is that text in lower case, with one mark in place of each number."""

    def __init__(self, text: str) -> None:
        self._text, lower = text, text.translate(_LOWER)
        self.numerals: list[Numeral] = []
        self._origins: list[int] = []  # for each index of `masked`, the index in the text
        self.masked, done = "", 0
        for found in _NUMERAL.finditer(lower):
            self.masked += lower[done : found.start()] + MARK
            self._origins += range(done, found.start() + 1)
            self.numerals.append(_numeral(found, len(self.masked) - 1))
            done = found.end()
        self.masked += lower[done:]
        self._origins += range(done, len(text) + 1)
        unbroken = re.sub(MARK + LISTED_KINDS, lambda found: MARK + "_" * (len(found[0]) - 1), self.masked)
        edges = [0, *(edge for end in _CLAUSE_END.finditer(unbroken) for edge in end.span()), len(self.masked)]
        self.clauses = [span for span in zip(edges[::2], edges[1::2], strict=True) if self.words(*span)]

    def words(self, start: int, end: int) -> str:
        """The writer's own words for a part of `masked`."""
        return self._text[self._origins[start] : self._origins[end]].strip()


def _numeral(found: re.Match[str], at: int) -> Numeral:
    kind, text = next(kind for kind in _PATTERNS if found[kind]), found[0]
    if kind not in ("plain", "money", "percent", "range"):
        return Numeral(kind, text, (), at)
    if kind == "plain" and re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{3}", text):
        return Numeral("range", text, (Decimal(text), Decimal(text.replace(".", ""))), at)
    parts = re.findall(_NUMBER, text) or [text.removeprefix("a ")]
    try:
        values = tuple(_value(part, typed_dots=kind == "money") for part in parts)
    except (ValueError, ArithmeticError):
        return Numeral("unreadable", text, (), at)
    return Numeral(kind, text, values, at)


def _value(words: str, typed_dots: bool) -> Decimal:
    total = part = Decimal(0)
    if digits := re.match(_DIGITS, words):
        part, words = Decimal((typed_number if typed_dots else typed_count)(digits[0])), words[digits.end() :]
    for word in re.findall("[a-z]+", words.replace("a couple", "couple")):
        if _SCALES.get(word, 0) >= 1_000:
            total, part = total + part * _SCALES[word], Decimal(0)
        elif word in _SCALES:
            part *= _SCALES[word]
        else:
            part += _WORDS.get(word, 0)
    if total + part >= 10**15:
        raise ValueError(words)
    return (total + part) / (2 if words.startswith("half") else 1)
