"""What format version 1 stored opens whole, and what a later one stored is refused and left alone.

scripts/write_format_fixture.py wrote the fixture. If a change breaks a test here, mend the change, never the fixture.
"""

import json
import shutil
from collections import Counter
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch

import pytest
import redis
from typer.testing import CliRunner

import tokenfloor
from tests.support.in_process import load, play
from tests.support.project import PRICE, Project, config_for, suite_of
from tokenfloor.analysis.data import read_results
from tokenfloor.archive import HEAD_FILE, ROW_FILES, Archive, export, folder_of
from tokenfloor.cli import output
from tokenfloor.cli.app import build_app
from tokenfloor.core.errors import InputError
from tokenfloor.core.results import STATUSES
from tokenfloor.planning.planner import plan_to_freeze
from tokenfloor.runs.summary import summarise
from tokenfloor.spec.suite import load_suite
from tokenfloor.store import counters, keys
from tokenfloor.store.connection import connected
from tokenfloor.store.files import NewerFormat
from tokenfloor.store.run import RunStore
from tokenfloor.store.totals import pico
from tokenfloor_workers.tools import cassette
from tokenfloor_workers.tools.cassette import Result, comparable
from tokenfloor_workers.tools.replay_cursor import ReplayCursor, Use

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1"
ARCHIVE = FIXTURE / "archive"
EVERY_ARCHIVE = sorted(head.parent for head in FIXTURE.parent.glob(f"format-*/*/{HEAD_FILE}"))
EVERY_UNFINISHED_RUN = sorted(FIXTURE.parent.glob("format-*/unfinished-redis.json"))
HEAD = json.loads((ARCHIVE / HEAD_FILE).read_bytes())
REDIS = json.loads((FIXTURE / "redis.json").read_bytes())
MODELS = {name: {"key": "main", "name": name, "price": dict(PRICE)} for name in ("agent", "small", "grader")}


def rows_in(name, folder=ARCHIVE, version=1):
    stored = (folder / name).read_bytes()
    if version == 1:
        stored = stored.replace(b'"is_error":false', b'"is_error":null')  # how it wrote "no flag"
    return [json.loads(line) for line in stored.splitlines()]


def lost(stored, read, path=""):
    """The paths of what is stored and does not come back the same. A field may be added."""
    if isinstance(stored, dict) and isinstance(read, dict):
        if "from_turn" in stored and ".checks[" in path:  # format 1 gave each check the empty fields of other kinds
            stored = {name: value for name, value in stored.items() if name in read or value not in (None, [])}
        return [p for name in stored for p in lost(stored[name], read.get(name, ...), f"{path}.{name}")]
    if isinstance(stored, list) and isinstance(read, list) and len(stored) == len(read):
        return [p for n, pair in enumerate(zip(stored, read, strict=True)) for p in lost(*pair, f"{path}[{n}]")]
    return [] if stored == read else [path]


def cli(*arguments):
    with patch.object(output, "_document_begun", False):  # as in a new process
        return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)


def restore(client, stored):
    writers = {
        "string": lambda key, text: client.set(key, text.encode(errors="surrogateescape")),
        "hash": lambda key, fields: client.hset(key, mapping=fields),
        "list": lambda key, items: client.rpush(key, *items),
        "set": lambda key, members: client.sadd(key, *members),
        "zset": client.zadd,
    }
    for key, typed in json.loads(json.dumps(stored).replace("/project", str(FIXTURE))).items():
        ((kind, value),) = typed.items()
        writers[kind](key, value)


@pytest.fixture
def stored_redis(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        restore(client, REDIS)
        yield client


def test_a_field_that_is_dropped_or_changed_would_be_noticed():
    assert lost({"a": [{"b": None, "c": 1}]}, {"a": [{"c": 2, "new": 0}]}) == [".a[0].b", ".a[0].c"]


@pytest.mark.parametrize("folder", EVERY_ARCHIVE, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_every_field_of_an_archive_comes_back(folder):
    archive, head = Archive(folder), json.loads((folder / HEAD_FILE).read_bytes())
    parts = (archive.scenarios(), archive.outcomes(), archive.transcripts(), archive.ledger())
    for name, rows in zip(ROW_FILES.values(), parts, strict=True):
        stored = rows_in(name, folder, head["format_version"])
        assert lost(stored, [row.model_dump(mode="json") for row in rows], name) == []
    for name in ("manifest", "summary"):
        assert lost(head[name], getattr(archive, name).model_dump(mode="json"), name) == []


def test_only_in_format_1_does_a_false_error_flag_mean_no_flag(tmp_path):
    def flags(folder):
        turns = [transcript.turns[0] for transcript in Archive(folder).transcripts()]
        return [turn.result_of(turn.tool_calls[0]).is_error for turn in turns]

    assert flags(FIXTURE / "imported") == [None] * 3
    head = shutil.copytree(FIXTURE / "imported", tmp_path / "newer") / HEAD_FILE
    head.write_text(json.dumps(json.loads(head.read_bytes()) | {"format_version": 2}))
    assert flags(head.parent) == [False] * 3


@pytest.mark.parametrize(("name", "counts"), [("imported", [1, 1, 0, 1]), ("rejudged", [7, 4, 1, 0])])
def test_an_imported_and_a_rejudged_archive_are_reported(tmp_path, name, counts):
    report = json.loads(cli("report", FIXTURE / name, "--json", "--html", tmp_path / "page.html").stdout)
    assert [report["conversations"][status] for status in STATUSES] == counts
    assert "Troms" in (tmp_path / "page.html").read_text("utf-8")


def test_a_rejudged_archive_is_compared_with_its_source():
    rates = json.loads(cli("compare", f"{ARCHIVE}@full", f"{FIXTURE / 'rejudged'}@full", "--json").stdout)["pass_rate"]
    assert (rates["a"], rates["b"]) == pytest.approx((2 / 3, 2 / 3))


@pytest.mark.slow
def test_an_imported_archive_is_judged_again_into_format_2(tmp_path, sandbox, redis_url):
    (tmp_path / "rubric.txt").write_text("5: helpful. 1: not.")
    with Project(tmp_path, config_for(sandbox(), redis_url=redis_url)) as project:
        options = ("--id", "again", "--rubric", "rubric.txt", "--model", "judge", "--workers", 1, "--json")
        assert project.cli("judge", FIXTURE / "imported", *options).json["scores"]["scored"] == 3
        again = project.archive("again")
    assert json.loads((again.folder / HEAD_FILE).read_bytes())["format_version"] == 2
    assert list(again.transcripts()) == list(Archive(FIXTURE / "imported").transcripts())


def test_report_ledger_and_compare_open_it(tmp_path):
    shown = cli("report", ARCHIVE, "--json", "--html", tmp_path / "page.html", "--junit", tmp_path / "junit.xml")
    report = json.loads(shown.stdout)
    assert shown.exit_code == 1
    assert [report["conversations"][status] for status in ("passed", "failed", "errored")] == [7, 4, 1]
    for name in ("arms", "usage", "cost_usd", "roles", "scores", "evaluations", "gate"):
        assert lost(HEAD["summary"][name], report[name], name) == []
    for words in ("book price 610 is above 600", "Not today.", "Refunds are closed.", "fluency", "windowed"):
        assert words in (tmp_path / "page.html").read_text("utf-8")

    ledger = json.loads(cli("ledger", ARCHIVE, "--json").stdout)
    assert Counter(row["status"] for row in ledger) == {"ok": 92, "refused": 1, "error": 1}
    assert sum(row["cost_usd"] or 0 for row in ledger) == pytest.approx(report["cost_usd"])

    rates = json.loads(cli("compare", f"{ARCHIVE}@full", f"{ARCHIVE}@windowed", "--json").stdout)["pass_rate"]
    assert (rates["a"], rates["b"]) == pytest.approx((2 / 3, 2 / 3))


def test_the_ledgers_csv_keeps_its_columns_in_their_places():
    assert cli("ledger", ARCHIVE, "--csv").stdout.startswith(
        "attempt,at,conversation,turn,role,evaluator,model,key,status,input_tokens,cache_read_tokens,cache_write_tokens,"
        "output_tokens,cost_usd,uncached_cost_usd,estimated,reported,seconds,waited_seconds,http_status,detail,"
    )


@pytest.mark.parametrize("run", ["format-1/archive", "format-2/rated"])
def test_a_stored_calibration_is_in_the_report(home, run):
    folder = FIXTURE.parent / run
    kept = shutil.copytree(folder.parent / "calibrations", home / "calibrations")
    (turns,) = set(kept.iterdir()) - (verdicts := set(kept.glob("*-verdicts.json")))
    judge = json.loads(cli("report", folder, "--json").stdout)["judges"][0]
    assert lost(json.loads(turns.read_bytes())["calibration"], judge["calibration"]) == []
    assert bool(judge["corrected"]) == bool(verdicts)


def test_it_calibrates_a_plan(home, sandbox):
    config, _ = load(config_for(sandbox()) | {"models": MODELS})
    shutil.copytree(ARCHIVE, home / "runs" / "fixture")
    plan = plan_to_freeze(load_suite(FIXTURE / "suite.yaml", config), config)
    assert plan.calibrated_from == "fixture"
    assert plan.usage.input_tokens == pytest.approx(HEAD["summary"]["usage"]["input_tokens"], rel=0.2)

    (home / "runs" / "fixture" / HEAD_FILE).write_text(json.dumps(HEAD | {"format_version": 3}))
    plan = plan_to_freeze(load_suite(FIXTURE / "suite.yaml", config), config)
    assert plan.calibrated_from is None and "a newer version of tokenfloor archived it" in plan.notices[0]


def test_the_cassettes_play_back_and_are_written_again_as_they_were(tmp_path):
    for transcript in Archive(ARCHIVE).transcripts():
        tracks = cassette.read(FIXTURE / "cassettes", scenario := transcript.conversation.partition("@")[0])
        cursor, turn = ReplayCursor(tracks, "1", lambda tool: []), transcript.turns[0]
        for call in (call for call in turn.tool_calls if scenario != "refund"):
            kind = "lookup" if call.name == "fare" else "write"
            use = Use(call.name, comparable(call.arguments), kind, tracks[call.name].signature)
            use.outcome = cursor.find(use, reuse_last=False)
            assert use.outcome == Result(result=json.loads(turn.result_of(call).text))
            cursor.begin(use)
    for scenario in ("cheap", "dear"):
        cassette.add(tmp_path, scenario, cassette.read(FIXTURE / "cassettes", scenario))
        stored, again = (cassette.file_of(folder, scenario) for folder in (FIXTURE / "cassettes", tmp_path))
        assert lost(json.loads(stored.read_bytes())["tools"], json.loads(again.read_bytes())["tools"]) == []


async def test_its_redis_gives_the_same_archive_and_counters(stored_redis, redis_url):
    async with connected(redis_url) as db:
        manifest = await (run := RunStore(db, "fixture")).manifest()
        folder = await export(run, manifest, await summarise(run, manifest))
        usd = sum(count.amount for count in await counters.read(db) if count.name == "usd")
    for name in ROW_FILES.values():
        assert lost(rows_in(name), rows_in(name, folder, version=2), name) == []
    reworded = json.dumps(HEAD["summary"]).replace(  # a notice is put into words when the summary is made
        "was refused with no header to say why. By feel, it takes",
        "got 429s with no rate-limit headers. From those 429s, its rate limit is about",
    )
    summary = Archive(folder).summary
    assert lost(json.loads(reworded), summary.model_dump(mode="json")) == [".gate.reasons"]  # format 1 pooled the arms
    assert summary.gate.reasons == (
        "in arm 'full', the pass rate is 66.7%, which is under 90%",
        "in arm 'windowed', 4 of 6 passed, which is under 90%",
    )
    assert usd == pytest.approx(HEAD["summary"]["cost_usd"])


async def test_its_run_is_resumed_and_its_months_spend_is_found(stored_redis, redis_url, sandbox):
    created_at, spent = Archive(ARCHIVE).manifest.created_at, HEAD["summary"]["roles"].values()
    (credential,) = (key.removeprefix(keys.CREDENTIAL) for key in REDIS if key.startswith(keys.CREDENTIAL))
    assert stored_redis.get(keys.ACCOUNT + stored_redis.get(keys.CREDENTIAL + credential).decode())
    month = int(stored_redis.get(keys.month_spend(credential, created_at)))
    assert month == sum(pico(Decimal(str(role["cost_usd"]))) for role in spent)

    provider = sandbox()
    summary = (await play(redis_url, config_for(provider) | {"models": MODELS}, run_id="fixture")).summary
    assert (summary.conversations.done, summary.conversations.errored) == (12, 0)
    assert summary.usage.calls == HEAD["summary"]["usage"]["calls"] + len(provider.books.calls)


@pytest.mark.parametrize("stored", EVERY_UNFINISHED_RUN, ids=lambda path: path.parent.name)
async def test_a_turn_that_was_left_half_done_is_resumed_without_paying_again(redis_url, sandbox, stored):
    with redis.Redis.from_url(redis_url) as client:
        restore(client, json.loads(stored.read_bytes()))
    provider = sandbox()
    config = config_for(provider) | {
        "models": MODELS | {"claude": MODELS["agent"] | {"key": "second", "name": "claude"}}
    }
    config["keys"]["second"] = config_for(provider, "anthropic")["keys"]["main"]
    archive = await play(redis_url, config, run_id="unfinished")
    assert archive.summary.conversations.passed == 2
    assert len(provider.books.calls) == 2  # in each arm, only the call that was refused
    for transcript in archive.transcripts():
        assert [call.name for call in transcript.turns[1].tool_calls] == ["fare", "book"]


async def test_a_newer_archive_is_refused_and_never_replaced(stored_redis, redis_url, home):
    head = shutil.copytree(ARCHIVE, home / "runs" / "fixture") / HEAD_FILE
    head.write_text(newer := json.dumps(HEAD | {"format_version": 3}))
    with pytest.raises(NewerFormat, match=r"format version 3, and this tokenfloor reads up to 2.*upgrade"):
        Archive(head.parent)
    async with connected(redis_url) as db:
        manifest = await (run := RunStore(db, "fixture")).manifest()
        with pytest.raises(NewerFormat):
            await export(run, manifest, await summarise(run, manifest))
        assert (head.read_text(), await db.ttl(run.keys.ledger)) == (newer, -1)


async def test_a_newer_redis_is_refused_and_left_as_it_is(stored_redis, redis_url):
    def contents():
        return {key: stored_redis.dump(key) for key in stored_redis.scan_iter()}

    async with connected(redis_url) as db:
        assert stored_redis.set(keys.FORMAT, 3, get=True) == b"2"
        before = contents()
        with pytest.raises(NewerFormat, match=r"format version 3.*upgrade tokenfloor"):
            await RunStore(db, "fixture").open("queue", 0, [0], {})
    with pytest.raises(NewerFormat, match="Cannot use Redis at unix://"):
        async with connected(redis_url):
            pass
    assert contents() == before


async def test_a_redis_gets_its_version_with_its_first_run(sandbox, redis_url):
    await play(redis_url, config_for(sandbox()), suite_of())
    async with connected(redis_url) as db:
        assert await db.get(keys.FORMAT) == "2"


async def test_a_format_1_redis_is_upgraded_only_when_no_old_worker_is_playing_a_run(stored_redis, redis_url):
    stored_redis.hset(keys.RunKeys("fixture").run, mapping={"state": "running", "queue": "standing"})
    stored_redis.zadd(keys.workers("standing"), {"old:offer:500": stored_redis.time()[0] + 600})
    with pytest.raises(InputError, match=r"tokenfloor 0.1 is running fixture there.*stop the old workers"):
        async with connected(redis_url, lease_seconds=0):
            pass
    assert stored_redis.get(keys.FORMAT) == b"1"

    stored_redis.zadd(keys.workers("standing"), {"old:offer:500": stored_redis.time()[0] + 1.9})  # it was killed
    async with connected(redis_url) as db:
        assert await db.get(keys.FORMAT) == "2"


async def test_an_idle_old_worker_does_not_hold_up_the_upgrade(stored_redis, redis_url):
    queue = stored_redis.hget(keys.RunKeys("fixture").run, "queue").decode()
    stored_redis.zadd(keys.workers(queue), {"old:offer:500": stored_redis.time()[0] + 600})
    async with connected(redis_url) as db:
        assert await db.get(keys.FORMAT) == "2"


def test_an_old_archive_has_one_mean_score_wherever_it_is_shown():
    run_id = HEAD["manifest"]["run_id"]
    head = shutil.copytree(ARCHIVE, folder_of(run_id)) / HEAD_FILE
    head.write_text(
        json.dumps(HEAD | {"summary": HEAD["summary"] | {"scores": HEAD["summary"]["scores"] | {"mean": 1.23}}})
    )
    reported = read_results(Archive(head.parent)).summary.scores.mean

    assert reported not in (None, 1.23)
    assert json.loads(cli("runs", "--json").stdout)[0]["scores"]["mean"] == reported
    assert tokenfloor.list_runs()[0].scores.mean == tokenfloor.status(run_id).scores.mean == reported
    assert tokenfloor.wait(run_id).scores.mean == reported
