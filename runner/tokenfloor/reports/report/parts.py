"""The parts of a report, free of any format. Each format lays out the same sections."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenfloor.analysis import Estimate


class Theirs(str):
    """Text that a user or a model wrote, which Markdown has to fence off."""

    __slots__ = ()


@dataclass(frozen=True)
class Row:
    cells: Sequence[str]
    interval: Estimate | None = None  # of a rate, for a format that can draw it
    strong: bool = False


@dataclass(frozen=True)
class Grid:
    headings: Sequence[str]
    rows: Sequence[Row]
    caption: str = ""


class Note:
    """A sentence or two, in parts, so that other people's text keeps its mark."""

    def __init__(self, *parts: str, warns: bool = False) -> None:
        self.parts, self.warns = parts, warns

    def __str__(self) -> str:
        return "".join(self.parts)


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    grids: Sequence[Grid] = ()
    notes: Sequence[Note] = ()


def named(names: Sequence[str], most: int = 12) -> tuple[str, str]:
    return Theirs(", ".join(names[:most])), f" and {len(names) - most:,} more." if len(names) > most else "."


def arm_caption(arm: str | None) -> str:
    return Theirs(f"arm {arm}") if arm else ""


def arm_opening(arm: str | None) -> tuple[str, ...]:
    """What a note on one arm begins with."""
    return ("Arm ", Theirs(arm), ". ") if arm else ()
