"""The connection to Redis."""

import asyncio

import pytest

from tokenfloor.core.errors import InputError
from tokenfloor.store.connection import MAX_CONNECTIONS, connected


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


async def test_commands_wait_for_a_connection_and_a_cancelled_one_frees_its_own(redis_url):
    async with connected(redis_url) as db:
        for steps in range(12):
            tasks = [asyncio.create_task(db.echo(str(number))) for number in range(4 * MAX_CONNECTIONS)]
            for _ in range(steps):
                await asyncio.sleep(0)
            for task in tasks[::2]:
                task.cancel()
            await asyncio.wait(tasks)
            assert [task.result() for task in tasks[1::2]] == [str(number) for number in range(1, len(tasks), 2)]
        async with asyncio.timeout(30):
            assert len({await db.connection_pool.get_connection() for _ in range(MAX_CONNECTIONS)}) == MAX_CONNECTIONS
