"""The errors that tokenfloor raises on purpose. Each message is written for the user and holds no secret."""

from typing import Literal

NO_REPLY = "no reply"  # the cause of a CallFailed whose attempts all met a 5xx, a timeout or a broken connection

# What an error shows about its cause. runs/repeated_errors.py decides by this, and never by an error's wording.
ErrorKind = Literal[
    "setting",  # a setting of the suite is wrong, such as an output cap that is too low
    "one_prompt",  # one conversation's content was filtered, or is too large for the rate limit
    "rejected_prompt",  # the provider rejects one conversation's content, and will do so again
    "unreadable_grade",
    "refused_grade",
]


class TokenfloorError(Exception):
    """Shown as a message, without a traceback."""


class InputError(TokenfloorError):
    """A file, a flag or the environment is wrong, and nothing has been spent."""


class CallFailed(TokenfloorError):
    """One model call cannot succeed. Its conversation is errored.

    The run goes on, unless many conversations in a row end with the same `cause`: see runs/repeated_errors.py.
    """

    def __init__(self, message: str, cause: str | None = None, kind: ErrorKind | None = None) -> None:
        super().__init__(message)
        self.cause, self.kind = cause, kind


class AgentFailed(TokenfloorError):
    """The agent under test raised, hung or looped. Its conversation has failed."""


class Halted(TokenfloorError):
    """This process may not go on with a conversation: the run has stopped, or another worker holds it now."""
