"""Headers for a `url` agent or tool. A secret one names a variable, and is read only where it is sent."""

import os
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from tokenfloor.core.errors import InputError
from tokenfloor.spec.config import HEADER_VALUE, Config, FromEnv, Key
from tokenfloor.spec.secrets import without_secrets


def _value(value: Any) -> Any:
    return value if isinstance(value, str) else FromEnv.model_validate(value)


Headers = Annotated[
    dict[str, Annotated[str | FromEnv, BeforeValidator(_value)]], AfterValidator(Key._no_secret_headers)
]


def variables_in(headers: Headers) -> list[str]:
    return [value.env for value in headers.values() if isinstance(value, FromEnv)]


def check_headers(headers: Headers, config: Config) -> None:
    """Raises InputError. The message holds no variable's name, in case the secret itself was put there."""
    ours = without_secrets(config) if variables_in(headers) else {}
    for name, value in headers.items():
        if not isinstance(value, FromEnv):
            continue
        if value.env in ours:
            raise InputError(f"The header {name} names a secret of the config's, which goes only to its provider.")
        if not (secret := _secret(value)) or not HEADER_VALUE.fullmatch(secret):
            raise InputError(
                f"The header {name} of a `url` names a variable that is not set to one line of ASCII. "
                "Export it, or put it in .env beside the config."
            )


def as_sent(headers: Headers) -> dict[str, str]:
    return {name: value if isinstance(value, str) else _secret(value) for name, value in headers.items()}


def without_echoes(body: bytes, headers: Mapping[str, str | FromEnv]) -> bytes:
    """A server that refuses a token often quotes it, with or without its scheme."""
    for value in headers.values():
        if isinstance(value, FromEnv) and len(token := _secret(value).rpartition(" ")[2]) >= 8:
            body = body.replace(token.encode(), b"[secret]")
    return body


def _secret(value: FromEnv) -> str:
    return os.environ.get(value.env, "").strip()
