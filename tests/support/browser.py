"""A headless browser, for reading Temporal's web UI as an approver would."""

import shutil
import tempfile
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from playwright.sync_api import Error, sync_playwright

from tests.support.isolation import eventually
from tests.support.tools import need

_TEXT = "document.readyState == 'loading' ? '' : document.body?.innerText ?? ''"
_FLAGS = [
    "--no-sandbox",
    "--no-proxy-server",
    "--disable-gpu",
    # The browser's own background requests find no host.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def browser(width=1500, height=1400):
    """Yields a Playwright page that reaches loopback only. Use it from a test that is not async."""
    need("browser")
    with tempfile.TemporaryDirectory(prefix="backout-browser-") as home, sync_playwright() as tool:
        chromium = tool.chromium.launch(
            executable_path=shutil.which("chromium", path="/usr/bin"),
            args=_FLAGS,
            env={"HOME": home, "PATH": "/usr/bin:/bin"},
        )
        try:
            size = {"width": width, "height": height}
            page = chromium.new_page(viewport=size, reduced_motion="reduce")
            page.set_default_timeout(90_000)
            page.route(lambda url: urlsplit(url).hostname != "127.0.0.1", lambda r: r.abort())
            yield page
        finally:
            chromium.close()


def read(page, url, *wanted, tab=None):
    """Open the page, wait until it shows every wanted text, and return all that it shows.

    `tab` is one of a workflow's: "user-metadata" has Backout's tables, and "memo" the report.
    With no `url` it reads the page that is open.
    """
    if url:
        page.goto(url)
    if tab:
        page.locator(f'a[href*="/{tab}"]').first.click()
        page.wait_for_url(f"**/{tab}*")
    shown = ""

    def complete():
        nonlocal shown
        # The UI renders Markdown in frames of their own, and may replace one while it is read.
        with suppress(Error):
            shown = "\n".join(frame.evaluate(_TEXT) for frame in page.frames)
        shown = shown.replace("\N{NO-BREAK SPACE}", "")  # Backout pads its cells with these.
        return all(text in shown for text in wanted)

    try:
        eventually(complete, f"{wanted} at {url}")
    except AssertionError as error:
        raise AssertionError(f"{error}. It shows:\n{shown}") from None
    return shown
