"""The errors that tokenfloor raises on purpose. Each message is written for the user and holds no secret."""

NO_REPLY = "no reply"  # the cause of a CallFailed whose attempts all met a 5xx, a timeout or a broken connection
CAP_WOULD_NOT_HOLD = "a spend cap would not hold"  # in the reason of a run that was stopped for want of a price


class TokenfloorError(Exception):
    """Shown as a message, without a traceback."""


class InputError(TokenfloorError):
    """A file, a flag or the environment is wrong, and nothing has been spent."""


class CallFailed(TokenfloorError):
    """One model call cannot succeed. Its conversation is errored.

    The run goes on, unless many conversations in a row end with the same `cause`: see runs/repeated_errors.py.
    """

    def __init__(self, message: str, cause: str | None = None) -> None:
        super().__init__(message)
        self.cause = cause


class AgentFailed(TokenfloorError):
    """The agent under test raised, hung or looped. Its conversation has failed."""


class Halted(TokenfloorError):
    """This process may not go on with a conversation: the run has stopped, or another worker holds it now."""
