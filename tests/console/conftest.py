"""Consoles as real processes, in Debian's Chromium or through plain requests."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright
from starlette.testclient import TestClient

from rtfed.console.guard import Address
from rtfed.console.serving import application

PATIENCE_MS = 120_000


@pytest.fixture(scope="module")
def browser():
    """Of one module only, since no other event loop can run beside Playwright's."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--no-proxy-server"])


@pytest.fixture
def open_page(browser):
    """`open_page(url)` is a tab on a small laptop. A script's error, or a request to another host, fails the test."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 680}) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        context.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        context.on("request", lambda one: one.url.startswith("http://127.0.0.1:") or faults.append(one.url))

        def opened(url):
            page = context.new_page()
            page.goto(url)
            return page

        yield opened
    assert faults == []


@pytest.fixture(scope="module")
def start_console(tmp_path_factory):
    """`start_console("client", home)` is the process, with the `url` that it printed. A traceback fails the tests."""
    log = tmp_path_factory.mktemp("consoles") / "log"
    direct = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    with ExitStack() as started, log.open("w") as errors:

        def start(party, home, *options):
            command = [sys.executable, "-m", "rtfed", party, "console", "--home", home, *options]
            process = subprocess.Popen(command, env=direct, stdout=subprocess.PIPE, stderr=errors, text=True)
            started.enter_context(process)
            started.callback(process.kill)
            process.url = next(word for line in process.stdout for word in line.split() if word.startswith("http"))
            return process

        yield start
    assert "Traceback" not in log.read_text()


@pytest.fixture
def visitor():
    """`visitor(console, home)` is an HTTP client of a console in this process. Its paths begin after the secret."""

    def new(console, home):
        address = Address(8000)
        origin = {"origin": f"http://127.0.0.1:{address.port}"}
        return TestClient(application(console, home, address), base_url=address.url, headers=origin)

    return new
