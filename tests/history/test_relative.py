"""Times that were taken in turns with a baseline, and the operators behind them."""

import json

import numpy as np
import pytest

from rnnbench import load_results
from rnnbench.cli import main
from rnnbench.history.change.values import InTurns
from rnnbench.history.compare.compare import compare_measured
from rnnbench.history.compare.operators import operator_changes
from rnnbench.history.compare.wording import comparison_text
from rnnbench.history.findings.find import find_findings
from rnnbench.history.table.export import wide_table
from rnnbench.history.table.shown import is_paired
from tests.histories import SERIES, beside, commit_id, entry, paired_histories, store


def findings(folder):
    return find_findings(folder, load_results(folder))


def test_a_baseline_has_the_ratio_1_only_where_a_like_row_names_it(tmp_path):
    other = SERIES.replace("fused", "loop")
    store(tmp_path, 0, [entry(), entry(other)])
    store(tmp_path, 0, [entry()], "another")
    store(tmp_path, 1, [entry(seconds=5e-3, relative=beside(0, 1.25, 0.02)), entry(other)])
    store(tmp_path, 2, [entry(relative=beside(0))])
    rows = load_results(tmp_path)
    own = rows[rows["relative"].notna()]
    assert set(zip(own["machine"], own["variant"], own["metric"])) == {
        ("box", "fused", "train_time")
    }
    assert list(own["relative"]) == [1, 1.25, 1] and own["baseline"].nunique() == 1
    assert list(own["relative_noise"]) == pytest.approx([0, 0.02, 0.01])
    assert list(own["value"]) == [1e-3, 5e-3, 1e-3] and list(own["shown"]) == [1e-3, 1.25e-3, 1e-3]
    assert is_paired(rows).sum() == 3


@pytest.mark.parametrize(("at", "affected"), [(None, 0), (1, 1), (6, 4), (10, 1)])
def test_a_tenth_slower_is_found_at_its_commit_and_little_else_is(tmp_path, at, affected):
    right = false = 0
    for rows in paired_histories(tmp_path, np.random.RandomState(0), 10, at, affected):
        found = [
            (f.kind, f.start) == ("slower", commit_id(at)) for f in find_findings(tmp_path, rows)
        ]
        right, false = right + any(found), false + (not all(found))
    assert right >= 9 * bool(at) and false <= 1


def test_pairing_or_another_baseline_makes_no_step(tmp_path):
    for number in range(15):
        baseline = [None] * 6 + [5] * 4 + [None] + [10] * 4
        more = {"relative": beside(baseline[number])} if baseline[number] else {}
        speed = (1, 2.5, 6)[number // 5]
        store(tmp_path, number, [entry(seconds=speed, yardstick=speed, **more)])
    assert findings(tmp_path) == []


def test_ratios_compare_across_versions_and_fill_the_wide_table(tmp_path):
    store(tmp_path, 0, [entry(seconds=1.0)])
    store(tmp_path, 0, [entry(seconds=2.5, torch="2.14.0", relative=beside(0, 1.0))])
    store(tmp_path, 0, [entry(seconds=1.2, torch="2.15.0", relative=beside(0, 1.2))])
    (found,) = findings(tmp_path)
    assert (found.start, found.ratio, found.unpaired) == ("2.15.0", pytest.approx(1.2), False)
    wide = wide_table(load_results(tmp_path)).set_index("metric").loc["train_time"]
    assert wide["torch 2.14.0"] == 1.0 and wide["torch 2.14.0 paired"]


@pytest.mark.parametrize(
    ("head", "status", "paired"),
    [
        ({"seconds": 2.5e-3, "relative": beside(0, 1.01)}, 0, True),
        ({"seconds": 0.5e-3, "relative": beside(0, 1.1)}, 1, True),
        ({"relative": beside(0, 1.1, noise=0.06)}, 0, True),
        ({"relative": beside(7, 2.0)}, 0, False),
    ],
)
def test_compare_goes_by_ratios_to_one_baseline(tmp_path, capsys, head, status, paired):
    store(tmp_path, 0, [entry()])
    store(tmp_path, 1, [entry(**head)])
    assert (
        main(["compare", commit_id(0), commit_id(1), "--results", str(tmp_path), "--json"])
        == status
    )
    said = json.loads(capsys.readouterr().out)
    (time,) = [row for row in said["comparisons"] if row["metric"] == "train_time"]
    assert time["paired"] == paired == ("Unpaired" not in said["summary"])


def test_the_operators_that_changed_most_are_shown(tmp_path, capsys):
    same = {"aten::mm": [64, 0.5]}
    store(tmp_path, 0, [entry(operators=same | {"aten::cat": [1, 0.01], "aten::add": [900, 0.2]})])
    more = same | {"aten::cat": [128, 0.4], "aten::add": [1100, 0.1]}
    store(tmp_path, 1, [entry(operators=more, relative=beside(0, 2.0))])
    said = "aten::cat: 1 → 128 calls; aten::add: 900 → 1,100 calls"
    sides = ["compare", commit_id(0), commit_id(1)]
    for words in (["report"], sides, [*sides, "--markdown"], [*sides, "--json"]):
        main([*words, "--results", str(tmp_path)])
        out = capsys.readouterr().out
        assert said in out or json.loads(out)["comparisons"][0]["operators"][0]["head_calls"] == 128


def test_just_measured_operators_have_their_share_of_the_time(tmp_path):
    base, head = {"mm": [4, 0.2], "add": [9, 0.8]}, {"mm": [4, 0.6], "add": [9, 0.4]}
    entries = [[entry(operators=own)] for own in (base, head)]
    for number, own in enumerate(entries):
        store(tmp_path / str(number), number, own)
    tables = [rows for _, rows in load_results(tmp_path).groupby("position")]
    turns = {(SERIES, "train_time"): InTurns(np.log(2), 0.02, 1e-3, 2e-3)}
    said = comparison_text(compare_measured(tmp_path, ["a", "b"], tables, turns))
    assert "train_time: mm: 4 calls, 20% → 60% of the time\n" in said and "npaired" not in said
    assert str(operator_changes({"mm": [1]}, {"mm": [2]}, 2)[0]) == "mm: 1 → 2 calls"
