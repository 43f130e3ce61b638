"""Reads the secrets of keys and headers from the environment when they are needed. No message here shows one."""

import os
import re
from collections.abc import Iterable

from tokenfloor.core.errors import InputError
from tokenfloor.core.redaction import WHOLE_WORD_BELOW, hide, secret_in
from tokenfloor.spec.addresses import FromEnv
from tokenfloor.spec.config import HEADER_VALUE, Config, Headers, Key
from tokenfloor.spec.problems import suggestion
from tokenfloor.vendors import vendor_of

NO_KEY = "tokenfloor-no-conversation"
TOKEN_VARIABLE = "TOKENFLOOR_TOKEN"
SERVICE_VARIABLES = ("TOKENFLOOR_REDIS_URL", TOKEN_VARIABLE)
_KEY_VARIABLES = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AZURE_OPENAI_API_KEY")
_OTHER_SECRET_VARIABLES = ("ANTHROPIC_AUTH_TOKEN", "AZURE_OPENAI_AD_TOKEN", "OPENAI_ADMIN_KEY", *SERVICE_VARIABLES)

# Some secrets are valid names of variables, so only what looks like words is ever repeated.
_LOOKS_LIKE_A_NAME = re.compile(r"(?=.{1,64}$)[A-Z]{1,15}[0-9]{0,3}(_+([A-Z0-9]{1,15}))*")


def secret_of(name: str, key: Key) -> str | None:
    """Return a key's secret, or None if it has no `env`: then it has a token command, or needs no secret."""
    return _read_variable(name, key, "env", key.env) if key.env else None


def headers_of(name: str, key: Key) -> dict[str, str]:
    """Return a key's extra headers, with their variables read."""
    return {
        header: value if isinstance(value, str) else _read_variable(name, key, f"headers.{header}", value.env)
        for header, value in key.headers.items()
    }


def require_secrets(config: Config, model_names: Iterable[str]) -> None:
    """Raise one error that names every secret which these models need and lack."""
    faults = []
    for model in model_names:
        if model not in config.models:
            faults.append(f"{config.path}: has no model {model!r}{suggestion(model, config.models)}")
            continue
        for name in config.models[model].keys:
            for read in (secret_of, headers_of):
                try:
                    read(name, config.keys[name])
                except InputError as error:
                    faults.append(str(error))
    if faults:
        raise InputError("\n".join(dict.fromkeys(faults)))


def key_variables(config: Config) -> tuple[str, ...]:
    """Return the variables from which providers' SDKs take their key, and in which users' code gets ours."""
    return (*_KEY_VARIABLES, *(name for key in config.keys.values() for name in vendor_of(key).sdk_key_variables))


def without_secrets(config: Config) -> dict[str, str | None]:
    """Return the changes that take our secrets out of the environment of users' code. None removes a variable."""
    names = {key.env for key in config.keys.values() if key.env}
    names |= {value.env for key in config.keys.values() for value in key.headers.values() if isinstance(value, FromEnv)}
    names.update(key_variables(config))
    values = [
        config.redis_url or "",
        *(os.environ.get(name, "") for name in (*names, *_OTHER_SECRET_VARIABLES)),
    ]
    secrets = {secret for secret in map(secret_in, values) if len(secret) >= WHOLE_WORD_BELOW}
    copies = [name for name, value in os.environ.items() if _contains_secret(value, secrets)]
    # A key's variable stays set, since users' code reads it at import.
    return dict.fromkeys((*copies, *_OTHER_SECRET_VARIABLES)) | dict.fromkeys(names, NO_KEY)


def _contains_secret(value: str, secrets: set[str]) -> bool:
    """Whether a value holds a secret. A short one must be the whole value: `lm-studio` is also a folder on PATH."""
    written = os.fsencode(value)
    return secret_in(value) in secrets or hide(written, secrets) != written


def _read_variable(name: str, key: Key, field: str, variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if value and HEADER_VALUE.fullmatch(value):
        return value
    if value:
        fault = "has a line break or a character outside ASCII, which cannot go in a header; copy it again"
    else:
        fault = f"is {'empty' if variable in os.environ else 'not set'}; export it, or put it in .env beside the config"
    if variable in os.environ or _LOOKS_LIKE_A_NAME.fullmatch(variable):
        fault = f"needs {variable}, which {fault}"
    else:
        fault = f"names a variable that {fault}. `env` takes the variable's name, never the secret itself"
    place = f"{key._places[field]}: " if field in key._places else ""
    raise InputError(f"{place}key {name!r} {fault}")


def check_headers(headers: Headers, config: Config) -> None:
    """Raise InputError if a `url`'s header names a variable that is unset, or that holds one of our own secrets.

    The message does not name the variable, in case the secret itself was written there.
    """
    for name, value in headers.items():
        if not isinstance(value, FromEnv):
            continue
        if value.env in without_secrets(config):
            raise InputError(
                f"The header {name} uses the secret of tokenfloor or of an API key, which must not be sent to this "
                "address. Give the header its own secret."
            )
        if not (secret := _secret(value)) or not HEADER_VALUE.fullmatch(secret):
            raise InputError(
                f"The header {name} of a `url` names a variable that is not set to one line of ASCII. "
                "Export it, or put it in .env beside the config."
            )


def resolve_headers(headers: Headers) -> dict[str, str]:
    """Return the headers of a `url` agent or tool, with their variables read."""
    return {name: value if isinstance(value, str) else _secret(value) for name, value in headers.items()}


def redact_header_secrets(body: bytes, headers: Headers) -> bytes:
    """Remove the headers' secrets from a response. A server that refuses a token often quotes it."""
    sent = [_secret(value) for value in headers.values() if isinstance(value, FromEnv)]
    return hide(body, [secret_in(value) or value for value in sent], shortest=WHOLE_WORD_BELOW)


def _secret(value: FromEnv) -> str:
    return os.environ.get(value.env, "").strip()
