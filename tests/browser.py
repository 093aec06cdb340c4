"""A real browser for the tests of pages. Import the `browser` fixture where it is needed."""

import os
import shutil

import pytest

from tests.services import require

_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1200,900",
]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Headless Chromium under Selenium. `get_log("browser")` gives its console's messages."""
    from selenium import webdriver

    chromium = shutil.which("chromium-browser") or require("chromium")
    chromedriver = require("chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in *_FLAGS, f"--user-data-dir={tmp_path_factory.mktemp('chromium')}":
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root with its sandbox.
    # Given the driver's path, Selenium does not call its Manager, which would download one.
    with webdriver.Chrome(options, webdriver.ChromeService(chromedriver)) as driver:
        yield driver
