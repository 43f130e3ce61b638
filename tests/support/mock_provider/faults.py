"""The faults that a test's `intercept` function may return. It may also return a raw response, free of charge."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hang:
    """Hold the request before admitting it: for a time, or else until the client gives up."""

    seconds: float | None = None


@dataclass(frozen=True)
class Cut:
    """Answer and charge as usual, but break a stream off after so many events: drop the connection, or fall silent."""

    after_events: int
    hang: bool = False
