import shutil

import pytest
from jobs import DEADLINE
from viewed import page_text

OFFLINE = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"


@pytest.fixture(scope="module")  # no longer, since Playwright keeps an event loop running in this thread
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*OFFLINE.split(), "--no-first-run"])


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a run's page. The test fails if that logs an error, or asks for anything but itself."""
    context, troubles = browser.new_context(offline=True), []
    context.set_default_timeout(1000 * DEADLINE)

    def open_page(run):
        file, page = tmp_path / "opened.html", context.new_page()
        file.write_text(page_text(run), "utf-8")
        page.on("pageerror", troubles.append)
        page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        page.on("request", lambda request: request.url.startswith(("data:", file.as_uri())) or troubles.append(request))
        page.goto(file.as_uri())
        page.wait_for_selector("body[data-shown='0']")
        return page

    yield open_page
    context.close()
    assert not troubles
