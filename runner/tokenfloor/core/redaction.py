"""Takes secrets out of what others wrote, before it is kept or shown."""

import json
import os
import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import quote, unquote

HIDDEN = "[secret]"
LONG_SECRET = 16  # a shorter one may be an ordinary word, as a local server's stand-in secret is
WHOLE_WORD_BELOW = 8

_MASKED = re.compile(r"(?<![\w-])[\w-]+\*{3,}[\w-]*|(?<!\*)\*{4,}[\w-]+|\bsk-[\w-]{0,20}\.{3}\w+")
_ADDRESS = re.compile(r"[a-z][\w+.-]*://(?:[^:/@]*:(?P<userinfo>[^/]*)@|[^?]*\?(?:.*&)?password=(?P<query>[^&]*))?")
_NAMES_A_SECRET = re.compile(r"(?:^|_)(?:(?:API)?KEY|TOKEN|SECRET|PASSWORD|AUTH)$", re.IGNORECASE)
_MAY_NAME_A_SECRET = re.compile(
    r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|WEBHOOK)S?(?:_|$)|(?:^|_)(?:AUTH|DSN|PASS|PAT)(?:_|$)",
    re.IGNORECASE,
)


def secret_in(value: str) -> str:
    """Return the secret part of a value: an address's password, or else the value less a scheme such as `Bearer`."""
    if address := _ADDRESS.match(value := value.strip()):
        return unquote(address["userinfo"] or address["query"] or "")
    return value.rpartition(" ")[2]


def secrets_in_environment() -> dict[str, str]:
    """Find the secrets in the environment, by variable, as far as a name or an address's password shows them."""
    candidates = {
        name: value for name, value in os.environ.items() if _NAMES_A_SECRET.search(name) or _ADDRESS.match(value)
    }
    found = {name: secret_in(value) for name, value in candidates.items() if not os.path.lexists(value)}
    return {name: secret for name, secret in found.items() if len(secret) >= LONG_SECRET}


def possible_secrets_in_environment() -> set[str]:
    """Find what may be a secret, for logs. Nothing grades a log, so to hide too much of one does no harm."""
    found = set()
    for name, value in os.environ.items():
        if _MAY_NAME_A_SECRET.search(name) and not os.path.lexists(value):
            found |= {value.strip(), secret_in(value)}
        elif _ADDRESS.match(value):
            found.add(secret_in(value))
    return found


def hide(content: bytes, secrets: Iterable[str], shortest: int = LONG_SECRET) -> bytes:
    """Hide long, whole secrets only. It is for replies and results, which must otherwise stay as they are."""
    for form in _encoded_forms(frozenset(secrets), shortest):
        if form in content:
            content = content.replace(form, HIDDEN.encode())
    return content


def scrub(text: str, secrets: Iterable[str]) -> str:
    """Hide secrets in an error: short ones too, and those that are partly masked, as OpenAI echoes them."""
    for form in _forms(frozenset(filter(None, secrets))):
        if len(form) < WHOLE_WORD_BELOW:
            text = re.sub(rf"(?<!\w){re.escape(form)}(?!\w)", HIDDEN, text)
        else:
            text = text.replace(form, HIDDEN)
    return _MASKED.sub(HIDDEN, text)


@lru_cache(maxsize=64)  # `hide` runs for every event of every stream
def _encoded_forms(secrets: frozenset[str], shortest: int) -> list[bytes]:
    long_enough = frozenset(secret for secret in secrets if len(secret) >= shortest)
    return [form.encode(errors="surrogateescape") for form in _forms(long_enough)]


@lru_cache(maxsize=64)
def _forms(secrets: frozenset[str]) -> list[str]:
    """List each secret plain, URL-encoded and JSON-escaped. The longest come first, since one may hold another."""
    forms = set(secrets)
    for secret in secrets:
        in_json = json.dumps(secret)[1:-1]
        forms |= {quote(secret, safe="", errors="surrogateescape"), in_json, in_json.replace("/", "\\/")}
    return sorted(forms, key=len, reverse=True)
