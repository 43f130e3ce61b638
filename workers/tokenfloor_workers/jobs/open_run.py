"""A run, as the conversations on one worker share it."""

from collections.abc import Callable
from dataclasses import dataclass

from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import RunStore

_IN_ORDER_OF_ARRIVAL = -1e6


@dataclass
class OpenRun:
    store: RunStore
    manifest: Manifest
    advance_soon: Callable[[], None]
    closing: bool = False  # every conversation has been started
    replies: int = 0

    def rank(self, turns_left: int) -> float:
        """Taking turns keeps caches warm. At the close, those with most left go first, so that all end together."""
        return -turns_left if self.closing else _IN_ORDER_OF_ARRIVAL

    def note_reply(self) -> None:
        """The first replies tell the scheduler most, so it hears of those at once."""
        self.replies += 1
        if self.replies.bit_count() == 1:
            self.advance_soon()
