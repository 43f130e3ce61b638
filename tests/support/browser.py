"""A page in the Chromium that is on PATH. A test module imports the `page` fixture from here."""

import shutil

import pytest

OFF_THE_NETWORK = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]


@pytest.fixture
def page():
    """For tests that are not async. An uncaught error in the page fails the test."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=OFF_THE_NETWORK)
        opened, errors = browser.new_page(), []
        opened.on("pageerror", errors.append)
        yield opened
        browser.close()
    assert not errors
