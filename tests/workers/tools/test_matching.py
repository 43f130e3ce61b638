import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.cassettes import FREE_TEXT, measure
from tokenfloor.core.errors import CallFailed
from tokenfloor.spec.tools import Cassettes
from tokenfloor_workers.tools import cassette
from tokenfloor_workers.tools.cassette import Result, comparable, pooled
from tokenfloor_workers.tools.replay_cursor import ReplayCursor, Use

KINDS = {"get": "lookup", "weather": "steady"}
NOTHING = Cassettes().ignored


def use_of(tool, argument):
    return Use(tool, {"id": argument}, KINDS.get(tool, "write"))


def recording(*calls, take="1"):
    cursor = ReplayCursor({}, take, NOTHING)
    for tool, argument, result in calls:
        cursor.begin(use := use_of(tool, argument))
        use.outcome = result if isinstance(result, Result) else Result(result=result)
    return cursor.drain()[0]


def replayed(tracks, *calls, take="1"):
    cursor, results = ReplayCursor(tracks, take, NOTHING), []
    for tool, argument, *_ in calls:
        use = use_of(tool, argument)
        use.outcome, use.replayed = cursor.find(use, reuse_last=True), True
        if use.outcome is None:
            return [*results, "miss"]
        cursor.begin(use)
        results.append(use.outcome.error or use.outcome.result)
    return results


def test_a_lookup_is_answered_from_its_own_side_of_a_write():
    tracks = recording(("get", 1, "active"), ("get", 2, "active"), ("cancel", 1, "ok"), ("get", 1, "cancelled"))
    assert replayed(tracks, ("cancel", 1), ("get", 1)) == ["ok", "cancelled"]
    assert replayed(tracks, ("get", 2), ("get", 1), ("get", 1)) == ["active"] * 3
    assert replayed(tracks, ("cancel", 1), ("get", 2)) == ["ok", "miss"]


def test_writes_and_steady_lookups_match_in_any_order_but_a_write_only_as_often_as_recorded():
    tracks = recording(("weather", 1, "sun"), ("cancel", 1, "a"), ("cancel", 2, "b"), ("get", 1, "none left"))
    calls = ("cancel", 2), ("weather", 1), ("cancel", 1), ("get", 1), ("cancel", 1)
    assert replayed(tracks, *calls) == ["b", "sun", "a", "none left", "miss"]


def test_polling_and_retries_keep_their_sequence():
    busy = Result(error="busy")
    tracks = recording(("get", 1, "pending"), ("get", 1, "done"), ("pay", 1, busy), ("pay", 1, "paid"))
    assert replayed(tracks, *[("get", 1)] * 3, *[("pay", 1)] * 3) == ["pending", "done", "done", "busy", "paid", "miss"]


calls = st.lists(st.tuples(st.sampled_from(["get", "weather", "book"]), st.integers(0, 1), st.integers(0, 2)))


@given(st.lists(calls, min_size=1, max_size=4))
def test_each_take_in_a_pool_replays_as_it_was_recorded_whichever_came_first(takes):
    forwards, backwards = {}, {}
    recordings = [recording(*take, take=str(number)) for number, take in enumerate(takes)]
    for first, last in zip(recordings, reversed(recordings), strict=True):
        forwards, backwards = pooled(forwards, first), pooled(backwards, last)
    assert forwards == backwards
    for number, take in enumerate(takes):
        assert replayed(forwards, *take, take=str(number)) == [result for *_, result in take]


def test_parallel_calls_count_in_the_order_in_which_they_began():
    cursor = ReplayCursor({}, "1", NOTHING)
    cursor.begin(write := use_of("book", 1))
    cursor.begin(read := use_of("get", 1))
    read.outcome = Result(result="seen")
    write.outcome = Result(result="booked")
    assert replayed(cursor.drain()[0], ("book", 1), ("get", 1)) == ["booked", "seen"]


def test_ignored_arguments_may_be_nested():
    arguments = {"note": 1, "legs": [{"to": "LIS", "note": 2}], "who": {"note": 3, "age": 30.0}, "a.b": 4}
    kept = comparable(arguments, ["legs.note", "who.note", "a.b"])
    assert json.dumps(kept) == '{"legs": [{"to": "LIS"}], "note": 1, "who": {"age": 30}}'


def test_any_id_gets_a_file_of_its_own_inside_the_folder(tmp_path):
    ids = ["refund", "Refund", "../refund", "a/b", "a\\b", "nul", ".", "-rf", "退款", "返金", "x" * 200, "x" * 199]
    for name in ids:
        cassette.add(tmp_path, name, recording(("get", 1, name)))
    assert len({name.lower() for name in os.listdir(tmp_path)}) == len(ids)  # noqa: PTH208
    assert [replayed(cassette.read(tmp_path, name), ("get", 1))[0] for name in ids] == ids


def test_recording_the_same_again_in_another_order_changes_no_byte(tmp_path):
    lookups = [("get", 2, {"z": 1, "a": "é"}), ("weather", 1, None), ("get", 1, Result(error="gone"))]
    cassette.add(tmp_path, "one", recording(*lookups))
    before = (tmp_path / "one.json").read_text("utf-8")
    cassette.add(tmp_path, "one", recording(*reversed(lookups)))
    assert (tmp_path / "one.json").read_text("utf-8") == before
    assert json.dumps(replayed(cassette.read(tmp_path, "one"), ("get", 2))) == json.dumps([lookups[0][2]])


def test_writers_at_once_lose_nothing(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: cassette.add(tmp_path, "one", recording(("get", n, n), take=str(n))), range(40)))
    assert replayed(cassette.read(tmp_path, "one"), *[("get", n) for n in range(40)]) == list(range(40))


@pytest.mark.parametrize(("text", "cause"), [("<<<<<<< HEAD", "fix or delete"), ('{"format_version": 2}', "upgrade")])
def test_a_file_that_cannot_be_read_is_named_and_never_overwritten(tmp_path, text, cause):
    (tmp_path / "one.json").write_text(text)
    with pytest.raises(CallFailed, match=rf"one\.json.*{cause}"):
        cassette.add(tmp_path, "one", recording(("get", 1, 1)))
    assert (tmp_path / "one.json").read_text() == text


def test_real_trials_are_never_served_a_wrong_result(shared):
    trials = json.loads((shared / "data/tau-bench/gpt-4o-airline.json").read_bytes())
    counts = measure(trials, Cassettes(ignore=FREE_TEXT).ignored)
    assert [pool["wrong"] for pool in counts.values()] == [0, 0, 0]
    assert (counts["all four"]["missed"], counts["all four"]["served"]) == (0, 1164)
