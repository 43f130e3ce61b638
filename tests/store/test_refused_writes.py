"""A Redis that refuses writes is an outage like any other."""

import asyncio
import logging
from contextlib import contextmanager

import pytest

from tests.support import eventually
from tests.support.books import assert_books_agree
from tests.support.in_process import playing
from tests.support.mock_provider import Hang
from tests.support.project import config_for, suite_of
from tests.web.rig import served
from tokenfloor.app.follow import Outages
from tokenfloor.core.errors import TokenfloorError
from tokenfloor.store.connection import connected
from tokenfloor.store.queue import open_queue
from tokenfloor.store.refusals import WritesRefused, refusal_in
from tokenfloor.store.run import RunStore

SETTINGS = {"maxmemory": "maxmemory", "too few replicas": "min-replicas-to-write"}


@contextmanager
def refusing(server, cause):
    with server.client() as client:
        client.config_set(SETTINGS[cause], 1)
        yield
        client.config_set(SETTINGS[cause], 0)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("READONLY You can't write against a read only replica. script: 1a2b, on @user_script:9.", "replica"),
        ("ERR Error running script (call to f_1a): @user_script:9: @user_script: 9: -READONLY You can't", "replica"),
        ("UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)", "replica"),
        ("EXECABORT Transaction discarded because of: OOM command not allowed when used memory > 'maxmemory'", "maxm"),
        ("MISCONF Errors writing to the AOF file: No space left on device", "disk"),
        ("WRONGTYPE Operation against a key holding the wrong kind of value", None),
        ("ERR unknown command 'x', with args beginning with: 'OOM'", None),
    ],
)
def test_which_errors_are_refusals(reply, cause):
    assert cause in str(refusal_in(reply)) if cause else refusal_in(reply) is None


@pytest.mark.parametrize("cause", SETTINGS)
async def test_replies_wait_for_redis_and_nothing_is_sent_meanwhile(sandbox, own_redis, caplog, cause):
    provider = sandbox(intercept=lambda number, body: Hang(0.4) if number == 2 else None)
    async with playing(own_redis.url, config_for(provider), suite_of(1, 4)) as run:
        await eventually(lambda: len(provider.books.calls) == 2)
        with refusing(own_redis, cause):
            await eventually(lambda: len(provider.books.answered) == 2)
            await asyncio.sleep(0.2)  # for any call that would follow
            assert len(provider.books.calls) == 2
        await run.ended()
    assert (run.archive.summary.conversations.passed, len(provider.books.calls)) == (1, 4)
    assert_books_agree(run.archive, provider)
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


async def test_a_command_names_the_cause_once_and_so_does_the_health_check(own_redis):
    class Said(list):
        say = list.append

    async with connected(own_redis.url) as db, served(own_redis.url) as client:
        outages = Outages(RunStore(db, "trial"), said := Said())
        with refusing(own_redis, "maxmemory"):
            for _ in range(3):
                with pytest.raises(WritesRefused) as raised:
                    await outages.check()
                outages.lost(raised.value)
            assert (await client.get("/healthz")).status == 503
            with pytest.raises(TokenfloorError, match=r"maxmemory\. When it is back"):
                async with connected(own_redis.url) as other:
                    await RunStore(other, "trial").lock("owner")
        await outages.check()
    assert said == [
        "Redis refuses writes: it has reached its maxmemory. Nothing is sent until it is back.",
        "Redis is back.",
    ]


def test_a_refused_transaction_is_not_taken_for_a_conflict(own_redis):
    """RQ repeats a conflict at once, and for ever."""
    with open_queue(own_redis.url, "trial").connection as client, client.pipeline() as pipeline:
        pipeline.watch("a")
        pipeline.multi()
        pipeline.set("a", 1)
        with refusing(own_redis, "maxmemory"), pytest.raises(WritesRefused):
            pipeline.execute()
