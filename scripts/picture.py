"""Writes docs/overview.png: the dashboard's first screen, on the recorded example."""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from rnnbench.store.location import DEFAULT_RESULTS
from tests.browser import launch
from tests.dashboard.user import DRAWN, started
from tests.shell import ROOT

if __name__ == "__main__":
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as project:
        # As a project's own results, so that no command names a folder of this machine.
        shutil.copytree(ROOT / "dashboard/example", Path(project, DEFAULT_RESULTS))
        screen = {"width": 1280, "height": 800}
        page = launch(playwright).new_page(viewport=screen, device_scale_factor=1.5)
        with started(page, cwd=project):
            page.wait_for_selector(".finding .main-svg")
            page.wait_for_function(DRAWN)
            page.wait_for_selector("#progress [role=progressbar]", state="detached")
            page.screenshot(path=ROOT / "docs/overview.png")
