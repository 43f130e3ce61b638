"""Epochs, leases and the journal, on the scripts themselves."""

from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

import pytest

from tests.support import eventually
from tests.support.in_process import load
from tests.support.project import config_for, suite_of
from tokenfloor.core.errors import Halted
from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.results import Outcome
from tokenfloor.core.transcript import Turn
from tokenfloor.runs import start
from tokenfloor.store import keys
from tokenfloor.store.checkpoint import Checkpoint
from tokenfloor.store.claim import ConversationClaim, renew
from tokenfloor.store.connection import connected
from tokenfloor.store.run import RunStore

CONFIG = config_for(SimpleNamespace(url="http://127.0.0.1"))  # no call is made
TURN_1 = Checkpoint(turns={1: Turn(number=1, user="Hello.", scripted=True, messages=())})
PASSED = Outcome(conversation="c", scenario="c", repeat=1, status="passed", ending={"by": "script", "reason": ""})


def row(attempt):
    call = {"conversation": "c", "turn": 1, "role": "agent", "model": "agent", "key": "main"}
    return LedgerRow(attempt=attempt, at=datetime.now(UTC), status="ok", cost_usd=Decimal("0.1"), **call)


async def started(db, run_id):
    config, suite = load(CONFIG, suite_of(3))
    store, manifest = RunStore(db, run_id), start.freeze(suite, config, run_id)
    await store.create(manifest, suite.scenarios)
    await start.start(store, manifest, "queue", 0)
    return store


@pytest.fixture
async def store(redis_url):
    async with connected(redis_url, lease_seconds=0.6) as db:
        yield await started(db, "trial")


async def release(store, count=1):
    return (await store.advance("queue", "rq:queue:queue", "job-", count, count)).released


async def test_a_stale_epoch_keeps_its_ledger_row_and_nothing_else(store):
    ((number, epoch),) = await release(store)
    stale = await ConversationClaim.claim(store, number, epoch)
    assert await ConversationClaim.claim(store, number, epoch) is None
    await start.start(store, await store.manifest(), "queue", 0)

    await stale.record(row("late"), stale.journal_field("agent:1", b"request"), "reply")
    with pytest.raises(Halted):
        await stale.save(TURN_1, [], {"turns": 1})
    await stale.finish(PASSED, 0)
    await stale.give_back()

    assert [entry.attempt async for entry in store.ledger()] == ["late"]
    assert await ConversationClaim.claim(store, number, epoch) is None
    released = await release(store, 9)
    assert [number for number, _ in released] == [0, 1, 2]
    assert await ConversationClaim.claim(store, *released[0])
    assert set(await store.conversation(0)) == {"claimed_epoch", "holder", "stalls"}
    assert (await store.totals())["passed"] == 0


async def test_a_write_that_is_repeated_after_an_outage_counts_once(store):
    claim = await ConversationClaim.claim(store, *(await release(store))[0])
    for _ in range(2):
        await claim.record(row("a"))
        await claim.save(TURN_1, [], {"turns": 1})
    for _ in range(2):
        await claim.finish(PASSED, 0)
    totals = await store.totals()
    assert [totals[name] for name in ("agent:calls", "agent:pico", "turns", "passed")] == [1, 10**11, 1, 1]


async def test_the_journal_tells_occurrences_apart_and_a_checkpoint_empties_only_its_step(store):
    claim = await ConversationClaim.claim(store, *(await release(store))[0])
    fields = [claim.journal_field(step, b"same") for step in ("agent:1", "agent:10", "agent:10")]
    for index, field in enumerate(fields):
        await claim.record(row(field), field, f"reply {index}")
    await claim.save(TURN_1, ["agent:1"])
    await claim.give_back()

    heir = await ConversationClaim.claim(store, *(await release(store))[0])
    found = [heir.journalled(heir.journal_field(step, b"same")) for step in ("agent:1", "agent:10", "agent:10")]
    assert found == [None, "reply 1", "reply 2"]


async def test_only_a_conversation_that_is_neither_renewed_nor_queued_is_taken_back(store):
    alive, dead, queued = await release(store, 3)
    living = await ConversationClaim.claim(store, *alive)
    await ConversationClaim.claim(store, *dead)
    await store.db.rpush("rq:queue:queue", "job-{}-{}".format(*queued))

    async def tick():
        await renew(store.db, store.keys.released, [living.member])
        return await release(store, 3)

    ((number, epoch),) = await eventually(tick)
    assert number == dead[0]
    assert (await ConversationClaim.claim(store, number, epoch)).stalled_deliveries == 1


async def test_the_list_of_runs_forgets_those_that_have_expired(store):
    await started(store.db, "kept")
    await store.set_lifetime(3, 0)
    await started(store.db, "new")
    assert await store.db.zrange(keys.RUNS, 0, -1) == ["kept", "new"]


async def test_a_value_that_is_saved_again_adds_its_sums_only_if_it_changed(store):
    claim = await ConversationClaim.claim(store, *(await release(store))[0])
    for calls in (1, 1, 2, 2):
        await claim.save(Checkpoint(cassette_calls={1: [("fare", "a1", 0, True)] * calls}), sums={"tool:replayed": 1})
    assert (await store.totals())["tool:replayed"] == 2


def test_a_checkpoint_is_stored_under_the_field_names_that_earlier_releases_wrote():
    fields = TURN_1.to_fields() | {
        "score:1": '{"turn":1,"score":null}',
        "ending": '{"by":"script","reason":"done"}',
        "end_state": "[]",
        "graded:1": "",
        "recap:2": '{"text": "Greetings."}',
        "tape:1": '[["fare", "a1", 0, true]]',
        "world": "w-1",
        "state": "{}",
        "written:1": '[{"role": "assistant"}]',
        "acted:1": "wrote a file",
        "carried_history:1": "None",
        "carried_history:2": "False",
        "memory_lost": "why",
        "memory_lost_after": "1",
    }
    checkpoint = Checkpoint.from_fields(fields | {"call:agent:1:ab:1": "{}", "stalls": "1", "taped:1:1": ""})
    assert "turn:1" in fields and checkpoint.to_fields() == fields
    assert (checkpoint.carried_history, checkpoint.memory_lost_after) == ({1: None, 2: False}, 1)
