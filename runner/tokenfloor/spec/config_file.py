"""Finds and reads a config file."""

import io
import os
from pathlib import Path

from dotenv import load_dotenv

from tokenfloor.core.errors import InputError
from tokenfloor.core.redaction import secret_in
from tokenfloor.spec.config import CONFIG_NAME, Config, redis_address
from tokenfloor.spec.documents import Budget, Fields, Place, place_of, read_text
from tokenfloor.spec.problems import Problems, suggestion
from tokenfloor.spec.yaml_reader import read_yaml
from tokenfloor.vendors import of_provider

_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


def find_config(folder: Path) -> Path:
    # A config says where secrets are sent, so one above the repository, or above a loose folder, is not trusted.
    upward = [folder, *folder.parents]
    root = next((n for n, above in enumerate(upward) if (above / ".git").exists()), 0)
    for above in upward[: root + 1]:
        if (above / CONFIG_NAME).exists():
            return above / CONFIG_NAME
    raise InputError(
        f"no {CONFIG_NAME} in {folder} or above it in the repository; run `tokenfloor init`, or pass --config"
    )


def read_config(path: Path) -> Config:
    problems, top = Problems(), Place(str(path), 1)
    fields = read_yaml(read_text(path), top, problems, Budget())
    if not isinstance(fields, Fields):
        raise InputError(f"{top}: a config is a mapping with `keys` and `models`; `tokenfloor init` writes one")
    if "path" in fields:
        problems.add(fields.places["path"], "path is not a known key")
    config = problems.validate(Config, fields)
    if config and secret_in(config.redis_url or ""):
        problems.add(fields.places["redis_url"], "redis_url has a password; put the address in TOKENFLOOR_REDIS_URL")
    _check_references(fields, problems)
    problems.raise_any()
    assert config is not None
    for name, written in zip(config.keys, fields["keys"].values(), strict=False):
        key = config.keys[name]
        key._places["env"] = str(place_of(written, "env"))
        key._places |= {f"headers.{header}": str(place_of(written, "headers", header)) for header in key.headers}
    _load_env(path.parent / ".env")
    return config.model_copy(update={"path": path.absolute(), "redis_url": redis_override() or config.redis_url})


def _load_env(path: Path) -> None:
    if path.is_file():
        unset = [name for name in _CERTIFICATE_VARIABLES if name not in os.environ]
        try:
            load_dotenv(stream=io.StringIO(read_text(path)), override=False)
        except ValueError:
            raise InputError(f"{path}: has something that cannot go in a variable; save it as UTF-8") from None
        for name in filter(os.environ.get, unset):  # commands and their children run in other folders
            os.environ[name] = str(path.absolute().parent / Path(os.environ[name]).expanduser())


def redis_override() -> str | None:
    url = os.environ.get("TOKENFLOOR_REDIS_URL", "").strip()
    try:
        return redis_address(url) if url else None
    except ValueError as error:
        raise InputError(f"TOKENFLOOR_REDIS_URL {error}") from None


def _section(fields: Fields, name: str) -> dict[str, Fields]:
    section = fields.get(name)
    return {k: v for k, v in section.items() if isinstance(v, Fields)} if isinstance(section, Fields) else {}


def _check_references(fields: Fields, problems: Problems) -> None:
    """Works on the file as written, so that these faults show along with those in single fields."""
    keys = _section(fields, "keys")
    for name, key in keys.items():
        if isinstance(other := key.get("shares"), str):
            place = key.places["shares"]
            if other == name:
                problems.add(place, f"keys.{name}.shares names the key itself")
            elif other not in keys:
                problems.add(place, f"there is no key {other!r} to share{suggestion(other, keys.keys() - {name})}")
            elif keys[other].get("shares"):
                problems.add(place, f"key {other!r} shares another's allowance itself; name the key that owns it")
    for name, model in _section(fields, "models").items():
        stated = model.get("key")
        named = [key for key in (stated if isinstance(stated, list) else [stated]) if isinstance(key, str)]
        for key_name in named:
            if key_name not in keys:
                problems.add(model.places["key"], f"models.{name}.key is not under `keys`{suggestion(key_name, keys)}")
        vendors = [vendor for key in named if key in keys for vendor in of_provider(keys[key].get("provider"))]
        if vendors and not set.intersection(*(set(vendor.apis) for vendor in vendors)):
            problems.add(
                model.places["key"], f"models.{name}.key mixes anthropic with another wire format; make two models"
            )
        elif model.get("api") in ("chat", "responses") and any(model["api"] not in vendor.apis for vendor in vendors):
            problems.add(model.places["api"], f"models.{name}.api is not one that its key's provider speaks; remove it")
