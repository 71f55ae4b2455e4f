"""Damaged, newer and repeated results, none of which may read as an all clear."""

import io

import pandas as pd
import pytest

from rnnbench import load_results
from rnnbench.cli import main
from rnnbench.history.findings.find import find_findings
from tests.histories import commit_id, entry, store

COMMITS = commit_id(0), commit_id(1)
WRONG = {"verdict": "wrong", "cause": "detached-state"}


def lstm(variant, seconds=1e-3, **more):
    return entry(f"lstm/{variant}/tiny/float32/cpu", seconds, **more)


@pytest.fixture
def rnnbench(tmp_path, capsys):
    def call(*words):
        return main([*words, "--results", str(tmp_path)]), capsys.readouterr().out

    return call


@pytest.mark.parametrize("ending", [".json", ".jsonl"])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_damaged_file_beside_an_intact_one_leaves_it_open(tmp_path, rnnbench, ending, is_deleted):
    for machine, fault in (("a", {}), ("b", WRONG)):
        store(tmp_path, 0, [lstm("loop")], machine)
        store(tmp_path, 1, [lstm("loop", **fault)], machine)
    [path] = tmp_path.glob(f"b/{COMMITS[1][:8]}*{ending}")
    path.unlink() if is_deleted else path.write_bytes(path.read_bytes()[:20])
    status, said = rnnbench("compare", *COMMITS)
    assert status == 3 and "could not be read" in said.splitlines()[0]
    assert rnnbench("compare", *COMMITS, "--machine", "a")[0] == 0
    assert "But some results could not be read" in rnnbench("report")[1]


def test_a_damaged_file_of_another_commit_fails_nothing(tmp_path, rnnbench):
    for number in range(3):
        store(tmp_path, number, [lstm("loop")])
    next(tmp_path.glob(f"box/{commit_id(2)[:8]}*.json")).write_text("{")
    assert rnnbench("compare", *COMMITS)[0] == 0


@pytest.mark.parametrize(
    ("fault", "told"),
    [(WRONG, "1 series wrong on HEAD"), ({"verdict": "error"}, "1 of them failed")],
)
def test_a_newer_fault_that_base_has_no_run_for_is_named(tmp_path, rnnbench, fault, told):
    for torch in ("2.13.0", "2.14.0"):
        store(tmp_path, 0, [lstm("loop", torch=torch)])
    store(tmp_path, 1, [lstm("loop", torch="2.14.0", **fault)])
    _, said = rnnbench("compare", "torch=2.13.0", "torch=2.14.0")
    assert told in said and f"up to commit {COMMITS[1][:8]}" in said


def test_a_new_series_that_crashes_is_a_regression(tmp_path, rnnbench):
    store(tmp_path, 0, [lstm("fused")])
    store(tmp_path, 1, [lstm("fused"), lstm("loop", verdict="error")])
    status, said = rnnbench("compare", *COMMITS)
    assert status == 1 and "absent → error" in said


def test_a_crash_in_a_second_run_of_one_commit_is_told(tmp_path, rnnbench):
    for number in range(2):
        store(tmp_path, number, [lstm("loop")])
    store(tmp_path, 1, [lstm("loop", verdict="error", reason="library broke", at=5)])
    assert "library broke" in rnnbench("compare", *COMMITS)[1]
    assert "But a later attempt failed for 1 series" in rnnbench("report")[1]


def test_a_filtered_report_says_so(tmp_path, rnnbench):
    store(tmp_path, 0, [lstm("fused"), lstm("loop", **WRONG)])
    assert "But only variant fused was looked at" in rnnbench("report", "--variant", "fused")[1]


def test_a_fault_that_never_passed_outlasts_an_inconclusive_run(tmp_path):
    store(tmp_path, 0, [lstm("loop", **WRONG)])
    store(tmp_path, 1, [lstm("loop", verdict="inconclusive")])
    findings = find_findings(tmp_path, load_results(tmp_path))
    assert [one.kind for one in findings if one.needs_attention] == ["fault"]


def test_a_fault_on_new_hardware_is_not_said_of_every_run(tmp_path):
    store(tmp_path, 0, [lstm("loop")])
    store(tmp_path, 1, [lstm("loop", cpu="Other CPU", **WRONG)])
    [finding] = find_findings(tmp_path, load_results(tmp_path))
    assert finding.title.startswith("In every run with Other CPU")


def test_a_ratio_of_the_wide_table_is_within_the_commit_that_it_names(tmp_path, rnnbench):
    store(tmp_path, 0, [lstm("fused", 2e-3), lstm("loop", 1e-3)])
    store(tmp_path, 1, [lstm("fused", 8e-3)])
    table = pd.read_csv(io.StringIO(rnnbench("report", "--table", "wide")[1]))
    [row] = table.query("variant == 'loop' and metric == 'train_time'").to_dict("records")
    assert (row["torch 2.13.0+cpu commit"], row["torch 2.13.0+cpu / fused"]) == (COMMITS[0], 0.5)
