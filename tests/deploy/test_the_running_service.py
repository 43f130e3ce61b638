"""One deployment and one long run, watched by Prometheus and in Chromium. The last test stops them."""

import json
import math
import re
import subprocess
from contextlib import suppress
from urllib.error import URLError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import pytest

from tests.deploy.stack import ALERTS, DASHBOARD, ROOT, SECRETS, Stack, program
from tests.support.browser import page  # noqa: F401
from tests.support.project import scripted, suite_of
from tests.support.waiting import wait_until
from tests.web.rig import Scrape

BEARER = {"Authorization": f"Bearer {SECRETS['TOKENFLOOR_TOKEN']}"}
MARKUP = '<img src="x" onerror="document.title=1"><b id="bold">bold</b>'
FAILING = scripted("failing", script={1: MARKUP, 2: "Go on."}, checks=[{"contains": f"{MARKUP} never said"}])
# About 2,000 tokens a call: the full bucket is gone in a few seconds, and the run then lasts for minutes.
LONG = suite_of([FAILING, *(scripted(f"long-{n}", turns=60) for n in range(6))], agent={"system": "You help. " * 800})


def get(url, headers=None):
    """None when it is refused."""
    with suppress(URLError), urlopen(Request(url, headers=headers or {})) as response:
        return response.read().decode()
    return None


def submit(stack, run_id, suite):
    body = json.dumps({"id": run_id, "suite": suite}).encode()
    urlopen(Request(f"{stack.url('8750')}/api/runs", body, BEARER | {"Content-Type": "application/json"})).close()


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    prometheus = program("prometheus")
    with Stack(tmp_path_factory.mktemp("stack"), TOKENFLOOR_LOG_FORMAT="json") as stack:
        stack.start("prometheus", before=[prometheus], replacing={"scrape_interval: 5s": "scrape_interval: 1s"})
        stack.start("redis", after=["--bind", "127.0.0.1"])
        wait_until(lambda: stack.is_healthy("redis"))
        for name in ("sandbox", "worker", "serve"):
            stack.start(name)
        wait_until(lambda: "capacity" in (get(f"{stack.url('8750')}/api/workers", BEARER) or ""), 60)
        for name in ("sandbox", "worker", "serve"):
            wait_until(lambda name=name: stack.is_healthy(name), 60)
        submit(stack, "long", LONG)
        yield stack


@pytest.mark.slow
def test_the_page_follows_the_run_down_to_a_transcript(stack, page):  # noqa: F811
    address, asked, complaints = stack.url("8750"), [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: "Content Security Policy" in message.text and complaints.append(message.text))
    page.goto(address)
    page.fill("#token", "wrong")
    page.click("button")
    page.wait_for_selector("#error:has-text('not this server')")
    page.fill("#token", SECRETS["TOKENFLOOR_TOKEN"])
    page.click("button")

    page.wait_for_selector("#sentence:has-text('200,000 tokens a minute on key sandbox sets the pace')")
    # A plan that is a guess gives no time left, so the page has one only after up to 30 s of the run.
    page.wait_for_selector("h1:has-text('Ends in about')", timeout=60_000)
    assert page.inner_text("#workers") == "1"
    saturation = page.locator(".chart", has_text="Saturation of key sandbox").locator(".trace").last
    assert "L" in saturation.get_attribute("d")
    against_the_plan = r"Time\s+[\d.]+ .*guessed\s+Floor\s+[\d.]+ .*guessed\s+Cost\s+\$0\.\d+\s+of \$[\d.]+ guessed"
    before = page.inner_text(".measures")
    assert re.search(against_the_plan, before, re.DOTALL)
    wait_until(lambda: page.inner_text(".measures") != before)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.click(".run h3 a")
    page.click("nav a:has-text('Failed 1')")
    page.wait_for_selector("nav a[aria-current]:has-text('Failed')")
    assert "<img" in page.inner_text("td.why")
    page.click(".rows tbody a")
    assert page.inner_text(".step.user p") == MARKUP
    assert page.locator("main img, #bold").count() == 0

    page.click("nav >> text=Plan")
    page.wait_for_selector("#roles td")
    assert all(url.startswith(address) for url in asked) and not complaints


def test_prometheus_has_data_for_every_query_of_the_dashboard(stack):
    def has_data(query):
        asked = urlencode({"query": re.sub(r"\$__\w+", "1m", query)})
        answer = get(f"{stack.url('9090')}/api/v1/query?{asked}")
        return answer and any(not math.isnan(float(r["value"][1])) for r in json.loads(answer)["data"]["result"])

    for query in (target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]):
        wait_until(lambda query=query: has_data(query), 40)
    assert "TokenfloorStalled" in get(f"{stack.url('9090')}/api/v1/rules")


def test_promtool_passes_the_metrics_and_they_are_those_that_the_alerts_and_the_manual_name(stack):
    assert get(f"{stack.url('8750')}/metrics") is None
    wait_until(lambda: "tokenfloor_run_binding{" in get(f"{stack.url('8750')}/metrics", BEARER))
    metrics = get(f"{stack.url('8750')}/metrics", BEARER)
    linted = subprocess.run([program("promtool"), "check", "metrics"], input=metrics, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stderr
    assert set(re.findall(r"tokenfloor_\w+", ALERTS.read_text())) <= {s.name for s in Scrape(metrics).samples}
    manual = (ROOT / "docs/reference/http-api.md").read_text("utf-8")
    assert set(re.findall(r"`(tokenfloor_\w+)", manual)) == set(re.findall(r"# TYPE (\w+)", metrics))


def test_the_manuals_suite_is_archived_and_then_sigterm_drains_the_worker(stack):
    submit(stack, "first", (ROOT / "deploy/suite.yaml").read_text("utf-8"))
    wait_until(stack.path("serve", "/var/lib/tokenfloor/runs/first/run.json").exists, 40)
    assert json.loads(get(f"{stack.url('8750')}/api/runs/first", BEARER))["gate"]["passed"]
    assert (stack.path("redis", "/data") / "appendonlydir").exists()

    for name in ("worker", "serve"):
        stack.processes[name].terminate()
        assert stack.processes[name].wait(30) == 0, stack.log(name)
    assert not stack.is_healthy("worker") and not stack.is_healthy("serve")
    said = [json.loads(line)["message"] for name in ("worker", "serve") for line in stack.log(name).splitlines()]
    assert any("Waiting for the calls in flight" in message for message in said)
    assert not any(secret in message for secret in SECRETS.values() for message in said)
