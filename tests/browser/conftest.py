import os
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright
from processes import PATIENCE


@pytest.fixture(scope="session")
def browser():
    found = shutil.which(os.environ.get("CHROMIUM") or "chromium")
    if not found:
        pytest.exit("No Chromium was found. Put it on PATH, or set CHROMIUM to its path.", 1)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=["--disable-quic"])


@pytest.fixture(scope="module")
def page(browser):
    """A tab that cannot leave this machine. Trying to is a failure."""
    refused = []

    def refuse(route):
        refused.append(route.request.url)
        route.abort()

    with browser.new_context(viewport={"width": 1440, "height": 1000}) as context:
        context.set_default_timeout(1000 * PATIENCE)
        context.route(lambda url: urlsplit(url).hostname != "127.0.0.1", refuse)
        yield context.new_page()
    assert refused == []
