"""Takes the manual's screenshots again, from the demo's suite. Run it with `python -m scripts.take_screenshots`."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from tests.support import RedisServer
from tests.support.browser import INSTALLED, OFF_THE_NETWORK
from tests.support.mock_provider import Settings, serve_in_thread
from tokenfloor.sandbox.demo import DEMO_SETTINGS, write_demo

IMAGES = Path(__file__).resolve().parents[1] / "docs/images"
TOKENFLOOR = [sys.executable, "-m", "tokenfloor"]
LIVE_AFTER_MS = 22_000  # so that both runs are under way, and the charts have a line


def main() -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        write_demo(folder, stack.enter_context(serve_in_thread(Settings(**asdict(DEMO_SETTINGS)))).url)
        redis = stack.enter_context(RedisServer(durable=False))
        env = os.environ | {"TOKENFLOOR_HOME": str(folder), "TOKENFLOOR_REDIS_URL": redis.url}

        def start(command: str) -> subprocess.Popen[str]:
            options = {"cwd": folder, "env": env, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            process = stack.enter_context(subprocess.Popen([*TOKENFLOOR, *command.split()], text=True, **options))
            stack.callback(process.terminate)
            return process

        start("run suite.yaml --id demo").communicate()
        start("report demo --html demo.html").communicate()
        chromium = stack.enter_context(sync_playwright()).chromium
        browser = chromium.launch(
            executable_path=next(filter(None, map(shutil.which, INSTALLED))), args=OFF_THE_NETWORK
        )
        page = browser.new_page(viewport={"width": 1280, "height": 1120})
        page.goto(report := (folder / "demo.html").as_uri())
        page.screenshot(path=IMAGES / "report.png")
        page.set_viewport_size({"width": 1280, "height": 720})
        page.goto(f"{report}#/runs/demo/conversations/fare-ceiling")
        page.screenshot(path=IMAGES / "conversation.png")

        address = next(found[0] for line in start("serve --port 0").stdout if (found := re.search(r"http://\S+", line)))
        page.set_viewport_size({"width": 1280, "height": 900})
        page.goto(address)
        start("run suite.yaml --id nightly --repeats 5 --workers 1")
        start("run suite.yaml --id pull-request --repeats 2 --workers 1")
        page.wait_for_timeout(LIVE_AFTER_MS)
        page.screenshot(path=IMAGES / "live-page.png", full_page=True)


if __name__ == "__main__":
    main()
