"""The token that a server asks for: the one in TOKENFLOOR_TOKEN, or else one that it makes and keeps in a file."""

import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import NamedTemporaryFile

from tokenfloor.core.errors import InputError
from tokenfloor.core.hosts import is_loopback
from tokenfloor.spec.config import home
from tokenfloor.spec.secrets import TOKEN_VARIABLE

MIN_LENGTH = 16
FILE_NAME = "serve-token"


@dataclass(frozen=True)
class Token:
    value: str = field(repr=False)
    made: bool = False  # by us, for a server on loopback
    file: Path | None = None  # where one that we made is kept

    def sign_in_address(self, address: str) -> str:
        """Return the address to open. A token of the user's own is never shown, since logs travel."""
        return f"{address}/?token={self.value}" if self.made else f"{address}/"


def token_for(host: str, file_name: str = FILE_NAME) -> Token:
    """Return the token for a server on this address. Off loopback, the user must state one."""
    stated = os.environ.get(TOKEN_VARIABLE, "").strip()
    advice = f"Set {TOKEN_VARIABLE}, for example to the output of `openssl rand -hex 24`."
    if not stated and not is_loopback(host):
        raise InputError(f"Other machines could reach {host or 'every address'}, so serving needs a token. {advice}")
    if stated and len(stated) < MIN_LENGTH:
        raise InputError(f"A token of under {MIN_LENGTH} characters can be guessed. {advice}")
    return Token(stated) if stated else _kept_token(home() / file_name)


def _kept_token(file: Path) -> Token:
    """Return the token in the file, making it if need be. If no file can be written, it lasts for this process."""
    if kept := _read_private(file):
        return Token(kept, made=True, file=file)
    value = secrets.token_hex(24)
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with NamedTemporaryFile("w", dir=file.parent, prefix=f".{file.name}.", delete=False) as draft:  # mode 600
            print(value, file=draft)
        Path(draft.name).replace(file)
    except OSError:
        return Token(value, made=True)
    return Token(value, made=True, file=file)


def _read_private(file: Path) -> str | None:
    """Read a token, unless another account could have read or chosen it."""
    try:
        found = file.lstat()
        if found.st_uid != os.geteuid() or found.st_mode & 0o077:
            return None
        value = file.read_text("ascii").strip()
    except (OSError, ValueError):
        return None
    return value if len(value) >= MIN_LENGTH and value.isalnum() else None
