"""Finds the recording that answers a tool call. It reads no file and calls no tool.

A lookup's result belongs to the writes that came before it, in whatever order those were made. A write's belongs to
its arguments and to how often it has been made. So calls may come in any order, and yet no lookup is answered from
the other side of a write.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Literal, NamedTuple

from tokenfloor.core.record import Json
from tokenfloor_workers.tools.cassette import Entry, Result, Track, canonical, comparable

Kind = Literal["write", "lookup", "steady"]  # no write changes a steady lookup

_FINGERPRINTS = 16**12


@dataclass
class Use:
    """One call of a tool, as a cassette matches it."""

    tool: str
    arguments: Json  # as `comparable` gives them
    kind: Kind
    signature: Any = None
    outcome: Result | None = None  # None while it is under way
    replayed: bool = False


class Mark(NamedTuple):
    """What later calls need to know of a finished one. It is saved in the checkpoint."""

    tool: str
    call: str
    effect: int  # 0 unless it wrote
    replayed: bool


class Position:
    """Where a conversation stands: the writes that it has made, and how often it has made each call."""

    def __init__(self) -> None:
        self.writes: Counter[str] = Counter()  # by tool; a sum, so that order does not matter
        self.calls: Counter[str] = Counter()
        self.replayed_write: str | None = None

    def after(self, use: Use) -> dict[str, str]:
        writes = [] if use.kind == "steady" else sorted(self.writes.items())
        return {tool: f"{total % _FINGERPRINTS:012x}" for tool, total in writes}

    def nth(self, use: Use) -> int:
        return self.calls[self._name(use)] + 1

    def mark(self, use: Use) -> Mark:
        assert use.outcome
        wrote = use.kind == "write" and not use.outcome.failed
        effect = int(_digest([use.arguments, use.outcome.result]), 16) if wrote else 0
        return Mark(use.tool, self._name(use), effect, use.replayed)

    def move(self, mark: Mark) -> None:
        self.calls[mark.call] += 1
        if mark.effect:
            self.writes[mark.tool] += mark.effect
            if mark.replayed:
                self.replayed_write = mark.tool

    def _name(self, use: Use) -> str:
        return _digest([use.tool, use.arguments, self.after(use) if use.kind == "lookup" else None])


class ReplayCursor:
    """One conversation's position in a cassette.

    Calls count in the order in which they began, so that parallel ones have the same order live and replayed.
    """

    def __init__(
        self, tracks: Mapping[str, Track], take: str, ignored: Callable[[str], list[str]], past: Sequence[Mark] = ()
    ) -> None:
        self.tracks, self._take = tracks, take
        self._entries: defaultdict[tuple[str, str], list[Entry]] = defaultdict(list)
        for tool, track in tracks.items():
            for entry in track.calls:
                self._entries[tool, canonical(comparable(entry.arguments, ignored(tool)))].append(entry)
        self.position = Position()
        for mark in past:
            self.position.move(mark)
        self._open: deque[Use] = deque()
        self._marks: list[Mark] = []
        self._recorded: dict[str, Track] = {}

    def signature_changed(self, use: Use) -> bool:
        return use.tool in self.tracks and canonical(self.tracks[use.tool].signature) != canonical(use.signature)

    def knows_arguments(self, use: Use) -> bool:
        return bool(self._entries.get((use.tool, canonical(use.arguments))))

    def find(self, use: Use, reuse_last: bool) -> Result | None:
        """Return the call's recorded result, if there is one.

        With `reuse_last`, a lookup or a failed write that is made more often than was recorded gets its last result.
        """
        self._settle()
        writing = any(other.kind == "write" and not other.outcome for other in self._open)
        if self.signature_changed(use) or (writing and use.kind == "lookup"):
            return None
        position = self._position_after_open_calls()
        after = position.after(use)
        nth = position.nth(use) + sum(not other.outcome and other == use for other in self._open)

        def fits(entry: Entry) -> bool:
            if use.kind == "lookup" and entry.after != after:
                return False
            return entry.nth == nth or (reuse_last and entry.nth < nth and (use.kind != "write" or entry.failed))

        def distance(entry: Entry) -> tuple[int, int, bool]:
            return nth - entry.nth, len(entry.after.items() ^ after.items()), self._take not in entry.seen_in

        entries = self._entries.get((use.tool, canonical(use.arguments)), ())
        if use.kind == "write" and not any(entry.nth == nth for entry in entries):
            last = max((entry.nth for entry in entries), default=0)  # an error that a later try got past is not final
            entries = [entry for entry in entries if entry.nth == last]
        nearest = min(filter(fits, entries), key=distance, default=None)
        return nearest.outcome if nearest else None

    def begin(self, use: Use) -> None:
        """Note that a call has begun. The caller sets its `outcome` when that is known."""
        self._open.append(use)

    def drain(self) -> tuple[dict[str, Track], list[Mark]]:
        """Return the recordings and the finished calls since the last drain. A call that never ended is dropped."""
        self._open = deque(use for use in self._open if use.outcome)
        self._settle()
        recorded, marks, self._recorded, self._marks = self._recorded, self._marks, {}, []
        return recorded, marks

    def _settle(self) -> None:
        while self._open and (outcome := self._open[0].outcome):
            use = self._open.popleft()
            if not use.replayed:
                where = {"after": self.position.after(use), "nth": self.position.nth(use), "seen_in": (self._take,)}
                entry = Entry(arguments=use.arguments, **dict(outcome), **where)
                self._recorded.setdefault(use.tool, Track(signature=use.signature, calls=[])).calls.append(entry)
            self._marks.append(self.position.mark(use))
            self.position.move(self._marks[-1])

    def _position_after_open_calls(self) -> Position:
        if not self._open:
            return self.position
        position = copy(self.position)
        position.writes, position.calls = position.writes.copy(), position.calls.copy()
        for use in self._open:
            if use.outcome:
                position.move(position.mark(use))
        return position


def _digest(value: Any) -> str:
    return sha256(canonical(value).encode()).hexdigest()[:12]
