import io
import socket
import subprocess
from contextlib import contextmanager

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from rnnbench.dashboard.app import create_app

from rnnbench import load_results
from tests.browser import launch
from tests.histories import SERIES, commit_id, entry, store, store_large, store_lengths
from tests.shell import BIN, ROOT, rnnbench

EXAMPLE = ROOT / "dashboard/example"
HOSTILE = '<img src=x onerror="window.hit=1"></script><a href="https://example.org">x</a>'
expect.set_options(timeout=30_000)


@pytest.fixture
def page():
    """Fails a test in which the console shows an error or the page asks another host."""
    with sync_playwright() as playwright:
        page, problems = launch(playwright).new_page(), []
        page.on(
            "console", lambda message: message.type == "error" and problems.append(message.text)
        )
        page.on("pageerror", lambda error: problems.append(str(error)))
        local = ("http://127.0.0.1", "data:", "blob:", "file:")
        page.on(
            "request", lambda request: request.url.startswith(local) or problems.append(request.url)
        )
        yield page
        assert problems == []


@contextmanager
def served(page, *arguments):
    command = [BIN / "rnnbench", "dashboard", *arguments, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[1]
            page.goto(address)
            yield address
            page.goto("about:blank")
        finally:
            server.terminate()


def open_view(page, name):
    page.get_by_role("navigation").get_by_text(name).click()
    expect(page.locator("nav .here")).to_have_text(name)


def choose(page, name, option):
    page.locator(f".param-{name} input").first.click()
    page.get_by_role("option", name=option, exact=True).click()
    expect(page.locator(f".param-{name} input").first).to_have_value(option)


def test_every_view_on_the_recorded_results(page):
    with served(page, "--example"):
        expect(page.locator("h1")).to_contain_text("The latest run")
        expect(page.locator(".finding .js-plotly-plot").first).to_be_visible()

        open_view(page, "Trends")
        choose(page, "cell", "gru")
        expect(page.locator(".card h2")).to_contain_text("gru")
        page.go_back()
        expect(page.locator(".card h2")).to_contain_text("lstm")
        page.go_forward()
        page.reload()
        expect(page.locator(".card h2")).to_contain_text("gru")
        page.locator(".scatterlayer .point").first.click(force=True)
        expect(page.get_by_text("Raw samples: training step")).to_be_visible()

        open_view(page, "Verdicts")
        expect(page.locator("th").nth(1)).to_contain_text("1.13.1")
        page.get_by_role("row").filter(has_text="autocast-cells").get_by_role("link").last.click()
        expect(page.get_by_text("Sum the weight gradients in float32")).to_be_visible()
        expect(page.get_by_text("Error along time")).to_be_visible()

        open_view(page, "Speed and error")
        expect(page.get_by_text("★ fastest correct")).to_have_count(1)

        open_view(page, "Compare")
        expect(page.get_by_text("Changed verdicts")).to_be_visible()
        page.set_viewport_size({"width": 400, "height": 800})
        open_view(page, "Overview")
        page.wait_for_function("document.documentElement.scrollWidth <= 400")


def test_the_download_is_exactly_the_filtered_rows(page):
    rows = load_results(EXAMPLE)
    wanted = rows[(rows["cell"] == "gru") & rows["variant"].str.contains("cast")]
    with served(page, "--example"):
        open_view(page, "Data")
        choose(page, "cell", "gru")
        expect(page.locator("#row-count")).to_have_text(f"{(rows['cell'] == 'gru').sum():,} rows")
        page.get_by_label("variant Filter Input").fill("cast")
        expect(page.locator("#row-count")).to_have_text(f"{len(wanted)} rows")
        page.locator(".ag-header-cell-text", has_text="value").click()
        page.wait_for_url("**sort=*")
        page.reload()
        expect(page.locator("#row-count")).to_have_text(f"{len(wanted)} rows")
        with page.expect_download() as download:
            page.get_by_text("Download these rows").click()
        got = pd.read_csv(download.value.path())
        page.locator(".ag-row .ag-cell").first.dblclick()
        expect(page.locator("nav .here")).to_have_text("Detail")
    assert sorted(got["params"]) == sorted(wanted["params"])
    assert got["value"].dropna().tolist() == sorted(wanted["value"].dropna())


def test_new_results_appear_and_stored_text_stays_text(page, tmp_path):
    with served(page, tmp_path):
        expect(page.locator("h1")).to_have_text("No results yet.")
        store(tmp_path, 0, [entry(drift=0.0)])
        expect(page.locator("h1")).to_contain_text(commit_id(0)[:8])
        expect(page.locator(".y2tick").first).to_have_text("0")
        for name in ("Trends", "Verdicts", "Speed and error", "Compare", "Overview"):
            open_view(page, name)
            expect(page.locator(".command").first).to_be_visible()
        store(tmp_path, 1, [entry(SERIES, verdict="error", reason=HOSTILE)], subject=HOSTILE)
        (tmp_path / "box/broken.json").write_text("{")
        expect(page.locator(".notice")).to_contain_text("broken.json")
        expect(page.locator(".finding .reason")).to_have_text(HOSTILE)
        assert page.evaluate("window.hit") is None
    rnnbench("report", tmp_path, "--html", tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator(".finding .js-plotly-plot")).to_be_visible()
    expect(page.locator(".finding .reason")).to_have_text(HOSTILE)
    assert page.evaluate("window.hit") is None


def test_another_projects_results(page, tmp_path):
    store_large(tmp_path, [commit_id(number) for number in range(36)], benchmarks=4)
    with served(page, tmp_path):
        expect(page.locator(".finding").first).to_contain_text("slower")
        expect(page.locator("nav a")).to_have_text(["Overview", "Trends", "Compare", "Data"])
        open_view(page, "Trends")
        choose(page, r"p\.kind", "int")
        expect(page.locator(".legendtext", has_text="size=")).to_have_count(4)
        open_view(page, "Compare")
        expect(page.locator("h1")).to_contain_text("32 comparisons")
        open_view(page, "Data")
        expect(page.locator("#row-count")).to_have_text("1,152 rows")


def test_forms_over_length_and_any_package_as_the_axis(page, tmp_path):
    store_lengths(tmp_path, {"stepwise": [1, 16, 64, 256], "chunked": [20, 20, 21, 32]})
    for fla, triton, error in (("0.9.0", "3.7.1", 2e-7), ("0.10.0", "3.9.0", 4e-6)):
        kernel = entry("gla/fla/length-64/float32/cpu", grad_error=error, interpret_triton=True)
        store(tmp_path, 0, [kernel], pins={"fla-core": fla, "triton": triton})
    with served(page, tmp_path) as address:
        expect(page.locator(".finding h3")).to_contain_text("From fla-core 0.9.0 to 0.10.0")
        open_view(page, "Length")
        expect(page.locator("h1")).to_contain_text("At 256 steps, chunked takes 32 s")
        expect(page.locator(".said li").first).to_have_text(
            "chunked overtakes stepwise between 16 and 64 steps."
        )
        expect(page.locator(".js-plotly-plot")).to_have_count(3)
        page.locator(".scatterlayer .point").nth(2).click(force=True)
        expect(page.locator("h1")).to_have_text("gla/stepwise/length-64/float32/cpu")
        page.goto(f"{address}?view=trends&x=fla-core")
        expect(page.locator(".xtick")).to_have_text(["0.9.0triton 3.7.1", "0.10.0triton 3.9.0"])
        page.goto(f"{address}?view=matrix&across=triton")
        expect(page.locator("th")).to_have_text(["variant", "3.7.1", "3.9.0"])
        expect(page.locator(".matrix .badge.ok")).to_have_count(2)
        page.goto(f"{address}?view=compare&kind=fla-core")
        expect(page.locator(".notice")).to_contain_text("triton 3.7.1 → 3.9.0")
        expect(page.get_by_text("20.0× larger error")).to_be_visible()


def test_the_wsgi_app_under_a_prefix_serves_nothing_else(tmp_path):
    store(tmp_path / "results", 0, [entry()])
    (tmp_path / "secret.txt").write_text("classified")
    client = create_app(tmp_path / "results", prefix="/bench").test_client()
    assert 'src="/bench/_dash-component-suites' in client.get("/bench/").text
    assert (
        len(pd.read_csv(io.BytesIO(client.get("/bench/rows.csv?metric=drift&where=[").data))) == 1
    )
    for path in ("../secret.txt", f"assets/../../..{tmp_path}/secret.txt"):
        assert "classified" not in client.get(f"/bench/{path}").text


def test_a_port_in_use_gets_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = rnnbench("dashboard", "--example", "--port", taken.getsockname()[1], status=2)
    assert done.stderr.count("\n") == 1 and "--port" in done.stderr
