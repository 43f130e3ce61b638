"""The `url` of an agent, a tool or an MCP server: written in the suite, or kept in an environment variable."""

import os
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from tokenfloor.core.errors import InputError
from tokenfloor.spec.values import Spec, check_address, web_address


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("must be the name of a variable, such as OPENAI_API_KEY; the secret itself goes in .env")
    return name


Variable = Annotated[str, AfterValidator(_variable_name)]


class FromEnv(Spec):
    """A header's value, or an address, that is kept in an environment variable."""

    env: Variable


def _address(value: Any) -> Any:
    return web_address(value) if isinstance(value, str) else FromEnv.model_validate(value)


Address = Annotated[str | FromEnv, BeforeValidator(_address)]


def resolve_address(address: str | FromEnv) -> str:
    """Return the address, with its variable read. Raises InputError, which never shows the variable's value."""
    if isinstance(address, str):
        return address
    if not (url := os.environ.get(address.env, "").strip()):
        raise InputError(
            f"A `url` needs {address.env}, which is not set. Export it, or put it in .env beside the config."
        )
    try:
        check_address(url, "http://127.0.0.1:8000/reply", "send them in `headers`")
    except ValueError as error:
        raise InputError(f"{address.env}, which a `url` names, {error}.") from None
    return url


def describe_address(address: str | FromEnv) -> str:
    return address if isinstance(address, str) else f"the address in {address.env}"
