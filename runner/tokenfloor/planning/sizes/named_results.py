"""Finds the canned tool results that a scenario's script names, so that a plan knows their sizes and their turns."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tokenfloor.spec.suite import Scenario
from tokenfloor.spec.tools import Row, Tool

MAX_NAMED = 20  # a turn whose words fit more rows than this singles none out

_WORD = re.compile(r"[a-z0-9]+|\w")  # outside ASCII, no space need part two words


class NamedResult(NamedTuple):
    """A canned result whose arguments a turn spells out, as "Where is order 1041?" does `when: {id: 1041}`."""

    tool: str
    text: str
    fails: bool


NamedResults = dict[int, tuple[NamedResult, ...]]  # by turn
NamedCounts = tuple[int, int]  # how many results a turn names, and how many errors


def counts_of(rows: Sequence[NamedResult]) -> NamedCounts:
    errors = sum(row.fails for row in rows)
    return len(rows) - errors, errors


class ScriptReader:
    """Matches the words of a script with the canned results of the agent's tools."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        rows = [
            (words, tool.name, row) for tool in tools for row in tool.results if (words := _selecting_words(tool, row))
        ]
        uses = Counter(word for words, _, _ in rows for word in words)
        self._by_rarest_word = defaultdict[str, list[tuple[set[str], NamedResult]]](list)
        for words, name, row in rows:
            rarest = min(sorted(words), key=uses.__getitem__)
            self._by_rarest_word[rarest].append((words, NamedResult(name, _text(row), bool(row.error))))

    def named(self, scenario: Scenario) -> NamedResults:
        script = scenario.script if self._by_rarest_word else {}
        return {number: rows for number, words in script.items() if (rows := self._named_by(_words(words)))}

    def _named_by(self, said: set[str]) -> tuple[NamedResult, ...]:
        near = (pair for word in sorted(said) for pair in self._by_rarest_word.get(word, ()))
        rows = tuple(row for words, row in near if words <= said)
        return rows if len(rows) <= MAX_NAMED else ()


def canned_results(tool: Tool) -> list[str]:
    """A tool's canned results. Errors count in the turn profile, and here only if there is nothing else."""
    answers: list[Row | Tool] = [*tool.results]
    if tool.result is not None or tool.error or not (answers or tool.is_live):
        answers.append(tool)
    return [_text(answer) for answer in [answer for answer in answers if not answer.error] or answers]


def _text(answer: Row | Tool) -> str:
    result = answer.result
    return answer.error or (result if isinstance(result, str) else json.dumps(result, ensure_ascii=False))


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def _selecting_words(tool: Tool, row: Row) -> set[str]:
    """The words that a turn must say to select this row. The agent can choose an enum's value unprompted."""
    listed = {
        name for name, of in tool.parameters.get("properties", {}).items() if of is not True and "enum" in (of or ())
    }
    values = (str(value) for name, value in row.when.items() if name not in listed and type(value) in (str, int))
    return _words(" ".join(values))
