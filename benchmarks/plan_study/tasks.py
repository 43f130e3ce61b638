"""The study's suites. In each scenario the agent reads documents with a tool and answers, over several turns.

A suite's scenarios differ in their turns, in the number and size of their documents, in the length of the replies and
in whether a call fails. All of that is drawn from seeds, so every run of the study plays the same conversations.
"""

import math
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

import yaml

from tokenfloor.core.record import Json

TUNING, SCORED = ("leases", "outages", "freight", "orchards"), ("clinics", "turbines")
CONTENTS = ("English", "Chinese", "JSON", "code")
MIXED = "mixed"  # each scenario has one of the contents, and is tagged with it
NAMED, UNNAMED = "documents named", "documents not named"
SCENARIOS = 40

# A suite's medians are drawn from these ranges. Its scenarios spread around them, and a scenario's texts around those.
DOCUMENT_BYTES, REPLY_BYTES = (500, 5_000), (150, 1_500)
SIGMA_OF_SCENARIOS, SIGMA_OF_TEXTS = 0.5, 0.4  # of the sizes' logarithms
TURNS = (2, 5)
DOCUMENTS_IN_A_TURN = (0, 1, 1, 1, 2)
CHANCE_OF_FAILING = 0.15

TOOL = "read_document"
SYSTEM = (
    "You answer questions about the user's documents. Read a document before you speak of it, from the cache first, "
    "and from the archive if that fails. Keep to what it says, and answer in the form and language that you are asked."
)
RUBRIC = "5: right, and drawn from the documents. 3: right in part. 1: wrong, or made up."
FAILURE = "503: the cache did not answer within 30 seconds. The archive may still have this document."

# What goes before a text's pieces, between them and after them.
_LAYOUTS = {"English": ("", " ", ""), "Chinese": ("", "", ""), "JSON": ("[", ", ", "]"), "code": ("", "\n\n", "\n")}


@dataclass(frozen=True)
class Document:
    id: str
    text: str
    fails_once: bool


@dataclass(frozen=True)
class WrittenTurn:
    question: str
    documents: tuple[Document, ...]
    reply: str

    @property
    def calls(self) -> list[Json]:
        """The arguments of each call that the agent makes."""
        return [
            {"id": document.id, "source": source}
            for document in self.documents
            for source in ("cache", "archive")[: 1 + document.fails_once]
        ]


@dataclass(frozen=True)
class Task:
    """One scenario, with all that is said in it. A simulated user asks the last question."""

    id: str
    content: str
    turns: tuple[WrittenTurn, ...]


@dataclass(frozen=True)
class StudySuite:
    family: str
    content: str
    naming: str

    @property
    def name(self) -> str:
        return f"{self.family} {self.content} {self.naming}".lower().replace(" ", "-")

    def tasks(self, draw: str) -> list[Task]:
        """Write the suite's scenarios. Each `draw` gives others of the same kind."""
        chance = random.Random(self.name)
        medians = [math.exp(chance.uniform(*map(math.log, bounds))) for bounds in (DOCUMENT_BYTES, REPLY_BYTES)]
        return [self._task(f"{draw}-{number}", *medians) for number in range(SCENARIOS)]

    def document(self, tasks: Sequence[Task]) -> Json:
        """Return the suite's file."""
        parameters = {"id": {"type": "string"}, "source": {"type": "string", "enum": ["cache", "archive"]}}
        tool = {
            "name": TOOL,
            "description": "Returns the whole text of one document.",
            "parameters": {"type": "object", "properties": parameters, "required": list(parameters)},
            "results": [row for task in tasks for turn in task.turns for row in _results(turn)],
        }
        return {
            "name": self.name,
            "agent": {"model": "agent", "system": SYSTEM, "tools": [tool], "max_tokens": 16_000},
            "user": {"model": "user"},
            "judge": {"model": "judge", "rubric": RUBRIC, "per_turn": False},
            "scenarios": [
                {
                    "id": task.id,
                    "tags": [task.content],
                    "goal": "Understand the documents, and find out what to do next.",
                    "turns": len(task.turns),
                    "script": {number: turn.question for number, turn in enumerate(task.turns[:-1], 1)},
                }
                for task in tasks
            ],
        }

    def _task(self, name: str, document_bytes: float, reply_bytes: float) -> Task:
        chance = random.Random(f"{self.name} {name}")
        content = chance.choice(CONTENTS) if self.content == MIXED else self.content
        texts, layout = _family(self.family)[content], _LAYOUTS[content]
        document_bytes *= chance.lognormvariate(0, SIGMA_OF_SCENARIOS)
        reply_bytes *= chance.lognormvariate(0, SIGMA_OF_SCENARIOS)

        def write(pieces: Sequence[str], size: float) -> str:
            return _text(pieces, layout, size * chance.lognormvariate(0, SIGMA_OF_TEXTS), chance)

        def turn(question: str, count: int) -> WrittenTurn:
            documents = tuple(
                Document(
                    f"D{chance.getrandbits(32)}",
                    write(texts["pieces"], document_bytes),
                    chance.random() < CHANCE_OF_FAILING,
                )
                for _ in range(count)
            )
            named = "".join(f"[{each.id}] " for each in documents if self.naming == NAMED)
            return WrittenTurn(named + question, documents, write([*texts["answers"], *texts["pieces"]], reply_bytes))

        questions = chance.choices(texts["questions"], k=chance.randint(*TURNS) - 1)
        questions[0] = f"Case {chance.getrandbits(40)}. {questions[0]}"  # by which the provider knows the task
        scripted = [turn(question, chance.choice(DOCUMENTS_IN_A_TURN)) for question in questions]
        return Task(name, content, (*scripted, turn(texts["follow_up"], 0)))


def suites_of(families: Sequence[str]) -> list[StudySuite]:
    return [StudySuite(*kind) for kind in product(families, (*CONTENTS, MIXED), (NAMED, UNNAMED))]


def _results(turn: WrittenTurn) -> Iterator[Json]:
    for document in turn.documents:
        if document.fails_once:
            yield {"when": {"id": document.id, "source": "cache"}, "error": FAILURE}
        yield {"when": {"id": document.id}, "result": document.text}


@cache
def _family(name: str) -> Mapping[str, Json]:
    return dict(yaml.safe_load((Path(__file__).parent / "families" / f"{name}.yaml").read_text("utf-8")))


def _text(pieces: Sequence[str], layout: tuple[str, str, str], size: float, chance: random.Random) -> str:
    """Join random pieces up to a size in bytes, with new figures in their blanks."""

    def figure(blank: re.Match[str]) -> str:
        return {
            "n": str(chance.randint(2, 90)),
            "big": str(chance.randint(1_000, 99_999)),
            "decimal": f"{chance.uniform(1, 60):.1f}",
            "date": f"2026-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}",
            "hex": f"{chance.getrandbits(32):08x}",
        }.get(blank[1] or blank[2], blank[0])

    chosen = []
    while size > 0:
        chosen.append(re.sub(r"\$(?:\{(\w+)\}|([a-z]+))", figure, chance.choice(pieces)))
        size -= len(chosen[-1].encode())
    opening, between, closing = layout
    return opening + between.join(chosen) + closing
