"""Every view, on one made-up history with two machines and two torch versions."""

import io
import json
import re
import shlex
from urllib.parse import urljoin

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from rnnbench import load_results
from rnnbench.cli import main
from tests.dashboard import user
from tests.dashboard.stories import (
    NEW,
    OLD,
    PAIRED_FROM,
    SLOW_AT,
    SLOW_SUBJECT,
    WRONG_AT,
    store_story,
)
from tests.dashboard.user import choose, click, new_page, open_view, picker, query, visit
from tests.histories import commit_id

TRENDS = "trends?machine=box&cell=lstm"
SIDES = f"base={commit_id(SLOW_AT - 1)[:12]}&head={commit_id(23)[:12]}"


@pytest.fixture(scope="module", autouse=True)
def folder(tab, tmp_path_factory):
    store_story(folder := tmp_path_factory.mktemp("my results"))
    with user.served(tab[0], folder):
        yield folder


def slowdown(page):
    return page.locator(".finding", has_text=SLOW_SUBJECT)


def test_the_first_screen_tells_what_since_when_why_and_what_to_run(page):
    visit(page, "./")
    expect(page.locator("h1")).to_have_text("2 findings need attention")
    worst = page.locator(".finding").first
    expect(worst).to_contain_text(commit_id(WRONG_AT)[:8])
    expect(worst).to_contain_text("No gradient crosses")
    expect(slowdown(page)).to_contain_text("aten::cat: 1 → 128 calls")
    for card in (worst, slowdown(page)):
        for part in ("h3", ".command", ".js-plotly-plot"):
            expect(card.locator(part).first).to_be_in_viewport(ratio=1)


def test_a_count_leads_to_its_rows(page):
    visit(page, "./")
    count = page.locator(".count", has_text="wrong")
    expect(count.locator("strong")).to_have_text("2")
    click(page, count)
    rows = page.locator("tbody tr", has_text="gru/cells/medium")
    expect(rows).to_contain_text([f"box, torch {NEW}", f"box, torch {OLD}"])
    expect(page.locator("tbody tr")).to_have_count(2)


def test_findings_are_filtered_and_sorted(page):
    visit(page, "./")
    choose(page, "show", "need attention")
    expect(page.locator(".finding")).to_have_count(2)
    choose(page, "sort", "most series first")
    expect(page.locator(".finding").first).to_contain_text(SLOW_SUBJECT)
    choose(page, "sort", "newest first")
    expect(page.locator(".finding").first).to_contain_text("No gradient crosses")
    choose(page, "variant", "loop")
    expect(page.locator(".finding")).to_contain_text([SLOW_SUBJECT])
    expect(page.locator(".finding")).to_have_count(1)


def test_terms_and_workloads_explain_themselves_on_hover_and_focus(page):
    visit(page, "./")
    slowdown(page).locator(".badge").first.hover()
    expect(page.get_by_role("tooltip")).to_contain_text("A time rose")
    visit(page, TRENDS)
    page.locator("h2 .term", has_text="medium").focus()
    expect(page.get_by_role("tooltip")).to_contain_text("32 steps, batch 16")
    page.keyboard.press("Escape")
    expect(page.locator("#tip")).to_be_hidden()


def test_findings_trends_and_detail_link_to_each_other(page):
    visit(page, "./")
    click(page, slowdown(page).get_by_text("All 2 series"))
    expect(page.locator("tbody tr")).to_contain_text([re.compile(r"/loop/.*box.*1\.\d\d×")] * 4)
    click(page, page.locator(".finding").get_by_text("Trends"))
    expect(page.locator(".layer-above .shapelayer")).to_contain_text(commit_id(SLOW_AT)[:8])
    expect(page.locator(".notice")).to_have_count(0)
    click(page, page.locator(".said a", has_text="slower").first)
    click(page, page.locator(".caption a").first)
    expect(page.locator("nav .here")).to_have_text("Detail")
    expect(page.locator(".tiles")).to_contain_text("× its baseline ± 2.0%")
    expect(page.locator(".said a", has_text="slower").first).to_be_visible()
    click(page, page.get_by_text("This series in Trends"))
    expect(page.locator("h2").first).to_contain_text("medium")
    expect(page.locator(".notice")).to_have_count(0)


def test_charts_use_ratios_to_the_baseline_and_mark_what_is_unpaired(page, folder):
    visit(page, TRENDS)
    fused = [t for t in user.traces(page) if t["name"] == "fused" and t["yaxis"] == "y"]
    old, new = sorted(fused, key=lambda trace: trace["x"][0])
    assert len(old["y"]) == PAIRED_FROM and old["marker"]["symbol"].endswith("-open")
    stored = load_results(folder).query("variant == 'fused' and metric == 'train_time'")
    assert np.ptp(np.log(new["y"])) < 0.03 < 0.3 < np.ptp(np.log(stored["value"]))
    expect(page.locator(".legend")).to_contain_text("unpaired")
    band = page.evaluate(
        """document.querySelector(".js-plotly-plot").data.find(
            (own) => own.fill && own.legendgroup === "fused" && own.y.length > 20).y"""
    )
    assert band[0] / band[-1] == pytest.approx(np.exp(0.04), 1e-3)


def test_no_line_hides_another_or_shares_its_colour(page):
    visit(page, TRENDS)
    drifts = [trace for trace in user.traces(page) if trace["yaxis"] == "y2"]
    assert len({tuple(trace["y"]) for trace in drifts}) == 1
    for look in ("color", "dash"):
        assert len({trace["line"][look] for trace in drifts}) == len(drifts) == 5
    assert len({trace["x"][0] for trace in drifts}) == 5


def test_a_zoom_keeps_the_commit_labels(page):
    visit(page, TRENDS)
    box = page.locator(".nsewdrag").first.bounding_box()
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.59 * box["width"], box["y"] + 20, steps=3)
    page.mouse.up()
    expect(page.locator(".xtick")).to_contain_text([commit_id(n)[:7] for n in (12, 13)])
    expect(page.locator(".xtick")).to_have_count(2)
    assert "xaxis" in query(page)["zoom"]
    page.locator(".nsewdrag").first.dblclick(position={"x": 20, "y": 5}, force=True)
    page.wait_for_function("!location.search.includes('zoom')")
    expect(page.locator(".xtick").nth(2)).to_be_visible()


def test_a_zoom_comes_with_its_link_and_a_log_axis_keeps_its_numbers(page):
    visit(page, f"{TRENDS}&zoom={json.dumps({'trend': {'yaxis2': [0.1, 0.6]}}, separators=',:')}")
    expect(page.locator(".y2tick")).to_contain_text(["2", "3"])


def test_a_title_opens_its_finding_and_the_way_back_keeps_the_readers_place(page):
    page.set_viewport_size({"width": 1280, "height": 400})
    visit(page, "./?sort=newest")
    title = slowdown(page).locator("h3 a")
    title.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    for go_back in (page.get_by_text("← All findings").click, page.go_back):
        click(page, title)
        expect(page).to_have_title(re.compile("slower.* · Finding · rnnbench"))
        with new_page(page):
            go_back()
        expect(title).to_be_focused()
        assert query(page) == {"sort": "newest"} and page.evaluate("scrollY") == place > 0


def test_a_card_offers_to_accept_it_for_the_readers_own_reason(page):
    visit(page, "./")
    slowdown(page).get_by_text("Accept it").click()
    slowdown(page).get_by_label("Your reason").fill("it's $meant")
    offer = slowdown(page).locator(".accepting")
    expect(offer).to_contain_text("To undo")
    for text in (
        offer.locator("code").inner_text(),
        offer.locator("[data-copy]").get_attribute("data-copy"),
    ):
        assert shlex.split(text)[-2:] == ["--reason", "it's $meant"]


def test_a_released_address_opens_the_same_view(page):
    where = json.dumps({"shown": {"filterType": "number", "type": "lessThan", "filter": 3}})
    page.goto(urljoin(page.url, f"./?view=data&metric=train_time&where={where}"))
    expect(page.get_by_label("shown Filter Input")).to_have_value("<3")
    expect(page.locator(".notice")).to_have_count(0)


def test_the_keyboard_reaches_legend_entries_points_ratios_and_rows(page):
    visit(page, f"{TRENDS}&metric=memory")
    entry = page.locator(".legend button", has_text="fused")
    with new_page(page):
        entry.press("Enter")
    expect(entry).to_have_attribute("aria-pressed", "false")
    expect(entry).to_be_focused()
    assert {t["name"] for t in user.traces(page) if not t["visible"]} == {"fused"}
    page.locator(".legend button").last.press("Tab")
    expect(page.locator(".chart")).to_be_focused()
    for key in ("ArrowLeft", "ArrowLeft"):
        page.keyboard.press(key)
    expect(page.locator("#spoken")).to_contain_text(re.compile(f"stepwise.*{commit_id(22)[:8]}"))
    with new_page(page):
        page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("lstm/stepwise/medium/float32/cpu")
    assert query(page)["commit"] == commit_id(22)[:12]

    visit(page, f"compare?{SIDES}")
    with new_page(page):
        page.locator("tbody tr:has(.ratio)", has_text=NEW).locator("a").first.press("Enter")
    expect(page.locator("h1")).to_contain_text("/loop/")
    assert query(page)["setup"] == NEW

    visit(page, "data?variant=cells")
    with new_page(page):
        page.locator(".ag-row .ag-cell", has_text="cells").first.press("Enter")
    expect(page.locator("h1")).to_contain_text("/cells/")


def test_the_tabs_keep_the_point_and_the_filter(page):
    visit(page, "data?cell=gru")
    expect(page.locator("#row-count")).to_contain_text("rows")
    page.get_by_label("variant Filter Input").fill("loop")
    page.wait_for_url("**where=*")
    page.get_by_role("navigation").get_by_text("Data").click()
    assert "loop" in query(page)["where"]
    expect(page.locator('.ag-row [col-id="variant"]').first).to_have_text("loop")
    click(page, page.locator(".ag-row .opens").first)
    page.get_by_role("navigation").get_by_text("Detail").click()
    open_view(page, "Data")
    expect(page.get_by_label("variant Filter Input")).to_have_value("loop")
    open_view(page, "Detail")
    expect(page.locator("h1")).to_contain_text("gru/loop")


def test_back_finds_the_same_row_of_data(page):
    visit(page, "data?cell=lstm")
    expect(page.locator(".ag-row .opens").first).to_contain_text(commit_id(23)[:8])
    page.evaluate("dash_ag_grid.getApi('grid').ensureIndexVisible(150, 'top')")
    cell = page.locator('.ag-row[row-index="153"] .opens')
    expect(cell).not_to_be_empty()
    click(page, cell)
    with new_page(page):
        page.go_back()
    expect(cell).to_be_in_viewport()
    expect(cell).to_be_focused()


def test_back_and_forward(page):
    visit(page, TRENDS)
    choose(page, "cell", "gru")
    page.go_back()
    expect(page.locator("h2").first).to_contain_text("lstm")
    page.go_forward()
    expect(page.locator("h2").first).to_contain_text("gru")


@pytest.mark.parametrize(
    "search",
    [
        "trends?cell=gur",
        "compare?base=gur",
        "./?view=gur",
        "data?where=gur",
        "./?kind=gur",
        "trends?zoom=gur",
    ],
)
def test_an_unknown_value_gets_a_notice(page, search):
    visit(page, search)
    expect(page.locator(".notice")).to_contain_text(search.rpartition("?")[2])


def test_a_choice_that_rules_out_another_gets_no_notice(page):
    visit(page, f"compare?{SIDES}")
    choose(page, "kind", "torch versions")
    expect(picker(page, "head")).to_have_value(NEW)
    expect(page.locator(".notice", has_text="The link")).to_have_count(0)


def test_a_picker_takes_any_hash_replaces_its_text_and_stays_shut(page):
    visit(page, f"compare?base={commit_id(SLOW_AT)}")
    expect(picker(page, "base")).to_have_value(re.compile(rf"· 2023-11-15 · {SLOW_SUBJECT}"))
    picker(page, "base").click()
    for number, digits in ((3, 12), (7, 40)):
        page.keyboard.type(commit_id(number)[0])
        page.keyboard.insert_text(commit_id(number)[1:digits])
        expect(page.get_by_role("option")).to_have_count(1)
        expect(page.locator("[data-combobox-selected]")).to_have_count(1)
        with new_page(page):
            page.keyboard.press("Enter")
        expect(page.locator("h1")).to_contain_text(commit_id(number)[:8])
        expect(picker(page, "base")).to_be_focused()
        expect(page.get_by_role("option")).to_have_count(0)


def test_compare_names_each_place_and_its_command_gives_the_same_answer(page, capsys):
    visit(page, f"compare?base={commit_id(22)[:8]}&head={commit_id(23)[:8]}&cell=lstm")
    rows = page.locator("tbody tr", has_text="lstm/fused").filter(has_text="training step")
    expect(rows).to_have_count(3)
    places = {f"box, torch {OLD}", f"box, torch {NEW}", f"laptop, torch {NEW}"}
    assert {own.split(" · ")[0] for own in rows.locator("small").all_inner_texts()} == places
    visit(page, f"compare?{SIDES}&machine=box&cell=gru")
    expect(page.locator("tbody tr").nth(2)).to_contain_text(
        re.compile(r"ms.*ms.*1\.\d\d×.*regression")
    )
    assert main(shlex.split(page.locator(".command code").inner_text())[1:]) == 1
    assert capsys.readouterr().out.splitlines()[0] == page.locator("h1").inner_text()
    expect(page.locator("h1")).to_contain_text("4 regressions")


def test_verdicts_keep_machines_apart(page):
    visit(page, "matrix")
    expect(page.locator(".card h2")).to_have_text(["box", "laptop"])
    box, laptop = (page.locator(".matrix").nth(number) for number in (0, 1))
    expect(box.locator(".badge.wrong")).to_have_count(2)
    expect(laptop.locator(".badge.wrong")).to_have_count(0)
    click(page, laptop.locator("a", has_text="all 2").first)
    expect(page.locator("h1")).to_have_text("2 series: ok")
    expect(page.locator(".notice")).to_have_count(0)


def test_speed_and_error_opens_on_the_newest_version_and_tells_ties_and_gaps(page):
    visit(page, "tradeoff?machine=box&cell=lstm")
    expect(picker(page, "torch")).to_have_value(NEW)
    expect(page.locator("h1")).to_contain_text("tie for fastest")
    expect(page.locator("tbody tr", has_text="★")).to_have_count(2)
    expect(page.locator("tbody tr", has_text="compiled")).to_contain_text("as fast as fused")
    expect(page.locator(".card", has_text="Left out")).to_contain_text(
        re.compile("scripted.*Not timed")
    )


def test_data_sorts_versions_and_filters_and_downloads_what_it_shows(page, folder):
    rows = load_results(folder).query("metric == 'train_time'")
    visit(page, f"data?metric=train_time&sort={json.dumps({'torch': 'asc'}, separators=',:')}")
    expect(page.locator('.ag-row[row-index="0"] [col-id="torch"]')).to_have_text(OLD)
    expect(page.locator('.ag-row[row-index="0"] [col-id="shown_unit"]')).to_have_text("ms")
    page.get_by_label("shown Filter Input").fill("about 3")
    expect(page.locator("#row-count")).to_contain_text("Write the filter on shown as <5")
    page.get_by_label("shown Filter Input").fill("<3")
    slow = rows[rows["shown"] < 3e-3]
    expect(page.locator("#row-count")).to_have_text(f"{len(slow)} rows")
    linked = page.request.get(page.locator("#download").evaluate("(own) => own.href"))
    assert len(pd.read_csv(io.BytesIO(linked.body()))) == len(slow)
    with page.expect_download() as download:
        page.get_by_label("variant Filter Input").fill("loop")
        page.get_by_text("Download these rows").click()
    wanted = slow[slow["variant"] == "loop"]["value"]
    assert sorted(pd.read_csv(download.value.path())["value"]) == pytest.approx(sorted(wanted))


def test_a_narrow_screen(page):
    page.set_viewport_size({"width": 400, "height": 800})
    visit(page, f"compare?{SIDES}")
    assert page.locator(".ratio").first.bounding_box()["width"] > 300
    for search in ("./", "tradeoff", "data", TRENDS):
        visit(page, search)
        page.wait_for_function("document.documentElement.scrollWidth <= 400")
    assert page.locator(".xtick").count() > 2 and not user.colliding(page, ".xtick text")
    page.locator(".chart").focus()
    for key in ("End", *["ArrowDown"] * 3):
        page.keyboard.press(key)
        box = page.locator(".hovertext").bounding_box()
        assert box["x"] >= 0 and box["x"] + box["width"] <= 400


def test_the_systems_dark_theme(page):
    visit(page, TRENDS)
    page.emulate_media(color_scheme="dark")

    def brightness(selector, name):
        colour = page.locator(selector).first.evaluate(f"(own) => getComputedStyle(own).{name}")
        return np.mean([float(part) for part in re.findall(r"[\d.]+", colour)[:3]])

    assert (
        max(brightness(own, "backgroundColor") for own in ("body", ".card", ".picker input")) < 60
    )
    assert min(brightness(".xtick text", "fill"), brightness("h2", "color")) > 150
