"""Cassettes are committed, so a call that holds a secret is not recorded. Hiding it would change the replay."""

from tokenfloor.core.errors import CallFailed
from tokenfloor.core.redaction import hide, secrets_in_environment
from tokenfloor.providers.parsing import serialise
from tokenfloor_workers.tools.cassette import Result
from tokenfloor_workers.tools.deck import Deck
from tokenfloor_workers.tools.tape import Use


def screen_arguments(deck: Deck, use: Use) -> None:
    if variable := _variable_in(use.arguments):
        _refuse(deck, f"an argument of {use.tool} holds the value of {variable}; name it in `ignore`")


def screen_outcome(deck: Deck, outcome: Result) -> None:
    if variable := _variable_in(outcome):
        _refuse(deck, f"what a tool gave back holds the value of {variable}; have the tool leave it out")


def _variable_in(value: object) -> str | None:
    written = serialise(value)
    return next((name for name, secret in secrets_in_environment().items() if hide(written, [secret]) != written), None)


def _refuse(deck: Deck, why: str) -> None:
    deck.fault = deck.fault or f"a cassette takes no secret, and {why}"
    raise CallFailed(deck.fault)
