"""How a call of a user's code can go wrong."""

from tokenfloor.core.errors import TokenfloorError
from tokenfloor.core.redaction import hide, secrets_in_environment

MOST_DETAIL = 4_000  # characters


class CodeFailed(TokenfloorError):
    """The code hung, ended its process, or returned what is not JSON. `summary` reads on from its name."""

    def __init__(self, summary: str, detail: str = "") -> None:
        self.summary, self.detail = _hidden(summary)[:MOST_DETAIL], _hidden(detail).strip()[-MOST_DETAIL:]
        super().__init__(f"{self.summary}\n{self.detail}".strip())


class NotStarted(CodeFailed):
    """The function could not be imported, or the program could not be run."""


class CodeLost(CodeFailed):
    """Its process ended, during the call or before it, and no other conversation had used that process."""


class CodeRaised(CodeFailed):
    """`detail` is the traceback."""

    def __init__(self, kind: str, message: str, detail: str) -> None:
        super().__init__(f"raised {kind}: {message}" if message else f"raised {kind}", detail)
        self.kind, self.message = kind, _hidden(message)[:MOST_DETAIL]


class Displaced(Exception):
    """The conversation's process is gone, and that may be another's fault. What was under way must be done again."""


def _hidden(text: str) -> str:
    """A driver's error often quotes its address, and a client's its token."""
    return hide(text.encode(errors="replace"), secrets_in_environment().values()).decode()
