"""Uses the dashboard as a person would, in a real browser."""

import subprocess
import threading
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

from playwright.sync_api import expect
from rnnbench.dashboard.app import create_app
from werkzeug.serving import make_server

from tests.shell import BIN

expect.set_options(timeout=30_000)
DRAWN = """() => !document.querySelector("[data-dash-is-loading] main, main[data-dash-is-loading]")
    && !document.querySelector(".waiting, .dash-graph--pending")
    && [...document.querySelectorAll(".chart")].every((own) => own.querySelector(".main-svg"))"""


@contextmanager
def served(page, folder, search=""):
    """In this process, which has imported the dashboard already."""
    server = make_server("127.0.0.1", 0, create_app(folder), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        _open(page, f"http://127.0.0.1:{server.port}/{search}")
        yield
    finally:
        page.goto("about:blank")
        server.shutdown()


@contextmanager
def started(page, *arguments, cwd=None):
    command = [BIN / "rnnbench", "dashboard", *arguments, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=cwd) as server:
        try:
            _open(page, server.stdout.readline().split()[1])
            yield
        finally:
            page.goto("about:blank")
            server.terminate()


def _open(page, address):
    page.goto(address, timeout=90_000)
    expect(page.locator("nav .here")).to_be_visible(timeout=90_000)
    expect(page.get_by_text("Looking through the history")).to_have_count(0, timeout=90_000)


@contextmanager
def new_page(page):
    """Waits for the page to which the actions inside lead."""
    with page.expect_response(
        lambda answer: '"output":"..view-' in (answer.request.post_data or "")
    ):
        yield
    page.wait_for_function(DRAWN)


def visit(page, link):
    """Follows a link, without loading the scripts again."""
    if page.evaluate("(link) => new URL(link, location).href !== location.href", link):
        with new_page(page):
            page.evaluate("(link) => rnnbench.go(link)", link)


def click(page, target):
    with new_page(page):
        target.click()


def open_view(page, name):
    click(page, page.get_by_role("navigation").get_by_text(name))
    expect(page.locator("nav .here")).to_have_text(name)


def picker(page, name):
    return page.locator(f'[id="picker-{name}"] input').first


def choose(page, name, option):
    picker(page, name).click()
    click(page, page.get_by_role("option", name=option, exact=True))
    expect(picker(page, name)).to_have_value(option)


def query(page):
    return dict(parse_qsl(urlsplit(page.evaluate("location.href")).query))


def traces(page):
    """What the first chart draws, without bands and rings."""
    return page.evaluate(
        """document.querySelector(".js-plotly-plot").data.filter((own) => own.meta).map(
            ({ hovertext, customdata, ...drawn }) => drawn)"""
    )


def colliding(page, selector):
    """Whether two level labels overlap. plotly turns those that would."""
    boxes = page.locator(selector).evaluate_all(
        """(all) => all.filter((own) => !/rotate\\([^0]/.test(own.getAttribute("transform")))
            .map((own) => own.getBoundingClientRect()).map((box) => [box.left, box.right])"""
    )
    return any(left[1] > right[0] for left, right in zip(sorted(boxes), sorted(boxes)[1:]))
