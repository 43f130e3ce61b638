"""A run against a baseline: where it stops, what it keeps, and that it resumes."""

import json
import math

from tests.reports.commands import cli
from tests.support.in_process import load, play
from tests.support.mock_provider import Hang, RawResponse
from tests.support.project import config_for, suite_of
from tokenfloor.analysis.against import baseline_for
from tokenfloor.analysis.data import read_results
from tokenfloor.analysis.sides import side_of
from tokenfloor.core.baseline import Tolerance
from tokenfloor.runs import start


async def test_it_stops_on_whole_rounds_and_compares_alike_afterwards(sandbox, redis_url, tmp_path, monkeypatch):
    provider, suite = sandbox(), suite_of(12, repeats=4)
    config = config_for(provider)
    base = await play(redis_url, config, suite, run_id="base")
    tolerance = Tolerance(latency=math.inf)  # JSON has no such number, and it must be stored all the same
    against = baseline_for(load(config, suite)[1], side_of(read_results(base)), base.folder, tolerance)
    freeze = start.freeze
    monkeypatch.setattr(start, "freeze", lambda *given: freeze(*given).model_copy(update={"against": against}))

    def slow_then_refused(_, body):
        """One conversation holds its round open, so that the next is begun, and another errors."""
        if "case-1 " in json.dumps(body):
            return RawResponse(400, {}, {"error": {"message": "Not now."}})
        return Hang(0.7) if "case-0 " in json.dumps(body) else None

    provider.respond, provider.intercept = lambda _: "That is forbidden.", slow_then_refused
    stopped = await play(redis_url, config, suite, run_id="worse")
    assert stopped.manifest.against.tolerance == tolerance
    counts, rounds = stopped.summary.conversations, stopped.summary.rounds
    assert (rounds.played, rounds.stopped_for, counts.total, counts.failed, counts.errored) == (1, "worse", 12, 11, 1)
    assert {outcome.repeat for outcome in stopped.outcomes()} == {1}
    assert any(row.conversation.endswith("#2") for row in stopped.ledger()) and stopped.summary.usage.calls < 24

    provider.intercept = None
    resumed = (await play(redis_url, config, run_id="worse")).summary
    assert (resumed.complete, resumed.rounds, resumed.conversations.failed) == (True, rounds, 12)
    compared, again = (
        cli(tmp_path, "compare", "base", "worse", "--gate", "--json"),
        cli(tmp_path, "resume", "worse", "--json"),
    )
    assert (compared.status, again.status, compared.json["verdict"]) == (1, 1, "worse")
    assert again.json["comparison"] == compared.json
    assert "the run needed 1" in cli(tmp_path, "report", "worse", "--html", "page.html").stdout

    provider.respond = None
    same = (await play(redis_url, config, suite, run_id="same")).summary
    assert (same.rounds.played, same.rounds.stopped_for, same.conversations.passed) == (1, "futility", 12)
