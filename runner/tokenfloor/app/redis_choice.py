"""The configured Redis, or else the private one."""

from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from pathlib import Path

from tokenfloor.app.private_redis import has_data, private_redis
from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.spec.config import Config, find_config, home, load_config, redis_override
from tokenfloor.store.connection import UNREACHABLE, Database, connected


def redis_for(config: Config) -> AbstractContextManager[str]:
    return nullcontext(config.redis_url) if config.redis_url else private_redis(home())


def standing_redis(config: Config) -> str:
    """The one that submitters and standing workers share."""
    if not config.redis_url:
        raise InputError(
            f"Standing workers need a Redis that others can reach: set redis_url in {config.path}, "
            "or TOKENFLOOR_REDIS_URL.\n`tokenfloor run` needs neither, since it starts workers of its own."
        )
    return config.redis_url


def config_for_looking(config_path: Path | None) -> Config:
    """Looking at runs takes no keys and no models, so there need be no file."""
    try:
        config_path = config_path or find_config(Path.cwd())
    except InputError:
        return Config(keys={}, models={}).model_copy(update={"redis_url": redis_override()})
    return load_config(config_path)


def holds_nothing(config: Config) -> bool:
    """Whether there is only a private Redis that was never written to, and so is not worth starting."""
    return not config.redis_url and not has_data(home())


@asynccontextmanager
async def database_for_looking(config_path: Path | None) -> AsyncIterator[Database | None]:
    if holds_nothing(config := config_for_looking(config_path)):
        yield None
        return
    with redis_for(config) as url:
        async with connected(url) as db:
            try:
                yield db
            except UNREACHABLE:
                raise redis_lost() from None


def redis_lost(then: str = "try again") -> TokenfloorError:
    return TokenfloorError(f"Redis has become unreachable. When it is back, {then}.")
