"""Real Chromium, and pages that note whatever a strict browser would complain of."""

import os
import re
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.harness import tool

PATIENCE_MS = int(os.environ.get("LAB_BROWSER_SECONDS", 60)) * 1000
DESKTOP = {"viewport": {"width": 1440, "height": 900}}
PHONE = {"viewport": {"width": 360, "height": 780}, "has_touch": True}
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=tool("chromium"), args=_FLAGS) as it,
    ):
        yield it


@contextmanager
def watched_page(browser, **options):
    """Fails on a script error, a breach of the Content-Security-Policy, a dialog, or a request to another host."""
    faults = []

    def note_message(message):
        # Refusals and lost connections are logged too, and some tests cause them.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def note_request(request):
        if not request.url.removeprefix("blob:").startswith("http://127.0.0.1:"):
            faults.append(f"asked for {request.url}")

    with browser.new_context(**{**DESKTOP, **options}) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("console", note_message)
        page.on("request", note_request)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: (faults.append(f"dialog: {dialog.message}"), dialog.dismiss()))
        yield page
    assert faults == []


def free_count(page, model):
    """The large figure of a model's row on Now."""
    return page.get_by_role("row", name=model, exact=True).locator(".free-count")


class SlowServer:
    """Keeps the requests whose URL matches `pattern` from reaching the server, until `release`."""

    def __init__(self, page, pattern):
        self._page, self._waiting = page, []
        page.route(re.compile(pattern), self._hold)

    def _hold(self, route):
        if self._waiting is None:
            route.continue_()
        else:
            self._waiting.append(route)

    def release(self):
        waiting, self._waiting = self._waiting, None
        for route in waiting:
            route.continue_()


def saved(page, button):
    """The download that a click on `button` starts."""
    with page.expect_download() as download:
        button.click()
    return download.value


def settled(page):
    """Waits until every question of the page has been answered."""
    expect(page.locator("h1")).to_be_visible()
    expect(page.locator(".loading, [aria-busy=true]")).to_have_count(0)
