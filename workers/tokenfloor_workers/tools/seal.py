"""Keeps the user's words from a `url` or `command` agent until it has shown that it can reach the cassettes."""

from tokenfloor.core.record import Json

_WITHHELD = ("messages", "data")

NEVER_OPENED = (
    "the suite is on cassettes, and the agent never opened its turn at the cassette route, so it was not told the "
    "user's words: its tools could have gone live. Do each turn's work inside `with cassettes.during(turn):`, or run "
    "with `--cassettes live`"
)


class Seal:
    def __init__(self, turn: Json) -> None:
        self.opened = False
        self.sealed = {name: value for name, value in turn.items() if name not in _WITHHELD} | {"sealed": True}
        self._withheld = {name: turn[name] for name in _WITHHELD}

    def open(self) -> Json:
        self.opened = True
        return self._withheld | {"sealed": False}
