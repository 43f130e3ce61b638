"""The study's tasks, and the suites that set them. In each, the agent reads two documents and answers three turns."""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import yaml

from tokenfloor.core.record import Json

CALIBRATING, SCORED = ("leases", "outages"), ("freight", "orchards")
CONTENTS = ("English", "Chinese", "JSON", "code")
DOCUMENT_BYTES = {"short": 800, "long": 16_000}
TOOLS = ("tool works", "tool fails")

TOOL = "read_document"
SYSTEM = (
    "You answer questions about the user's documents. Read a document before you speak of it, from the cache first, "
    "and from the archive if that fails. Keep to what it says, and answer in the form and language that you are asked."
)
RUBRIC = "5: right, and drawn from the documents. 3: right in part. 1: wrong, or made up."
FAILURE = "503: the cache did not answer within 30 seconds. The archive may still have this document."

# What goes between a document's pieces, and around them.
_LAYOUTS = {"English": ("", " ", ""), "Chinese": ("", "", ""), "JSON": ("[", ", ", "]"), "code": ("", "\n\n", "\n")}


@dataclass(frozen=True)
class Task:
    family: str
    content: str
    length: str
    tools: str
    document_ids: tuple[str, ...]
    documents: tuple[str, ...]
    questions: tuple[str, ...]
    follow_up: str
    answers: tuple[str, ...]

    @property
    def kind(self) -> tuple[str, str, str]:
        return self.content, self.length, self.tools

    @property
    def name(self) -> str:
        return "-".join((self.family, *self.kind)).lower().replace(" ", "-")

    @property
    def fails(self) -> bool:
        return self.tools == "tool fails"


def tasks_of(families: Sequence[str]) -> list[Task]:
    return [task for family in families for task in _family(family)]


def suite_of(tasks: Sequence[Task]) -> Json:
    """Every suite has one name, since a plan is calibrated by the last run of that name."""
    parameters = {"id": {"type": "string"}, "source": {"type": "string", "enum": ["cache", "archive"]}}
    tool = {
        "name": TOOL,
        "description": "Returns the whole text of one document.",
        "parameters": {"type": "object", "properties": parameters, "required": list(parameters)},
        "results": [row for task in tasks for row in _results(task)],
    }
    return {
        "name": "study",
        "agent": {"model": "agent", "system": SYSTEM, "tools": [tool]},
        "user": {"model": "user"},
        "judge": {"model": "judge", "rubric": RUBRIC, "per_turn": False},
        "scenarios": [
            {
                "id": task.name,
                "goal": "Understand both documents, and find out what to do next.",
                "turns": len(task.answers),
                "script": dict(enumerate(task.questions, 1)),
            }
            for task in tasks
        ],
    }


def _results(task: Task) -> Iterator[Json]:
    if task.fails:
        yield {"when": {"id": task.document_ids[0], "source": "cache"}, "error": FAILURE}
    for name, text in zip(task.document_ids, task.documents, strict=True):
        yield {"when": {"id": name}, "result": text}


def _family(family: str) -> Iterator[Task]:
    written = yaml.safe_load((Path(__file__).parent / "families" / f"{family}.yaml").read_text("utf-8"))
    for content, length, tools in product(CONTENTS, DOCUMENT_BYTES, TOOLS):
        texts, chance = written[content], random.Random(f"{family} {content} {length} {tools}")
        ids = tuple(f"D{chance.randrange(10**5, 10**6)}" for _ in texts["questions"])
        sizes = [DOCUMENT_BYTES[length] * chance.uniform(0.75, 1.25) for _ in ids]
        yield Task(
            family,
            content,
            length,
            tools,
            ids,
            tuple(_document(texts["pieces"], _LAYOUTS[content], size, chance) for size in sizes),
            tuple(f"[{name}] {question}" for name, question in zip(ids, texts["questions"], strict=True)),
            texts["follow_up"],
            tuple(texts["answers"]),
        )


def _document(pieces: Sequence[str], layout: tuple[str, str, str], size: float, chance: random.Random) -> str:
    def figure(blank: re.Match[str]) -> str:
        return {
            "n": str(chance.randint(2, 90)),
            "big": str(chance.randint(1_000, 99_999)),
            "decimal": f"{chance.uniform(1, 60):.1f}",
            "date": f"2026-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}",
            "hex": f"{chance.getrandbits(32):08x}",
        }[blank[1] or blank[2]]

    chosen = []
    while size > 0:
        chosen.append(re.sub(r"\$(?:\{(\w+)\}|([a-z]+))", figure, chance.choice(pieces)))
        size -= len(chosen[-1].encode())
    opening, between, closing = layout
    return opening + between.join(chosen) + closing
