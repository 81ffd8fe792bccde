"""The Chromium on `PATH`, without a window, driven by Playwright."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, BrowserType, expect, sync_playwright

from .support import PATIENCE, require

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def launch(kind: BrowserType, *flags: str) -> Browser:
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    require(program, "needs Chromium")
    return kind.launch(executable_path=program, args=[*QUIET, *flags])


@contextmanager
def chromium() -> Iterator[Browser]:
    """Playwright keeps an event loop running in this thread meanwhile, so hold it for no more than one module."""
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright, launch(playwright.chromium) as browser:
        yield browser
