"""The connection to Redis."""

import asyncio

import pytest

from tokenfloor.core.errors import InputError
from tokenfloor.store.connection import connected


async def test_a_task_can_be_cancelled_at_any_step_of_a_command(redis_url):
    async def chore(db):
        for _ in range(100):
            await db.ping()

    async with connected(redis_url, patient=True) as db:
        for steps in range(40):
            task = asyncio.create_task(chore(db))
            for _ in range(steps):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled(), steps


async def test_a_redis_that_is_down_is_named_without_its_password(tmp_path):
    with pytest.raises(InputError, match="Cannot use Redis at unix://") as raised:
        async with connected(f"unix://:hunter2@{tmp_path}/gone?password=hunter2"):
            pass
    assert "hunter2" not in str(raised.value)
