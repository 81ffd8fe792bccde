"""The parts of the dashboard, as an operator finds them."""

from playwright.sync_api import FrameLocator, Locator, Page, expect

from .http import HttpServer


def enter(page: Page, server: HttpServer, place: str = "") -> None:
    page.goto(f"{server.origin}/#token={server.token}")
    expect(page.get_by_role("link", name="napbox", exact=True)).to_be_visible()
    page.goto(f"{server.origin}/#/{place}")


def card(page: Page, name: str) -> Locator:
    return page.get_by_role("region", name=name, exact=True)


def button(within: Page | Locator, name: str) -> Locator:
    return within.get_by_role("button", name=name, exact=True)


def screen_in(page: Page) -> FrameLocator:
    return page.frame_locator("iframe").frame_locator("iframe")
