import pytest
from playwright.sync_api import sync_playwright

from tests.browser import launch


@pytest.fixture(scope="module")
def tab():
    """One page for all of a file's tests, and the problems that it has had."""
    with sync_playwright() as playwright:
        page, problems = launch(playwright).new_page(), []
        page.on("console", lambda said: said.type == "error" and problems.append(said.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        local = ("http://127.0.0.1", "data:", "blob:", "file:")
        page.on("request", lambda asked: asked.url.startswith(local) or problems.append(asked.url))
        yield page, problems


@pytest.fixture
def page(tab):
    """Fails a test in which the console shows an error or the page asks another host."""
    page, problems = tab
    problems.clear()
    page.set_viewport_size({"width": 1280, "height": 800})
    page.emulate_media(color_scheme="light")
    yield page
    assert problems == []
