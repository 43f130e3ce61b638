"""What a run leaves on disk and in Redis."""

import shutil

import pytest

from tests.support.books import leaked_keys
from tests.support.in_process import load, play, playing
from tests.support.mock_provider import Hang, RawResponse
from tests.support.project import config_for, suite_of
from tokenfloor.archive import COMPLETE_SECONDS, RESUMABLE_SECONDS, Archive, check_run_id, export
from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.runs import start
from tokenfloor.store import keys
from tokenfloor.store.connection import connected


@pytest.fixture
async def archive(sandbox, redis_url):
    return await play(redis_url, config_for(sandbox(tokens_per_minute=10**6)), suite_of(3, 2), workers=2)


async def test_an_archive_can_be_moved_and_redis_keeps_nothing_for_ever(archive, redis_url, tmp_path):
    moved = Archive(shutil.move(archive.folder, tmp_path / "baseline"))
    assert moved.summary == archive.summary
    parts = (moved.scenarios(), moved.outcomes(), moved.transcripts(), moved.ledger())
    assert [len(list(rows)) for rows in parts] == [3, 3, 3, 6]
    assert leaked_keys(redis_url) == []


async def test_a_damaged_archive_is_refused_by_name(archive):
    with (archive.folder / "ledger.jsonl").open("a") as ledger:
        ledger.write('{"attempt": ')
    with pytest.raises(InputError, match=r"ledger.jsonl:7: the archive is damaged"):
        list(archive.ledger())
    for name, rows in (("outcomes", archive.outcomes), ("ledger", archive.ledger), ("scenarios", archive.scenarios)):
        path = archive.folder / f"{name}.jsonl"
        path.write_text(path.read_text().splitlines()[0])
        with pytest.raises(InputError, match=rf"{name}.jsonl: the archive is damaged: it has 1 of"):
            list(rows())
    head = archive.folder / "run.json"
    for text, complaint in (('{"format_version": 1}', "manifest: Field required"), ("[]", "no format_version")):
        head.write_text(text)
        with pytest.raises(InputError, match=f"not a run's archive: .*{complaint}"):
            Archive(archive.folder)


async def test_a_run_expires_only_once_archived_and_later_if_it_can_be_resumed(sandbox, redis_url):
    provider = sandbox(intercept=lambda number, body: RawResponse(400) if number == 1 else Hang(0.3))
    outcomes = keys.RunKeys("trial").manifest
    async with connected(redis_url) as db:
        await play(redis_url, config_for(provider), suite_of())
        assert COMPLETE_SECONDS < await db.ttl(outcomes) <= RESUMABLE_SECONDS
        async with playing(redis_url, config_for(provider)) as run:
            await export(run.store, run.manifest, await run.summary())
            assert await db.ttl(outcomes) == -1
            await run.ended()
        assert 0 < await db.ttl(outcomes) <= COMPLETE_SECONDS


async def test_an_archive_that_cannot_be_written_leaves_the_run_in_redis(sandbox, redis_url, home):
    (home / "runs").write_text("in the way")
    with pytest.raises(TokenfloorError, match=r"Cannot write the archive.*resume trial"):
        await play(redis_url, config_for(sandbox()), suite_of())
    assert keys.RunKeys("trial").outcomes in leaked_keys(redis_url)


@pytest.mark.parametrize("run_id", ["", "../up", "a:manifest", "a b", "a\n", "x" * 101])
def test_an_id_that_could_name_another_folder_or_key_is_refused(run_id):
    with pytest.raises(InputError, match="cannot be a run's id"):
        check_run_id(run_id)


async def test_a_run_does_not_go_on_with_another_model(archive, sandbox):
    config = config_for(sandbox())
    config["models"]["agent"]["name"] = "newer"
    with pytest.raises(InputError, match="needs model 'agent' to be 'agent'"):
        start.check_models(archive.manifest, load(config)[0])
