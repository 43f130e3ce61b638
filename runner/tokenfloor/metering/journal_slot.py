"""Where one call's reply is kept in its conversation's journal."""

from tokenfloor.store.claim import ConversationClaim


class JournalSlot:
    """A request's bytes name its field. They may change between attempts, with the key or with a workaround."""

    def __init__(self, claim: ConversationClaim, step: str) -> None:
        self._claim, self._step = claim, step
        self._fields: dict[bytes, str] = {}
        self._taken: set[str] = set()
        self.recalled = False  # whether the last look found a reply

    def field(self, body: bytes) -> str:
        if body not in self._fields:
            self._fields[body] = self._claim.journal_field(self._step, body)
        return self._fields[body]

    def take(self, field: str) -> str | None:
        """The reply that an earlier holder left. It is given once, so that one which was cut off can be replaced."""
        journalled = None if field in self._taken else self._claim.found.get(field)
        self._taken.add(field)
        self.recalled = journalled is not None
        return journalled
