"""Moved to app.redis_server. This module goes once its last importer has followed."""

from tokenfloor.app.redis_server import config_for_looking, redis_for, standing_redis

__all__ = ["config_for_looking", "redis_for", "standing_redis"]
