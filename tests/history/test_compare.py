import json
from dataclasses import replace

import numpy as np
import pytest

from rnnbench import load_results
from rnnbench.cli import main
from rnnbench.history.compare.compare import compare_stored
from rnnbench.history.findings.find import find_findings
from rnnbench.history.summary import state_sentence
from tests.histories import SERIES, beside, commit_id, entry, store, store_plain

BASE, HEAD = commit_id(0)[:8], commit_id(1)[:8]


def compare(folder, *arguments):
    return main(["compare", *(arguments or (BASE, HEAD)), "--results", str(folder)])


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ({}, {}, 0),
        ({}, {"seconds": 1.3e-3}, 1),
        ({}, {"seconds": 1.04e-3}, 0),
        ({}, {"seconds": 0.5e-3}, 0),
        ({}, {"seconds": 1.3e-3, "noise": 0.3}, 0),
        ({}, {"seconds": 1.3e-3, "yardstick": 1.3e-4}, 0),
        ({}, {"drift": 7.0}, 0),
        ({}, {"drift": 9.0}, 1),
        ({"grad_error": 1e-7}, {"grad_error": 9.4e-6}, 1),
        ({"memory": 1e3}, {"memory": 333e3}, 1),
        ({"verdict": "inconclusive"}, {"verdict": "wrong"}, 1),
        ({"verdict": "unsupported"}, {"verdict": "wrong"}, 1),
        ({"verdict": "wrong", "cause": "clipped"}, {"verdict": "wrong", "cause": "row-leak"}, 1),
        ({"verdict": "wrong", "cause": "clipped"}, {"verdict": "error"}, 1),
        ({"shape": "small"}, {"shape": "large", "verdict": "wrong"}, 1),
        ({}, {"series": "gru/loop/odd/float32/cpu", "verdict": "wrong"}, 1),
        ({}, {"seconds": 1.3e-3, "threshold": 0.4}, 0),
        ({}, {"verdict": "wrong", "cause": "detached-state"}, 1),
        ({"verdict": "convention", "cause": "relu-at-zero"}, {"verdict": "error"}, 1),
        ({}, {"verdict": "unsupported"}, 1),
        ({}, {"verdict": "inconclusive"}, 3),
        ({"verdict": "error"}, {}, 0),
        ({"verdict": "unsupported"}, {"verdict": "unsupported"}, 3),
        ({}, {"method": "2", "seconds": 1.0}, 3),
        ({}, {"cpu": "Other", "seconds": 1.0}, 3),
        ({}, {"series": "gru/loop/odd/float32/cpu"}, 3),
    ],
)
def test_the_exit_status(tmp_path, capsys, before, after, status):
    store(tmp_path, 0, [entry(**before)])
    store(tmp_path, 1, [entry(**after)])
    assert compare(tmp_path, BASE, HEAD, "--json") == status
    said = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert status != 3 or said["not_compared"] or "unclear" in said["summary"]


def test_the_threshold_can_be_raised(tmp_path):
    store(tmp_path, 0, [entry(seconds=1.0)])
    store(tmp_path, 1, [entry(seconds=1.3)])
    assert compare(tmp_path, BASE, HEAD, "--threshold", "40") == 0


def test_many_noisy_series_do_not_fail_by_chance(tmp_path):
    random = np.random.RandomState(0)
    for number in (0, 1):
        many = [
            entry(f"gru/v{n}/tiny/float32/cpu", random.lognormal(0, 0.03), noise=0.04)
            for n in range(500)
        ]
        store(tmp_path, number, many)
    assert compare(tmp_path) == 0


def test_versions_match_their_builds_and_show_both_causes(tmp_path, capsys):
    store(tmp_path, 0, [entry(verdict="convention", cause="relu-at-zero")])
    store(tmp_path, 0, [entry(torch="2.14.0")])
    assert compare(tmp_path, "torch=2.13.0", "torch=2.14.0") == 0
    assert "convention (relu-at-zero) → ok" in capsys.readouterr().out
    assert compare(tmp_path, "torch=2.13.0", "torch=2.1") == 2
    assert "stored: 2.13.0+cpu, 2.14.0" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("gpu", "status"),
    [({"seconds": 1.0}, 0), ({"verdict": "unsupported"}, 0), ({"verdict": "wrong"}, 1)],
)
def test_between_devices_only_faults_fail(tmp_path, gpu, status):
    store(tmp_path, 0, [entry(), entry(SERIES.replace("cpu", "cuda"), **gpu)])
    assert compare(tmp_path, "device=cpu", "device=cuda") == status


def test_another_projects_results_and_an_ambiguous_prefix(tmp_path, capsys):
    for number, (commit, value) in enumerate((("ab1" + "0" * 37, 1.0), ("ab2" + "0" * 37, 2.0))):
        store_plain(tmp_path, number, {"time_x": [[value], []]}, commit=commit)
    assert compare(tmp_path, "ab1", "ab2") == 1
    assert compare(tmp_path, "ab", "ab2") == 2
    assert "ab1000000000, ab2000000000" in capsys.readouterr().err


def test_markdown_keeps_text_as_text(tmp_path, capsys):
    store(tmp_path, 0, [entry()])
    store(tmp_path, 1, [entry(verdict="error", reason="<img src=x> | [a](b)\n# c")])
    compare(tmp_path, BASE, HEAD, "--markdown")
    assert r"&lt;img src=x&gt; \| \[a\](b) \# c" in capsys.readouterr().out


def test_a_side_that_fails_is_a_gap_even_where_it_is_no_regression(tmp_path):
    store(tmp_path, 0, [entry(verdict="wrong", cause="detached-state")])
    store(tmp_path, 1, [entry(verdict="unsupported")])
    found = compare_stored(tmp_path, load_results(tmp_path), commit_id(0), commit_id(1))
    assert {gap.why for gap in found.not_compared} == {"unsupported on HEAD"}
    assert (found.exit_status, replace(found, measured=True).exit_status) == (0, 3)


def test_a_rounding_error_fails_from_fourfold_on(tmp_path, capsys):
    for number, error in enumerate((2e-7, 6e-7, 3e-6)):
        store(tmp_path, number, [entry(grad_error=error)])
    assert compare(tmp_path) == 0
    assert "error" not in capsys.readouterr().out
    assert compare(tmp_path, BASE, commit_id(2)) == 1
    assert "15.00×   larger error" in capsys.readouterr().out


def test_an_interpreted_kernel_is_compared_on_its_verdict_alone(tmp_path):
    store(tmp_path, 0, [entry()])
    store(tmp_path, 1, [entry(interpret_triton=True)])
    rows = load_results(tmp_path)
    found = compare_stored(tmp_path, rows, commit_id(0), commit_id(1))
    assert [row.metric for row in found.rows] == ["drift"] and "not timed" in found.notes[0]
    assert replace(found, measured=True).exit_status == 0
    assert "all 1 series right" in state_sentence(rows)


@pytest.mark.parametrize(("seconds", "status"), [((0.004, 0.03), 0), ((5, 9), 0), ((5, 20), 1)])
def test_a_compile_time_fails_only_far_beyond_a_busy_machine(tmp_path, seconds, status):
    for number, value in enumerate(seconds):
        store(tmp_path, number, [entry() | {"metrics": {"compile_time": {"value": value}}}])
    assert compare(tmp_path) == status
    assert len(find_findings(tmp_path, load_results(tmp_path))) == status


@pytest.mark.parametrize(
    ("head", "status"),
    [
        ([entry("gru/a/x/float32/cpu", method="2"), entry("gru/b/x/float32/cpu", method="2")], 3),
        ([entry("gru/a/y/float32/cpu"), entry("gru/b/y/float32/cpu")], 3),
        ([entry("gru/a/x/float32/cpu"), entry("gru/b/x/float32/cpu", method="2")], 0),
        ([], 0),  # a filter
    ],
)
def test_edited_benchmarks_leave_the_question_open(tmp_path, head, status):
    store(tmp_path, 0, [entry(), entry("gru/a/x/float32/cpu"), entry("gru/b/x/float32/cpu")])
    store(tmp_path, 1, [entry(), *head])
    assert compare(tmp_path) == status


def test_what_inference_code_or_a_missing_reference_skips_is_no_gap(tmp_path):
    for number in (0, 1):
        lacking = entry("scan/reference/x/float32/cpu", verdict="unsupported")
        store(tmp_path, number, [entry(untimed=True), lacking])
    found = compare_stored(tmp_path, load_results(tmp_path), BASE, HEAD)
    assert not found.not_compared and replace(found, measured=True).exit_status == 0


def test_two_commits_of_a_long_history_are_compared_from_their_own_files(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("rnnbench.cli.reading._FILES_READ_WHOLE", 2)
    store(tmp_path, 0, [entry()])
    store(tmp_path, 1, [entry(relative=beside(0, 1.2))])
    (tmp_path / "box" / f"{commit_id(2)[:8]}-env.json").write_text("damaged")
    assert compare(tmp_path) == 1 and not capsys.readouterr().err
    assert compare(tmp_path, BASE, "f" * 8) == 2 and f"stored: {HEAD}" in capsys.readouterr().err


def test_each_row_says_where_it_was_measured_and_what_else_differs(tmp_path, capsys):
    for number, seconds in enumerate((1.0, 2.0)):
        for machine, cpu, torch in (("a", "A", "2.8.0"), ("a", "B", "2.9.0"), ("b", "A", "2.8.0")):
            store(tmp_path, number, [entry(seconds=seconds, cpu=cpu, torch=torch)], machine)
    compare(tmp_path)
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("REGRESSION")]
    assert len(set(rows)) == 3 and sum("(a, B, 2 cores, torch 2.9.0)" in row for row in rows) == 1
    store(tmp_path / "gpu", 0, [entry()])
    store(tmp_path / "gpu", 0, [entry(SERIES.replace("cpu", "cuda"), 1.0, torch="2.8.0")])
    compare(tmp_path / "gpu", "device=cpu", "device=cuda")
    assert "(also torch 2.13.0+cpu → 2.8.0)" in capsys.readouterr().out


@pytest.mark.parametrize("along", ["commit", "torch"])
@pytest.mark.parametrize(
    ("known", "worse"),
    [
        ({"seconds": 2e-3}, {"seconds": 4e-3}),
        ({"verdict": "wrong", "cause": "clipped"}, {"verdict": "error"}),
        ({"verdict": "unsupported"}, {"verdict": "wrong"}),
    ],
)
def test_an_accepted_finding_excuses_itself_and_no_more(tmp_path, monkeypatch, along, known, worse):
    monkeypatch.chdir(tmp_path)
    sides = [commit_id(n) if along == "commit" else f"torch=2.{n}.0" for n in range(3)]

    def measured(number, state):
        at, torch = (number, "2.0.0") if along == "commit" else (0, f"2.{number}.0")
        store(tmp_path, at, [entry(torch=torch, **state)])

    measured(0, {})
    measured(1, known)
    assert compare(tmp_path, *sides[:2]) == 1
    (found,) = find_findings(tmp_path, load_results(tmp_path))
    assert main(["accept", found.id, "--reason", "meant", "--results", str(tmp_path)]) == 0
    assert compare(tmp_path, *sides[:2]) == 0
    measured(2, worse)
    assert compare(tmp_path, sides[0], sides[2]) == 1
