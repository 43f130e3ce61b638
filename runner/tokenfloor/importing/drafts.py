"""Scenarios drafted from recordings. The opening is the user's own, word for word."""

import math
from typing import TextIO

import yaml

from tokenfloor.core.record import Json
from tokenfloor.importing.recordings import Recording

HEADER = """\
# Drafted from recorded conversations. Take out personal details, sharpen each goal, and add checks.
# A suite reads them with `scenarios: {file: this file}`.
"""
_MAX_GOAL_CHARACTERS = 2000


class Drafts:
    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.written: set[str] = set()
        file.write(HEADER)

    def add(self, recording: Recording) -> None:
        """Draft the recording's scenario, unless it has been drafted or the recording has no opening."""
        if recording.scenario not in self.written and recording.turns and recording.turns[0].user.strip():
            self.written.add(recording.scenario)
            self._file.write("\n")
            yaml.dump([_draft(recording)], self._file, _Dumper, allow_unicode=True, sort_keys=False, width=math.inf)


class _Dumper(yaml.SafeDumper):
    """Quotes text with double quotes, since single ones would change some kinds of line break."""

    def choose_scalar_style(self) -> str:
        return '"' if super().choose_scalar_style() else ""


def _draft(recording: Recording) -> Json:
    opening, *later = (turn.user for turn in recording.turns)
    draft: Json = {"id": recording.scenario, "script": {1: opening}}
    if later or recording.goal:
        went_on = " / ".join(later)[:_MAX_GOAL_CHARACTERS]
        goal = recording.goal or f"Get what your opening asks for. The real user went on to say: {went_on}"
        draft |= {"goal": goal, "max_turns": len(recording.turns)}
    return draft | ({"tags": recording.tags} if recording.tags else {})
