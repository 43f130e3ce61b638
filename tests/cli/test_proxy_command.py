"""`tokenfloor proxy`, by itself and around a command."""

import json
import signal
import sys
import urllib.request

import pytest

from tests.support.books import assert_books_agree, leaked_keys
from tests.support.project import SECRET, Project, config_for
from tests.support.waiting import wait_until

CLIENT = """
import json, os, sys, urllib.request
body = json.dumps({"model": "agent", "messages": [{"role": "user", "content": "Hello"}]}).encode()
headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
urllib.request.urlopen(urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers))
print(json.dumps(dict(os.environ)))
sys.exit(7)
"""


def test_a_command_is_billed_never_holds_the_secret_and_gives_its_exit_status(sandbox, redis_url, tmp_path):
    provider = sandbox()
    with Project(tmp_path, config_for(provider, redis_url=redis_url)) as project:
        missing = project.cli("proxy", "--", "no-such-program")
        assert (missing.status, "no program 'no-such-program'" in missing.stderr) == (2, True)

        ran = project.cli("proxy", "--id", "trial", "--", sys.executable, "-c", CLIENT, "--help")
        assert ran.status == 7, ran.stderr
        assert "OPENAI_BASE_URL" in ran.json
        assert SECRET not in ran.stdout
        assert "trial (proxy): finished" in ran.stderr
        assert "tokenfloor ledger trial" in ran.stderr
        assert_books_agree(project.archive(), provider)
        assert "is a proxy" in project.cli("report", "trial").stderr
        assert leaked_keys(redis_url) == []


@pytest.mark.slow
def test_a_standing_proxy_shows_as_a_run_and_goes_on_under_its_id(sandbox, redis_url, tmp_path):
    provider = sandbox()
    with Project(tmp_path, config_for(provider, redis_url=redis_url)) as project:
        for calls in (1, 2):
            proxy = project.start("proxy", "--port", 0, "--id", "trial")
            wait_until(lambda started=proxy: "OPENAI_BASE_URL" in started.stdout, 60)
            shown = dict(line.removeprefix("export ").replace('"', "").split("=") for line in proxy.stdout.splitlines())
            body = json.dumps({"model": "agent", "messages": [{"role": "user", "content": "Hello"}]}).encode()
            headers = {"api-key": shown["OPENAI_API_KEY"]}
            url = shown["OPENAI_BASE_URL"] + "/chat/completions"
            urllib.request.urlopen(urllib.request.Request(url, body, headers)).close()

            status = project.cli("status", "trial", "--json").json
            assert (status["state"], status["proxy"], status["usage"]["calls"]) == ("running", True, calls)
            assert len(project.cli("ledger", "trial", "--json").json) == calls
            proxy.signal_group(signal.SIGINT)
            assert proxy.wait().status == 0, proxy.stderr
        assert_books_agree(project.archive(), provider)
