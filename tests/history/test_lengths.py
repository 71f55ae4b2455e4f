import pytest

from rnnbench import load_results
from rnnbench.history.change.current import as_of_now
from rnnbench.history.compare.lengths import overtakings, with_lengths
from rnnbench.history.table.setups import with_setup
from rnnbench.history.table.workloads import shapes
from tests.histories import entry, store, store_lengths

STEPWISE = [1, 16, 64, 256]


def measured(folder):
    rows = as_of_now(with_setup(load_results(folder)))
    return with_lengths(rows[rows["metric"] == "train_time"], shapes(rows))


@pytest.mark.parametrize(
    ("chunked", "expected"),
    [
        ([32, 32, 32, 32], [("chunked", 16, 64, 64)]),
        ([2, 15.9, 64.1, 100], [("chunked", 64, 256, 256)]),
        ([2, 15.9, 63, 100], [("chunked", 1, 16, 256)]),
        ([1.01, 15.9, 64.5, 255], []),
        ([0.5, 8, 32, 128], []),
        ([2, 8, 32, 512], [("chunked", 1, 16, 16), ("stepwise", 64, 256, 256)]),
    ],
)
def test_a_form_overtakes_only_by_more_than_noise(tmp_path, chunked, expected):
    store_lengths(tmp_path, {"stepwise": STEPWISE, "chunked": chunked})
    found = overtakings(measured(tmp_path))
    assert [(one.winner, one.behind_at, one.ahead_at, one.clear_at) for one in found] == expected
    assert all(one.length == pytest.approx(one.value) for one in found)  # on stepwise's line


@pytest.mark.parametrize(("chunked", "count"), [([1.2, 18, 50, 30], 1), ([0.1, 18, 50, 30], 0)])
def test_noise_neither_hides_a_crossing_nor_makes_one(tmp_path, chunked, count):
    store_lengths(tmp_path, {"stepwise": STEPWISE, "chunked": chunked}, noise=0.4)
    found = overtakings(measured(tmp_path))
    assert [(one.behind_at, one.ahead_at, one.clear_at) for one in found] == [(16, 64, 256)] * count


def test_a_wrong_form_overtakes_nothing(tmp_path):
    store_lengths(tmp_path, {"stepwise": STEPWISE})
    store_lengths(tmp_path, {"chunked": [32] * 4}, verdict="wrong")
    assert overtakings(measured(tmp_path)) == []


def test_a_length_comes_from_the_record_or_else_from_the_name(tmp_path):
    names = {"length-100-batch-8": None, "length-16": None, "docs": {"seq_len": 7, "batch": 2}}
    store(
        tmp_path, 0, [entry(f"scan/v/{n}/float32/cpu", case=names.get(n)) for n in [*names, "own"]]
    )
    rows = measured(tmp_path)
    assert set(zip(rows["length"], rows["sizes"])) == {
        (100, "batch 8"),
        (16, "batch 2"),
        (7, "batch 2"),
    }
