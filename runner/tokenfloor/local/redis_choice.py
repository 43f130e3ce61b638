"""The configured Redis, or else the private one."""

from contextlib import AbstractContextManager, nullcontext

from tokenfloor.local.private_redis import private_redis
from tokenfloor.spec.config import Config
from tokenfloor.spec.home import home


def redis_for(config: Config) -> AbstractContextManager[str]:
    return nullcontext(config.redis_url) if config.redis_url else private_redis(home())
