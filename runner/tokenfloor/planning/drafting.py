"""Drafts a profile from a sentence, by rule. Each quantity keeps the words that it came from."""

import re
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import yaml

from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json
from tokenfloor.spec.profile_file import profile_text, read_profile

MAX_TASK_CHARACTERS = 1_000
MAX_STEPS = 50
TOKENS_IN = {"token": Decimal(1), "word": Decimal(4) / 3, "page": Decimal(650)}

# For each tool: the verbs that call for it, and its usual result in tokens.
_TOOLS = {
    "read": ("read|review|summari[sz]e|analy[sz]e|compare|check|extract|translate|open|scan|audit", 3_000),
    "search": ("search|find|look up|research|query", 1_000),
    "fetch": ("fetch|browse|visit|download|crawl", 2_000),
    "classify": ("classify|triage|label|route|sort|categori[sz]e", 400),
    "run": ("run|execute|test|fix|debug", 600),
    "act": ("send|book|update|create|file|cancel|refund|schedule|post", 100),
}
_ANSWER = "write|prepare|draft|produce|compose|answer|reply|report|explain|recommend|give"
_VERB = re.compile(
    rf"\b(?:(?P<answer>{_ANSWER})|{'|'.join(f'(?P<{tool}>{verbs})' for tool, (verbs, _) in _TOOLS.items())})\b", re.I
)

_UNITS = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_SMALL = {word: n for n, word in enumerate(f"{_UNITS} seventeen eighteen nineteen".split(), 1)}
_TENS = dict(
    zip(("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"), range(20, 100, 10), strict=True)
)
_TIMES = {"dozen": 12, "hundred": 100, "thousand": 1_000, "million": 10**6}
_ONES, _TEN, _MANY = (rf"(?:{'|'.join(words)})\b" for words in (_SMALL, _TENS, _TIMES))
_BELOW_100 = rf"(?:{_TEN}(?:[ -]{_ONES}(?!-))?|{_ONES})"
_DIGITS = r"(?:[0-9]{1,3}(?:,[0-9]{3}){1,3}|[0-9]{1,12})(?:\.[0-9]{1,2})?k?\b(?![.,][0-9])"
_NUMBER = rf"(?:{_DIGITS}|{_BELOW_100}|a(?= {_MANY}))(?: {_MANY}(?: (?:and )?{_BELOW_100}(?!-))?){{0,3}}"
_QUANTITY = re.compile(
    rf"(?<![\w.,$€£#-])(?P<number>{_NUMBER})[ -]"
    r"(?:(?P<rate>tokens (?:a|per) minute)|(?P<whole>(?a:scenario|conversation|turn))s?\b"
    r"|(?P<size>token|word|page)s?\b"
    rf"|(?=(?:{_NUMBER}-\w+ ))|[^\W\d]+)",
    re.I,
)
_LEFT_OVER = re.compile(
    rf"\S*(?:[0-9]|\b(?:{_ONES}|{_TEN}|{_MANY}|twice\b|each of\b|for each\b))\S*(?: [^\W\d]+)?", re.I
)
_CLAUSES = re.compile(r"(?<!hundred)(?<!thousand) and |\bthen\b|[;,.](?= |$)", re.I)
_YEAR = re.compile(r"\b(the|in|from|since|of) (19|20)[0-9]{2}$", re.I)
_WHOLE = {"scenario": "scenarios", "conversation": "scenarios", "turn": "turns"}
_AGENT = "roles.agent"


@dataclass
class _Notes:
    found: dict[str, tuple[int, str]] = field(default_factory=dict)  # by name: the value and its phrase
    steps: list[tuple[str, str]] = field(default_factory=list)  # each one's tool, and the verb that asked for it
    unread: list[str] = field(default_factory=list)

    def take(self, name: str, value: Decimal, phrase: str) -> None:
        if name in self.found or round(value) < 1:
            self.unread.append(phrase)
        else:
            self.found[name] = round(value), phrase


def draft(task: str) -> str:
    """Returns the text of a profile for a task described in a sentence."""
    if len(task) > MAX_TASK_CHARACTERS:
        raise InputError(f"the task is longer than the limit of {MAX_TASK_CHARACTERS:,} characters")
    if not (task := " ".join("".join(c if c.isprintable() else " " for c in task).split())):
        raise InputError('the task is empty; describe it, such as "read ten contracts and prepare a report"')
    notes = _Notes()
    for clause in filter(None, map(str.strip, _CLAUSES.split(task))):
        _read_clause(clause, notes)
    if len(notes.steps) > MAX_STEPS:
        raise InputError(f"the task has more than the limit of {MAX_STEPS} steps")
    return profile_text(read_profile(yaml.safe_dump(_profile(task, notes), allow_unicode=True), "draft").profile)


def _read_clause(clause: str, notes: _Notes) -> None:
    quantities = list(_QUANTITY.finditer(clause))
    verb = _VERB.search(_QUANTITY.sub(" ", clause))
    tool, said = (verb.lastgroup, verb[0]) if verb else (None, "")
    own = [found for found in quantities if not (found["rate"] or found["whole"])]
    if not verb and notes.steps and own and own[0].start() == 0 and not own[0]["size"]:
        tool, said = notes.steps[-1]  # "read ten contracts and five invoices"
    if tool and tool != "answer":
        notes.steps.append((tool, said))
    step = f"{_AGENT}.steps.{len(notes.steps)}"
    if not tool and not quantities:
        notes.unread.append(clause)
        return
    for found in quantities:
        number, phrase = _number(found["number"]), found[0].strip()
        # In "fetch five pages", the pages are what is counted.
        is_size = found["size"] and not (tool == "fetch" and found is own[0])
        if _YEAR.search(clause[: found.end("number")]) and not (found["size"] or found["rate"]):
            notes.unread.append(phrase)
        elif found["rate"]:
            notes.take("limits.tokens_per_minute", number, phrase)
        elif found["whole"]:
            notes.take(_WHOLE[found["whole"].casefold()], number, phrase)
        elif is_size and (tool or notes.steps):
            name = f"{_AGENT}.output_tokens" if tool == "answer" else f"{step}.result_tokens"
            notes.take(name, number * TOKENS_IN[found["size"].casefold()], phrase)
        elif tool and tool != "answer":
            notes.take(f"{step}.repeat", number, phrase)
        else:
            notes.unread.append(phrase)
    notes.unread += _LEFT_OVER.findall(_QUANTITY.sub(" ", clause))


def _number(words: str) -> Decimal:
    total = part = Decimal(0)
    for word in re.split(r"[ -]", words.casefold()):
        if word in ("thousand", "million"):
            total, part = total + part * _TIMES[word], Decimal(0)
        elif word in _TIMES:
            part *= _TIMES[word]
        elif word[0].isdigit():
            part += Decimal(word.replace(",", "").removesuffix("k")) * (1_000 if word.endswith("k") else 1)
        else:
            part += (_SMALL | _TENS | {"a": 1}).get(word, 0)
    return total + part


def _profile(task: str, notes: _Notes) -> Json:
    quantities: Json = {}

    def value(name: str, usual: int | float) -> int | float:
        chosen, phrase = notes.found.get(name, (usual, None))
        quantities[name] = {"value": chosen} | ({"phrase": phrase[:200]} if phrase else {})
        return chosen

    def values(above: str, **usual: int | float) -> dict[str, Any]:
        return {name: value(f"{above}.{name}", number) for name, number in usual.items()}

    fields: Json = {"name": "draft", "scenarios": value("scenarios", 1), "turns": value("turns", 1)}
    if "limits.tokens_per_minute" in notes.found:
        fields["limits"] = values("limits", tokens_per_minute=0)
    agent = values(_AGENT, output_tokens=800) | {
        "price": values(f"{_AGENT}.price", input=3, output=15, cache_read=0.3),
        "tools": {tool: {} for tool, _ in notes.steps},
        "steps": [
            {"tool": tool} | values(f"{_AGENT}.steps.{number}", repeat=1, result_tokens=_TOOLS[tool][1])
            for number, (tool, _) in enumerate(notes.steps, 1)
        ],
    }
    for number, (tool, verb) in enumerate(notes.steps, 1):
        quantities[f"{_AGENT}.steps.{number}.tool"] = {"value": tool, "phrase": verb}
    unread = [words[:200] for words in dict.fromkeys(notes.unread)]
    record = {"task": task, "reviewed": False, "quantities": quantities} | ({"unread": unread} if unread else {})
    return fields | {"roles": {"agent": agent}, "draft": record}
