"""A container's health check: exits 0 if a standing worker of this machine is alive."""

import asyncio
import os
import socket
import sys

from tokenfloor.core.errors import TokenfloorError
from tokenfloor.store import roster
from tokenfloor.store.connection import connected
from tokenfloor.store.queue import STANDING_QUEUE


async def check(redis_url: str) -> None:
    async with connected(redis_url) as db:
        alive = await roster.has_worker_on(db, STANDING_QUEUE, socket.gethostname())
    if not alive:
        raise TokenfloorError("No standing worker is running on this machine.")


if __name__ == "__main__":
    try:
        asyncio.run(check(os.environ.get("TOKENFLOOR_REDIS_URL", "")))
    except TokenfloorError as error:
        sys.exit(str(error))
