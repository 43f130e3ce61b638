import json
import re
import signal
from urllib.request import HTTPCookieProcessor, build_opener

import pytest


@pytest.mark.slow
def test_with_web_the_demo_is_on_the_live_page_until_ctrl_c(project, wait_until, monkeypatch):
    monkeypatch.delenv("TOKENFLOOR_TOKEN", raising=False)
    with project.start("demo", "--web") as demo:
        try:
            printed = next(found[0] for line in demo.stderr if (found := re.search(r"http://\S+", line)))
            browser = build_opener(HTTPCookieProcessor())
            with browser.open(printed) as page:
                address = page.url

            def workers_are_playing():
                with browser.open(f"{address}live/overview") as response:
                    overview = json.load(response)
                return overview["allowances"] and overview["running"]

            assert wait_until(workers_are_playing, 60)[0]["suite"] == "orbit"
        finally:
            demo.send_signal(signal.SIGINT)
        assert "Traceback" not in demo.communicate()[1] and demo.returncode == 3
