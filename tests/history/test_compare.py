import json
from dataclasses import replace

import numpy as np
import pytest

from rnnbench import load_results
from rnnbench.cli import main
from rnnbench.history.compare.compare import compare_stored
from rnnbench.history.summary import state_sentence
from tests.histories import SERIES, commit_id, entry, store, store_plain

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
        ({}, {"drift": 9.0}, 0),
        ({}, {"verdict": "wrong", "cause": "detached-state"}, 1),
        ({"verdict": "convention", "cause": "relu-at-zero"}, {"verdict": "error"}, 1),
        ({}, {"verdict": "unsupported"}, 1),
        ({}, {"verdict": "inconclusive"}, 0),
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
    assert bool(said["not_compared"]) >= (status == 3)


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
    store(tmp_path, 1, [entry(verdict="error", reason="boom")])
    found = compare_stored(tmp_path, load_results(tmp_path), commit_id(0), commit_id(1))
    assert {gap.why for gap in found.not_compared} == {"error on HEAD"}
    assert (found.exit_status, replace(found, measured=True).exit_status) == (0, 3)


def test_a_larger_rounding_error_is_shown_and_does_not_fail(tmp_path, capsys):
    for number, error in enumerate((2e-7, 6e-7, 3e-6)):
        store(tmp_path, number, [entry(grad_error=error)])
    assert compare(tmp_path) == 0
    assert "error" not in capsys.readouterr().out
    assert compare(tmp_path, BASE, commit_id(2)) == 0
    said = capsys.readouterr().out
    assert "rounding error grew in 1 series" in said and "15.00    larger error" in said


def test_an_interpreted_kernel_is_compared_on_its_verdict_alone(tmp_path):
    store(tmp_path, 0, [entry()])
    store(tmp_path, 1, [entry(interpret_triton=True)])
    rows = load_results(tmp_path)
    found = compare_stored(tmp_path, rows, commit_id(0), commit_id(1))
    assert [row.metric for row in found.rows] == ["drift"] and "not timed" in found.notes[0]
    assert replace(found, measured=True).exit_status == 0
    assert "all 1 series right" in state_sentence(rows)
