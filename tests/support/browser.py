"""A page in the Chromium that scripts/get-chromium finds or installs. Test modules import the fixture from here."""

import shutil
from pathlib import Path

import pytest

INSTALLED = ("google-chrome", "chromium", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome")
DOWNLOADED = Path(__file__).resolve().parents[2] / ".tools/browsers"
OFF_THE_NETWORK = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]


@pytest.fixture
def page(monkeypatch):
    """For tests that are not async. An uncaught error in the page fails the test."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := next(filter(None, map(shutil.which, INSTALLED)), None)):
        if not DOWNLOADED.is_dir():
            pytest.skip("needs Chromium, which scripts/get-chromium installs")
        monkeypatch.setenv("PLAYWRIGHT_BROWSERS_PATH", str(DOWNLOADED))
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=OFF_THE_NETWORK)
        opened, errors = browser.new_page(), []
        opened.on("pageerror", errors.append)
        yield opened
        browser.close()
    assert not errors
