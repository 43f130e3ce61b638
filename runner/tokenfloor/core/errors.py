"""The errors that tokenfloor raises on purpose. Each message is written for the user and holds no secret."""


class TokenfloorError(Exception):
    """Shown as a message, without a traceback."""


class InputError(TokenfloorError):
    """A file, a flag or the environment is wrong, and nothing has been spent."""


class CallFailed(TokenfloorError):
    """One model call cannot succeed. Its conversation is errored, and the run goes on."""


class AgentFailed(TokenfloorError):
    """The agent under test raised, hung or looped. Its conversation has failed."""


class Halted(TokenfloorError):
    """This process may not go on with a conversation: the run has stopped, or another worker holds it now."""
