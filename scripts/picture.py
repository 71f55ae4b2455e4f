"""Writes docs/overview.png: the dashboard's first screen, on the recorded example."""

from playwright.sync_api import sync_playwright

from tests.browser import launch
from tests.dashboard.user import DRAWN, started
from tests.shell import ROOT

if __name__ == "__main__":
    with sync_playwright() as playwright:
        screen = {"width": 1280, "height": 800}
        page = launch(playwright).new_page(viewport=screen, device_scale_factor=1.5)
        with started(page, "--example"):
            page.wait_for_selector(".finding .main-svg")
            page.wait_for_function(DRAWN)
            page.wait_for_selector("#progress [role=progressbar]", state="detached")
            page.screenshot(path=ROOT / "docs/overview.png")
