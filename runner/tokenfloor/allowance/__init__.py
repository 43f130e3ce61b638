"""The bucket that all workers share: a mirror, in Redis, of each provider's meters."""
