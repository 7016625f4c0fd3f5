import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.conftest import require

SCREENS = {
    "desktop-light": {"viewport": {"width": 1280, "height": 800}, "color_scheme": "light"},
    "phone-dark": {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark"},
    "desktop-dark": {"viewport": {"width": 1280, "height": 800}, "color_scheme": "dark"},
    "phone-light": {"viewport": {"width": 360, "height": 700}, "color_scheme": "light"},
}


@pytest.fixture(scope="module")
def browser():
    program = require(shutil.which("chromium"), "Chromium")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=offline)


@pytest.fixture(scope="module")
def shared_page(browser):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        yield context.new_page()


def shown_on(page, screen):
    page.set_viewport_size(screen["viewport"])
    page.emulate_media(color_scheme=screen["color_scheme"])
    return page


@pytest.fixture(params=list(SCREENS)[:2])
def page(shared_page, request):
    """What a page does is tried on two screens. How it looks is tried on all four, with `screens`."""
    return shown_on(shared_page, SCREENS[request.param])


@pytest.fixture
def screens(shared_page):
    return lambda: (shown_on(shared_page, screen) for screen in SCREENS.values())
