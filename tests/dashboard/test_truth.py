"""What the views say, read from their components."""

import json
import re
from dataclasses import replace
from html import unescape

import pytest
from rnnbench.dashboard.address import Address
from rnnbench.dashboard.app import create_app
from rnnbench.dashboard.live import Live, Snapshot
from rnnbench.dashboard.pages import VIEWS
from rnnbench.dashboard.static import markup
from rnnbench.dashboard.views import data, tradeoff, trends

from rnnbench import load_results
from rnnbench.cli import main
from rnnbench.history.findings.find import find_findings
from rnnbench.units import in_scale
from tests.dashboard.stories import NEW, OLD, store_commit
from tests.histories import beside, commit_id, entry, store, store_lengths
from tests.history.models import GOOD, measured
from tests.shell import commit


def snapshot(folder):
    rows = load_results(folder)
    return replace(Snapshot.of(folder, rows), findings=find_findings(folder, rows))


def words(folder, view, search=""):
    """Without its pickers and its charts' numbers."""
    content = VIEWS[view].draw(snapshot(folder), Address(search))
    page = re.sub(r"<script.*?</script>", "", markup(content), flags=re.DOTALL)
    return unescape(re.sub(r"<[^>]+>", "", page))


def lstm(variant, seconds=1e-3, device="cpu", **more):
    return entry(f"lstm/{variant}/tiny/float32/{device}", seconds, **{"grad_error": 1e-7} | more)


def test_one_time_is_in_the_table_the_chart_and_the_comparison(tmp_path, capsys):
    store(tmp_path, 0, [lstm("fused", 1e-3)])
    store(tmp_path, 1, [lstm("fused", 5e-3, relative=beside(0, 1.25))])
    store(tmp_path, 2, [lstm("fused", 4e-3, relative=beside(0, 2))])
    shown = load_results(tmp_path).query("metric == 'train_time'")["shown"].tolist()
    assert shown == pytest.approx([2e-3, 2.5e-3, 4e-3])
    line = next(
        t for t in trends.choose(snapshot(tmp_path), Address()).figure["data"] if "meta" in t
    )
    assert line["y"].tolist() == pytest.approx([2, 2.5, 4])
    assert line["hovertext"][1].startswith("2.5 ms shown, 5 ms measured")
    sides = commit_id(0)[:12], commit_id(1)[:12]
    main(["compare", *sides, "--results", str(tmp_path), "--metric=train_time", "--json"])
    (row,) = json.loads(capsys.readouterr().out)["comparisons"]
    assert [row["base"], row["head"], *row["measured"]] == pytest.approx([*shown[:2], 1e-3, 5e-3])
    said = words(tmp_path, "compare", "base={}&head={}".format(*sides))
    assert "measured 1 ms → 5 ms" in said and "2 ms2.5 ms" in said and "shown time" in said


@pytest.mark.parametrize(
    ("value", "text"), [(5.05e-3, "5,050"), (9.996e-4, "1,000"), (5e-11, "0.00005")]
)
def test_a_time_keeps_its_axis_unit_and_has_no_exponent(value, text):
    assert in_scale(value, 1e-6, "µs") == f"{text} µs"


def test_a_kernel_that_has_been_wrong_since_wins_nothing(tmp_path):
    store_lengths(tmp_path, {"stepwise": [1, 16, 64, 256], "chunked": [20, 20, 21, 32]}, at=9)
    search = "workload=length-256"
    assert "chunked is the fastest correct" in words(tmp_path, "tradeoff", search)
    assert "chunked overtakes" in words(tmp_path, "length")
    wrong = entry("gla/chunked/length-16/float32/cpu", verdict="wrong", cause="detached-state")
    store(tmp_path, 1, [wrong | {"metrics": {"drift": {"value": 1e6}}}], "ci")  # measured earlier
    said = words(tmp_path, "tradeoff", search)
    assert "stepwise is the fastest correct" in said
    assert f"faulty since, at {commit_id(1)[:8]}" in said
    assert f"The latest run, {commit_id(1)[:8]}, adds nothing here" in said
    said = words(tmp_path, "length")
    assert "chunked overtakes" not in said and "outdated" in said
    assert f"older: {commit_id(0)[:8]}" in words(tmp_path, "matrix")
    store(tmp_path, 2, [entry("gla/stepwise/length-256/float32/cpu", 256, grad_error=1e-7)])
    assert "Results of 1 older commit are faded" in words(tmp_path, "length")


def test_length_names_the_fastest_at_the_longest_and_charts_a_first_call(tmp_path):
    store_lengths(tmp_path, {"stepwise": [1, 16, 64, 256], "chunked": [20, 20, 21, 32]})
    said = words(tmp_path, "length")
    assert "At 256 steps, chunked takes 32 s; stepwise: 8× slower" in said
    assert "First call" not in said
    cold = entry("gla/chunked/length-16/float32/cpu")
    cold["metrics"]["first_call_time"] = {"value": 3.0}
    store(tmp_path, 1, [cold])
    assert "First call" in words(tmp_path, "length")


def test_a_wide_gap_within_noise_is_no_tie(tmp_path):
    store(tmp_path, 0, [lstm("fused"), lstm("loop", 3e-3, yardstick=3e-4)])
    said = words(tmp_path, "tradeoff")
    assert "too noisy to tell which of fused and loop" in said and "as fast as" not in said
    assert "can't tell: 3× from fused, but the machine's own speed differed 3×" in said


def test_a_models_variants_go_by_their_turns_and_their_budget(tmp_path):
    def variant(name, speedup, error):
        own = entry(f"model/{name}/tagger/float32/cpu", target="model.py:example")
        timed = {"value": 1e-3, "noise": 0.5, "speedup": {"ratio": speedup, "noise": 0.01}}
        metrics = {"inference_time": timed, "output_error": {"value": error}}
        return own | {"metrics": metrics, "budget": 0.05}

    ours = [variant("eager", 1, 1e-7), variant("onnxruntime", 1.2, 1e-7), variant("int8", 3, 0.02)]
    store(tmp_path, 0, [*ours, *map(lstm, ("fused", "loop", "cells", "flax"))])
    said = words(tmp_path, "tradeoff", "among=model")
    assert "int8 is the fastest correct variant within a budget of 0.05" in said
    assert "1.2× faster than eager" in said
    assert "onnxruntime is the fastest" in words(tmp_path, "tradeoff", "among=model&budget=0.01")
    card = tradeoff.card(tradeoff.choose(snapshot(tmp_path), Address("among=model")))
    assert '"text":"budget 0.05"' in markup(card)
    assert "flax" in words(tmp_path, "tradeoff", "among=frameworks")


def test_compare_names_every_wrong_series_and_its_counts_add_up(tmp_path, capsys):
    wrong = {"verdict": "wrong", "cause": "gate-order"}
    only_there = [lstm(f"v{number}", device="cuda") for number in range(7)]
    both = [lstm("loop", device=device, **wrong) for device in ("cpu", "cuda")]
    fine = [lstm("fused", 4e-3), lstm("fused", device="cuda")]
    store(tmp_path, 0, [*only_there, lstm("w", device="cuda", **wrong), *both, *fine])
    main(["compare", "device=cpu", "device=cuda", "--results", str(tmp_path)])
    on_page = words(tmp_path, "compare", "base=device%3Dcpu&head=device%3Dcuda")
    for said in (capsys.readouterr().out, on_page):
        assert re.search(r"lstm/w/tiny/float32/cuda.*on HEAD, and BASE lacks it", said)
        assert re.search(r"lstm/loop/tiny/float32/cuda.*on both sides", said)
        assert "24 not compared" in said and "24 values of lstm/v0" in said
    said = words(tmp_path, "devices")
    assert (
        "Of 10 series: 1 faulty, and run only on the GPU; 1 faulty on both;" in said
        and "4× faster" in said
    )


def test_the_cpu_and_the_gpu_are_held_together_at_one_commit_the_gpus_newest(tmp_path):
    store(tmp_path, 0, [lstm("fused", torch=NEW), lstm("fused", device="cuda", torch=NEW)])
    store(tmp_path, 1, [lstm("fused", 9e-3, torch=NEW, verdict="wrong")])
    said = words(tmp_path, "devices")
    assert "1 right on both" in said and "no clear difference" in said and "The latest run" in said
    store(tmp_path, 2, [lstm("fused", device="cuda", torch=OLD, verdict="wrong")])
    assert "1 faulty, and run only on the GPU" in words(tmp_path, "devices")


def test_a_run_that_checked_nothing_is_no_all_clear(tmp_path):
    store(tmp_path, 0, [lstm("fused", verdict="unsupported")])
    assert "but the latest run checked nothing" in words(tmp_path, "overview")


def test_trends_says_why_a_drift_above_the_limit_passes(tmp_path):
    coarse = lstm("autocast", verdict="convention", cause="reduced-precision")
    store(tmp_path, 0, [coarse | {"report": {"limit": 16}}])
    assert "yet passing: autocast, as convention (reduced-precision). It is" in words(
        tmp_path, "trends"
    )


def test_trends_opens_on_a_history_and_lists_only_its_own_findings(tmp_path):
    for number in range(3):
        store(tmp_path, number, [lstm("loop", torch=OLD, verdict="error" if number else "ok")])
    store(tmp_path, 2, [lstm("loop", torch=NEW)])
    assert "Findings here" in words(tmp_path, "trends")
    said = words(tmp_path, "trends", f"x=commit&torch={NEW.replace('+', '%2B')}")
    assert "Others show 3 commits" in said and "This is one run" not in said
    assert "started failing" not in said and "fails" not in said


def test_trends_draws_when_the_answer_moved(tmp_path):
    for number in range(40):
        store(tmp_path, number, [measured(GOOD | {"answer": int(number >= 5)}, number)])
    drawn = trends.choose(snapshot(tmp_path), Address()).figure["data"]
    (ring,) = (trace for trace in drawn if trace["legendgroup"] == "the answer moved")
    assert ring["x"] == [5] and ring["y"][0] > 0.1
    assert "drawn for the newest 24 points" in words(tmp_path, "trends")


def test_trends_says_why_no_move_of_the_answer_is_drawn(tmp_path):
    for number in range(2):
        store(tmp_path, number, [lstm("fused")])
    assert "no two neighbours have sketches" in words(tmp_path, "trends")


def test_one_run_ranks_its_variants_and_leads_on_to_the_example(tmp_path):
    store_commit(tmp_path, 5, faults=False)
    said = words(tmp_path, "overview")
    assert "tie for fastest" in said and "rnnbench dashboard --example" in said


def test_a_report_of_some_results_says_so(tmp_path):
    store(tmp_path, 0, [lstm("fused"), lstm("loop", verdict="wrong")])
    (tmp_path / "box/broken.json").write_text("{")
    main(["report", str(tmp_path), "--variant=fused", "--html", str(tmp_path / "report.html")])
    page = (tmp_path / "report.html").read_text()
    assert "but only variant fused was looked at, and some results could not be read" in page
    assert "box/broken.json was not read" in page


def test_compare_reads_the_example(capsys):
    assert (
        main(["compare", "torch=1.13.1", "torch=2.8.0", "--example", "--workload=streaming"]) == 1
    )
    assert "lstm/fused/streaming" in capsys.readouterr().out


def test_a_fault_that_grew_is_told_once(tmp_path, capsys):
    for number, error in enumerate((0.1, 0.9)):
        report = {"limit": 16, "tensors": {"output": [error, 1e-7, error]}}
        own = lstm("loop", verdict="wrong", cause="gate-order") | {"report": report}
        store(tmp_path, number, [own])
    assert main(["compare", commit_id(0), commit_id(1), "--results", str(tmp_path)]) == 1
    said = capsys.readouterr().out
    assert "more than before" in said and "wrong or absent on BASE" not in said


def test_a_decimal_comma_in_a_filter_is_not_read_as_thousands(tmp_path):
    store(tmp_path, 0, [lstm("fused")])
    where = json.dumps({"shown": {"type": "contains", "filter": "<0,125"}})
    address = Address(f"metric=train_time&where={where}")
    assert not len(data.selected(snapshot(tmp_path), address))
    assert "Write the filter" in address.notices()[0]


def test_of_one_commit_in_two_environments_the_later_run_counts_and_both_compare(tmp_path):
    store(tmp_path, 0, [lstm("fused", at=1), lstm("loop", at=1)], environment="z")
    store(tmp_path, 0, [lstm("fused", verdict="wrong", at=2)], environment="a")
    assert set(snapshot(tmp_path).current.query("variant == 'fused'")["verdict"]) == {"wrong"}
    said = words(tmp_path, "compare", "base=environment%3Da&head=environment%3Dz")
    assert "lstm/fused/tiny" in said


def test_a_folder_that_git_refuses_is_still_shown(tmp_path, monkeypatch):
    commit(tmp_path, "Start")
    store(tmp_path, 0, [lstm("fused")])
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    assert len(Live(tmp_path).snapshot().rows)


def only_drift(measured):
    return measured | {"metrics": {"drift": measured["metrics"]["drift"]}}


def test_a_variant_that_a_second_run_of_its_commit_found_wrong_is_not_the_fastest(tmp_path):
    store(tmp_path, 0, [lstm("fused", 2e-3), lstm("loop")])
    assert "loop is the fastest correct variant" in words(tmp_path, "tradeoff")
    store(tmp_path, 0, [only_drift(lstm("loop", verdict="wrong", cause="detached-state", at=5))])
    assert "fused is the fastest correct variant" in words(tmp_path, "tradeoff")


@pytest.mark.parametrize("view", ["overview", "tradeoff", "matrix"])
def test_a_crash_in_a_second_run_of_one_commit_is_shown(tmp_path, view):
    store(tmp_path, 0, [lstm("fused", 2e-3), lstm("loop")])
    store(tmp_path, 0, [lstm("loop", verdict="error", reason="library broke", at=5)])
    assert "library broke" in words(tmp_path, view)


def test_versions_are_shown_under_the_commit_at_which_they_were_compared(tmp_path):
    for torch in ("2.13.0", "2.14.0"):
        store(tmp_path, 0, [lstm("loop", torch=torch)])
    store(tmp_path, 1, [lstm("loop", torch="2.14.0", verdict="wrong", cause="detached-state")])
    page = words(tmp_path, "compare", "base=torch=2.13.0&head=torch=2.14.0")
    assert f"Commit {commit_id(0)[:8]}" in page and "1 series wrong on HEAD" in page


def test_a_gpus_fault_is_not_shown_with_an_older_commits_error(tmp_path):
    store(tmp_path, 0, [lstm("fused"), lstm("fused", device="cuda")])
    wrong = lstm("fused", device="cuda", verdict="wrong", cause="detached-state")
    store(tmp_path, 1, [only_drift(lstm("fused")), only_drift(wrong)])
    page = words(tmp_path, "devices")
    assert "faulty only on the GPU" in page and "error 1.0e-07" not in page


def test_a_download_refuses_a_filter_that_it_cannot_apply(tmp_path):
    store(tmp_path, 0, [lstm("fused")])
    client = create_app(tmp_path).test_client()
    assert client.get("/rows.csv?cell=lstm").status_code == 200
    refused = client.get("/rows.csv?cell=gru")
    assert refused.status_code == 400 and "cell=gru" in refused.text
