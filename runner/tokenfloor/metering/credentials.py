"""A key's secret and headers, as this process has them. They go to the provider and nowhere else."""

import asyncio
import base64
import json
import math
import os
import time
from collections.abc import Mapping
from contextlib import suppress

from tokenfloor.core.errors import InputError
from tokenfloor.core.redaction import LONG_SECRET, hide, scrub, secret_in
from tokenfloor.metering.aws import AwsSigner
from tokenfloor.providers.parsing import parse, serialise
from tokenfloor.providers.wire import auth_headers
from tokenfloor.ratelimit.ticket import KeyUnusable
from tokenfloor.spec.addresses import FromEnv
from tokenfloor.spec.config import HEADER_VALUE, Key
from tokenfloor.spec.secrets import SERVICE_VARIABLES, headers_of, secret_of
from tokenfloor.vendors import vendor_of

TOKEN_SECONDS = 30 * 60  # for a token that does not say when it expires
RENEW_EARLY_SECONDS = 120
AWS_SECONDS = 3 * 60  # botocore renews temporary credentials when they have under 10 minutes left
COMMAND_SECONDS = 60
COMMAND_REST_SECONDS = 10  # between two runs of the command, whatever came of the first


class Credentials:
    """Reads a key's secret, renews its token, and hides both in what the provider sends back."""

    def __init__(self, name: str, key: Key) -> None:
        self._name, self._key = name, key
        self._headers: dict[str, str] = {}
        self._secrets: set[str] = set()
        self._expires_at = self._renew_at = 0.0
        self._failure: str | None = None  # of the last attempt to read them
        self._fetching = asyncio.Lock()
        service = None if key.env or key.token_command else vendor_of(key).aws_service
        self._signer = AwsSigner(service, key.aws_region or "") if service else None

    async def headers(self) -> dict[str, str]:
        async with self._fetching:
            if time.time() > self._renew_at:
                try:
                    self._headers, self._failure = await self._read(), None
                    self._renew_at = self._expires_at - RENEW_EARLY_SECONDS
                except KeyUnusable as error:  # kept, or every waiting call would run the command in its turn
                    self._failure, self._renew_at = str(error), time.time() + COMMAND_REST_SECONDS
            if self._failure and time.time() > self._expires_at:
                raise KeyUnusable(self._failure)
            return self._headers

    def signed(self, url: str, headers: Mapping[str, str], body: bytes, method: str = "POST") -> Mapping[str, str]:
        """Return a request's headers with its signature, if this key signs. `headers()` must have been awaited."""
        return self._signer.sign(method, url, headers, body) if self._signer else headers

    def renew(self, refused: dict[str, str]) -> bool:
        """Expire the token after a 401, and return whether a new one may help. Many 401s fetch only one."""
        if refused is self._headers and self._key.token_command:
            self._expires_at = 0
            self._renew_at = self._renew_at if self._failure else 0
        return self._key.token_command is not None

    def scrub(self, text: str) -> str:
        return scrub(text, self._secrets)

    @property
    def long_secrets(self) -> list[str]:
        return [secret for secret in self._secrets if len(secret) >= LONG_SECRET]

    def scrub_body(self, body: bytes) -> bytes:
        return hide(body, self._secrets)

    def scrub_error(self, body: bytes) -> bytes:
        """Hide secrets in an error, masked and escaped ones too. JSON stays JSON."""
        document = parse(body)
        if document is None:
            return self.scrub(body.decode(errors="replace")).encode()
        clean = self._scrub_value(document)
        return self.scrub_body(body if clean == document else serialise(clean))

    def _scrub_value(self, value: object) -> object:
        if isinstance(value, dict):
            return {name: self._scrub_value(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self._scrub_value(item) for item in value]
        return self.scrub(value) if isinstance(value, str) else value

    async def _read(self) -> dict[str, str]:
        try:
            secret, extra = secret_of(self._name, self._key), headers_of(self._name, self._key)
        except InputError as error:
            raise KeyUnusable(str(error)) from None
        if self._key.token_command:
            secret = await _run(self._key.token_command)
            self._expires_at = _expiry(secret)
        elif self._signer:
            self._secrets.update(await asyncio.to_thread(self._signer.refresh))
            self._expires_at = time.time() + AWS_SECONDS
        else:
            self._expires_at = math.inf
        sent = [extra[name] for name, value in self._key.headers.items() if isinstance(value, FromEnv)]
        self._secrets.update(filter(None, (secret, *sent, *map(secret_in, sent))))
        return auth_headers(self._key, secret) | {name.lower(): value for name, value in extra.items()}


async def _run(command: list[str]) -> str:
    """Run a `token_command`. Neither of its outputs is ever shown, since either may hold the token."""
    pipe, nothing = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    env = {name: value for name, value in os.environ.items() if name not in SERVICE_VARIABLES}
    try:
        process = await asyncio.create_subprocess_exec(*command, stdin=nothing, stdout=pipe, stderr=nothing, env=env)
    except OSError as error:
        raise KeyUnusable(f"token_command {command[0]!r} cannot be run: {error.strerror}") from None
    try:
        output, _ = await asyncio.wait_for(process.communicate(), COMMAND_SECONDS)
    except TimeoutError:
        process.kill()
        await process.wait()
        raise KeyUnusable(f"token_command {command[0]!r} gave no token in {COMMAND_SECONDS} s") from None
    token = output.decode(errors="replace").strip()
    if process.returncode or not token or not HEADER_VALUE.fullmatch(token):
        fault = f"exited with {process.returncode}" if process.returncode else "must print the token alone, on one line"
        raise KeyUnusable(f"token_command {command[0]!r} {fault}; run it yourself to see why")
    return token


def _expiry(token: str) -> float:
    """Return when a token expires. Entra's are JWTs, and its command may hand out one that is nearly spent."""
    with suppress(ValueError, LookupError, TypeError):
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return max(float(claims["exp"]), time.time() + RENEW_EARLY_SECONDS + COMMAND_REST_SECONDS)
    return time.time() + TOKEN_SECONDS
