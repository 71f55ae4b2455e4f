"""The dashboard and the offline report, each on the results that a behaviour needs."""

import io
import re
import shlex
import socket
import threading

import pandas as pd
from playwright.sync_api import expect
from rnnbench.dashboard.app import create_app

from rnnbench.cli import main
from rnnbench.history.table.load import read_folder
from rnnbench.store.save import Run, Source, save
from tests.dashboard import user
from tests.dashboard.stories import NEW, OLD, store_commit
from tests.dashboard.user import choose, click, open_view, picker, served, visit
from tests.histories import (
    SERIES,
    commit_id,
    date_of,
    entry,
    store,
    store_large,
    store_lengths,
    store_plain,
)
from tests.shell import commit, rnnbench

HOSTILE = '<img src=x onerror="window.hit=1"></script><a href="https://example.org">x</a>'


def test_every_view_on_the_recorded_results(page):
    with user.started(page, "--example"):
        expect(page.locator("h1")).to_contain_text("need attention")
        expect(page.locator(".finding .js-plotly-plot").nth(1)).to_be_in_viewport()
        expect(
            page.locator(".finding", has_text="The first time, this downloads torch").first
        ).to_be_visible()
        visit(page, "trends?x=torch")
        page.locator(".scatterlayer .point").first.click(force=True)
        expect(page.get_by_text("Raw samples: training step")).to_be_visible()
        open_view(page, "Speed and error")
        expect(page.get_by_text("★").first).to_be_visible()
        open_view(page, "Length")
        assert page.locator(".js-plotly-plot").first.locator(".xtick").count() > 3
        for question, answer in (
            ("Which way should I run my model?", "within a budget of 0.01"),
            ("Which framework?", "keras-jax"),
            ("When did the answer move?", "answer's move"),
        ):
            open_view(page, "Overview")
            click(page, page.get_by_text(question))
            expect(page.get_by_text(answer).first).to_be_visible()
        open_view(page, "Overview")
        click(page, page.get_by_text("CPU against GPU"))
        expect(page.locator("tbody tr").first).to_be_in_viewport()
        expect(page.get_by_text("NVIDIA H200 · torch 2.11")).to_be_visible()
        open_view(page, "Compare")
        expect(page.locator(".ratio").first).to_be_visible()
        page.set_viewport_size({"width": 400, "height": 800})
        visit(page, "matrix?across=torch")
        expect(page.locator("th").nth(1)).to_contain_text("1.13.1")
        page.locator("th").first.scroll_into_view_if_needed()
        newest = page.locator("table").first.locator("th").last
        expect(newest).to_contain_text("2.16")
        expect(newest).to_be_in_viewport(ratio=0.95)
        expect(page.locator("table").last.locator("th").last).to_contain_text("2.11")  # the GPU's
        click(
            page, page.get_by_role("row").filter(has_text="autocast-cells").get_by_role("link").last
        )
        expect(page.locator("h1")).to_have_text("2 series: wrong")
        click(page, page.locator("tbody a").first)
        expect(page.get_by_text("Sum the weight gradients in float32")).to_be_visible()
        expect(page.get_by_text("Error along time")).to_be_visible()


def test_with_nothing_wrong_it_shows_the_trend_and_new_results_disturb_nothing(page, tmp_path):
    for number in range(5, 13):
        store_commit(tmp_path, number, faults=False)
    with served(page, tmp_path):
        expect(page.locator("h1")).to_have_text("Nothing needs attention")
        expect(page.locator(".js-plotly-plot").first).to_be_in_viewport(ratio=1)
        page.set_viewport_size({"width": 1280, "height": 500})
        open_view(page, "Trends")
        hidden = page.locator(".legend button", has_text="loop")
        click(page, hidden)
        page.evaluate("scrollTo(0, 120)")
        store_commit(tmp_path, 13, faults=False)
        page.wait_for_function("document.querySelector('.js-plotly-plot').data[0].x.length === 18")
        expect(hidden).to_be_focused()
        assert {t["name"] for t in user.traces(page) if not t["visible"]} == {"loop"}
        assert page.evaluate("scrollY") == 120
        open_view(page, "Data")
        expect(page.locator("#row-count")).to_have_text("378 rows")
        page.get_by_label("metric Filter Input").fill("memory")
        expect(page.locator("#row-count")).to_have_text("90 rows")
        store_commit(tmp_path, 14, faults=False)
        expect(page.locator("#row-count")).to_have_text("100 rows")
        expect(page.get_by_label("metric Filter Input")).to_be_focused()


def test_a_long_history_shows_its_newest_commits_while_it_is_read(page, tmp_path, monkeypatch):
    def slowly(folder, *commits):
        assert commits or seen.wait(60)
        return read_folder(folder, *commits)

    seen = threading.Event()
    monkeypatch.setattr("rnnbench.dashboard.live._FIRST_READ", 2)
    monkeypatch.setattr("rnnbench.dashboard.live.read_folder", slowly)
    for number in range(10):
        store(tmp_path, number, [entry()])
    with served(page, tmp_path, f"compare?base={commit_id(0)[:12]}"):
        expect(page.locator("h1")).to_have_text("Reading 8 older commits…")
        expect(page.locator(".xtick")).to_contain_text([commit_id(8)[:7], commit_id(9)[:7]])
        seen.set()
        expect(page.locator("h1")).to_contain_text(f"{commit_id(0)[:8]} → {commit_id(9)[:8]}")


def test_a_link_keeps_its_meaning_and_unlike_sides_are_marked(page, tmp_path):
    for torch in (OLD, NEW):
        store_commit(tmp_path, 5, torch=torch, faults=False)
    with served(page, tmp_path, "compare"):
        page.wait_for_url("**kind=torch*")
        with user.new_page(page):
            store_commit(tmp_path, 6, torch="2.17.0+cpu", faults=False)
        expect(picker(page, "kind")).to_have_value("torch versions")
        expect(picker(page, "head")).to_have_value(NEW)
        visit(page, "compare?head=torch%3D2.17.0%2Bcpu")  # a link that names no kind
        expect(picker(page, "base")).to_have_value(NEW)
        expect(page.locator(".notice")).to_contain_text(f"commit {commit_id(5)[:8]} → ")
        visit(page, "trends?x=torch")
        expect(page.get_by_text("the code differs too")).to_be_visible()
        expect(page.locator(".xtick").last).to_contain_text(f"at {commit_id(6)[:7]}")


def test_new_results_appear_and_stored_text_stays_text(page, tmp_path):
    with served(page, tmp_path):
        expect(page.locator("h1")).to_have_text("No results yet.")
        store(tmp_path, 0, [entry(drift=0.0)])
        expect(page.locator("h1")).to_have_text("Nothing needs attention")
        expect(page.locator(".y2tick").first).to_have_text("0")
        for name in ("Trends", "Verdicts", "Speed and error", "Compare", "Overview"):
            open_view(page, name)
            expect(page.locator(".command").first).to_be_visible()
        store(tmp_path, 1, [entry(SERIES, verdict="error", reason=HOSTILE)], subject=HOSTILE)
        (tmp_path / "box/broken.json").write_text("{")
        expect(page.locator(".notice")).to_contain_text("broken.json")
        expect(page.locator(".finding .reason")).to_have_text(HOSTILE)
        assert page.evaluate("window.hit") is None
    main(["report", str(tmp_path), "--html", str(tmp_path / "report.html")])
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator(".finding .js-plotly-plot")).to_be_visible()
    expect(page.locator(".finding .reason")).to_have_text(HOSTILE)
    page.locator(".finding .badge").first.hover()
    expect(page.get_by_role("tooltip")).to_contain_text("raises")
    assert page.evaluate("window.hit") is None


def test_the_offline_report_has_every_finding(page, tmp_path, monkeypatch):
    monkeypatch.setattr("rnnbench.dashboard.static._CHARTED", 2)
    for number in range(6):
        verdicts = {
            f"lstm/v{n}/tiny/float32/cpu": "ok" if n >= number else "error" for n in range(5)
        }
        store(tmp_path, number, [entry(series, verdict=own) for series, own in verdicts.items()])
    main(["report", str(tmp_path), "--html", str(tmp_path / "report.html")])
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator(".notice")).to_have_text("All 5 findings follow. The worst 2 have a chart.")
    expect(page.locator(".finding")).to_have_count(5)
    expect(page.locator(".js-plotly-plot")).to_have_count(2)
    page.locator("summary").last.click()
    expect(page.locator("tbody tr").last).to_be_visible()


def test_a_finding_between_unmeasured_commits_offers_bisect(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commits = [commit(tmp_path, f"Change {number}") for number in range(4)]
    # The clocks of the machines that made these commits disagreed.
    for own, date, verdict in ((commits[0], 9, "ok"), (commits[3], 1, "error")):
        source = Source("commit", own, date_of(date), "")
        run = Run(source, "env", {"machine": "box", "python": "3.11"})
        save(tmp_path / "results", run, [entry(verdict=verdict, target="model.py:Mine")])
    with served(page, tmp_path / "results"):
        bisect = f"rnnbench bisect {commits[0][:12]} {commits[3][:12]}"
        expect(page.locator(".finding .command").first).to_contain_text(bisect)
        expect(page.locator(".xtick")).to_contain_text([commits[0][:7], commits[3][:7]])


def test_another_projects_results(page, tmp_path):
    store_large(tmp_path, [commit_id(number) for number in range(36)], benchmarks=4)
    with served(page, tmp_path):
        expect(page.locator(".finding").first).to_contain_text("slower")
        expect(page.locator("nav a")).to_have_text(["Overview", "Trends", "Compare", "Data"])
        click(page, page.locator(".finding").first.get_by_text("Trends"))
        expect(page.locator(".legend button")).to_have_count(1)
        choose(page, "p.size", "all")
        expect(page.locator(".legend button")).to_have_count(4)
        expect(page.locator(".notice")).to_have_count(0)
        open_view(page, "Compare")
        expect(page.locator("h1")).to_contain_text("32 comparisons")
        open_view(page, "Data")
        expect(page.locator("#row-count")).to_have_text("1,152 rows")


def test_compare_lists_every_regression_and_pickers_show_what_differs(page, tmp_path, capsys):
    names = [f"a_rather_long_package.with_a_long_module.AndItsSuite.time_{n}" for n in range(70)]
    for number in (0, 1):
        slower = {name: [[1.0 + 2 * number * (n >= 19)], []] for n, name in enumerate(names)}
        store_plain(tmp_path, number, slower)
    with served(page, tmp_path, "compare"):
        expect(page.locator("h1")).to_contain_text("51 regressions in 70")
        expect(page.locator("tbody tr", has_text="regression")).to_have_count(51)
        click(page, page.get_by_text("Next →"))
        expect(page.locator("tbody tr")).to_have_count(19)
        expect(page.get_by_text("Next →")).to_be_focused()
        assert page.evaluate("scrollY") > 0
        choose(page, "show", "what changed")
        expect(page.locator("h2").first).to_have_text("51 of 70 comparisons")
        choose(page, "show", "all")
        choose(page, "sort", "smallest ratio first")
        expect(page.locator("tbody tr").first).to_contain_text("1.00×")
        page.set_viewport_size({"width": 400, "height": 800})
        choose(page, "benchmark", names[42])
        start, end = page.locator(".picker .cut span").all()
        expect(end).to_have_text(re.compile("time_42$"))
        expect(end).to_be_in_viewport(ratio=1)
        assert start.evaluate("(own) => own.scrollWidth > own.clientWidth")
        expect(page.locator("h1")).to_contain_text("1 regression in 1 comparison")
        main(shlex.split(page.locator(".command code").inner_text())[1:])
        assert capsys.readouterr().out.splitlines()[0] == page.locator("h1").inner_text()


def test_forms_over_length_and_any_package_as_the_axis(page, tmp_path):
    store_lengths(tmp_path, {"stepwise": [1, 16, 64, 256], "chunked": [20, 20, 21, 32]})
    for fla, triton, error in (("0.9.0", "3.7.1", 2e-7), ("0.10.0", "3.9.0", 4e-6)):
        kernel = entry("gla/fla/length-64/float32/cpu", grad_error=error, interpret_triton=True)
        store(tmp_path, 0, [kernel], pins={"fla-core": fla, "triton": triton})
    with served(page, tmp_path):
        expect(page.locator(".finding h3")).to_contain_text(re.compile("fla-core.* 0.10"))
        open_view(page, "Length")
        expect(page.locator("h1")).to_contain_text("At 256 steps, chunked takes 32 s")
        expect(page.locator(".said li").first).to_have_text(
            "chunked overtakes stepwise between 16 and 64 steps."
        )
        expect(page.locator(".js-plotly-plot")).to_have_count(3)
        page.locator(".scatterlayer .point").nth(2).click(force=True)
        expect(page.locator("h1")).to_have_text("gla/stepwise/length-64/float32/cpu")
        visit(page, "trends?x=fla-core")
        expect(page.locator(".xtick")).to_have_text(["0.9.0triton 3.7.1", "0.10.0triton 3.9.0"])
        visit(page, "matrix?across=triton")
        expect(page.locator("th")).to_contain_text(["variant", "3.7.1fla-core 0.9.0", "3.9.0"])
        expect(page.locator(".matrix .badge.ok")).to_have_count(2)
        visit(page, "compare?kind=fla-core")
        expect(page.locator(".notice")).to_contain_text("triton 3.7.1 → 3.9.0")
        expect(page.locator("tbody tr").first).to_contain_text(re.compile("20.00×.*larger error"))


def test_the_wsgi_app_under_a_prefix_serves_nothing_else(tmp_path):
    store(tmp_path / "results", 0, [entry()])
    (tmp_path / "secret.txt").write_text("classified")
    client = create_app(tmp_path / "results", prefix="/bench").test_client()
    assert 'src="/bench/_dash-component-suites' in client.get("/bench/").text
    for link in ("?view=trends&cell=gru", "trends/?cell=gru"):
        assert client.get(f"/bench/{link}").location == "/bench/trends?cell=gru"
    assert len(pd.read_csv(io.BytesIO(client.get("/bench/rows.csv?metric=drift").data))) == 1
    assert client.get("/bench/rows.csv?metric=drift&where=[").status_code == 400
    for path in ("../secret.txt", f"assets/../../..{tmp_path}/secret.txt"):
        assert "classified" not in client.get(f"/bench/{path}").text


def test_a_port_in_use_gets_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = rnnbench("dashboard", "--example", "--port", taken.getsockname()[1], status=2)
    assert done.stderr.count("\n") == 1 and "--port" in done.stderr
