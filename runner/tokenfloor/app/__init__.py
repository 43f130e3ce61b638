"""What a command starts on its own machine."""

from tokenfloor.app.private_redis import has_data, private_redis

__all__ = ["has_data", "private_redis"]
