"""No background task ends in silence."""

import asyncio

from tokenfloor.core import tasks


async def test_a_loop_that_breaks_is_logged_once_and_starts_again(caplog, monkeypatch):
    monkeypatch.setattr(tasks, "RESTART_SECONDS", 0)
    divisors = [1, 0, 0, 0]

    async def loop():
        return 1 / divisors.pop()

    await tasks.supervise(loop, "Dividing")
    assert (divisors, caplog.messages) == ([], ["Dividing failed, and is being restarted"])


async def test_a_task_that_nobody_awaits_logs_its_error(caplog):
    async def fail(error):
        raise error

    started = [tasks.start_task(fail(error), "Work", expected=(OSError,)) for error in (OSError("a"), KeyError("b"))]
    await asyncio.wait(started)
    assert [(record.message, bool(record.exc_info)) for record in caplog.records] == [
        ("Work failed: a", False),
        ("Work failed: 'b'", True),
    ]
