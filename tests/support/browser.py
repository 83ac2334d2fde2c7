"""Open a report in a real Chromium, offline."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

WIDE, NARROW = 1280, 375
_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")


@contextmanager
def open_report(path, width=WIDE):
    """Yield a Playwright page showing the file, after checking what must hold for every report.

    It requests nothing, logs no error, opens no dialog, holds no script, shows every image with a
    description, and does not scroll sideways on a wide screen or a narrow one.
    """
    executable = next(filter(None, map(shutil.which, _NAMES)), None)
    if executable is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("no Chromium was found on PATH")
    address, problems = Path(path).resolve().as_uri(), []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=executable) as browser:
        page = browser.new_context(offline=True).new_page()
        page.on("request", lambda request: request.url == address or problems.append(request.url))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.goto(address)
        assert page.locator("script").count() == 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.alt)")
        for size in (WIDE, NARROW, width):
            page.set_viewport_size({"width": size, "height": 900})
            assert page.evaluate("document.documentElement.scrollWidth") <= size, f"overflows at {size} px"
        yield page
    assert not problems
