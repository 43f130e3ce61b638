"""Headers for a `url` agent or tool. A secret one names a variable, and is read only where it is sent."""

import os

from tokenfloor.core.errors import InputError
from tokenfloor.core.redaction import WHOLE_WORD_BELOW, hide, secret_in
from tokenfloor.spec.config import HEADER_VALUE, Config, FromEnv, Headers
from tokenfloor.spec.secrets import without_secrets


def check_headers(headers: Headers, config: Config) -> None:
    """Raises InputError. The message holds no variable's name, in case the secret itself was put there."""
    for name, value in headers.items():
        if not isinstance(value, FromEnv):
            continue
        if value.env in without_secrets(config):
            raise InputError(
                f"The header {name} names a secret of tokenfloor's own, or a key's, which goes only to its provider. "
                "Give it a secret of its own."
            )
        if not (secret := _secret(value)) or not HEADER_VALUE.fullmatch(secret):
            raise InputError(
                f"The header {name} of a `url` names a variable that is not set to one line of ASCII. "
                "Export it, or put it in .env beside the config."
            )


def as_sent(headers: Headers) -> dict[str, str]:
    return {name: value if isinstance(value, str) else _secret(value) for name, value in headers.items()}


def without_echoes(body: bytes, headers: Headers) -> bytes:
    """A server that refuses a token often quotes it, with or without its scheme."""
    sent = [_secret(value) for value in headers.values() if isinstance(value, FromEnv)]
    return hide(body, [secret_in(value) or value for value in sent], shortest=WHOLE_WORD_BELOW)


def _secret(value: FromEnv) -> str:
    return os.environ.get(value.env, "").strip()
