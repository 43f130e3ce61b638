"""Cues: what a scenario's script tells of its turns before they are played, such as the tool results they ask for."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tokenfloor.planning.sizes.text import PIECE_CHARACTERS, Content, content_of_texts
from tokenfloor.spec.suite import Scenario
from tokenfloor.spec.tools import Row, Tool

MAX_NAMED = 20  # a turn whose words fit more rows than this singles none out

_WORD = re.compile(r"[a-z0-9]+|\w")  # outside ASCII, no space need part two words


class NamedResult(NamedTuple):
    """A canned result whose arguments a turn spells out, as "Where is order 1041?" does `when: {id: 1041}`."""

    tool: str
    text: str
    fails: bool


# Groups similar turns, widest part first: a turn's number, whether it names a result and an error, and its content.
TurnKey = tuple[int | tuple[bool, bool] | Content, ...]


@dataclass(frozen=True)
class Cues:
    content: Content
    named: dict[int, tuple[NamedResult, ...]]  # by turn

    @cached_property
    def tools(self) -> frozenset[str]:
        """The tools whose results any turn names."""
        return frozenset(row.tool for rows in self.named.values() for row in rows)

    def turn_key(self, number: int) -> TurnKey:
        fails = {row.fails for row in self.named.get(number, ())}
        return number, (False in fails, True in fails), self.content


class CueReader:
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

    def named(self, scenario: Scenario) -> dict[int, tuple[NamedResult, ...]]:
        script = scenario.script if self._by_rarest_word else {}
        return {number: rows for number, words in script.items() if (rows := self._named_by(_words(words)))}

    def cues(self, scenario: Scenario) -> Cues:
        named = self.named(scenario)
        texts = [*scenario.script.values(), *(row.text for rows in named.values() for row in rows if not row.fails)]
        return Cues(content_of_texts(text[:PIECE_CHARACTERS] for text in texts or [scenario.goal]), named)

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
