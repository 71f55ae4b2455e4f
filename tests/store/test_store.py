import math
import shutil
from concurrent.futures import ProcessPoolExecutor

import pytest

from rnnbench import load_results
from rnnbench.store.merge import merge
from tests.histories import SERIES, entry, store, store_plain
from tests.shell import ROOT

OTHER = "gru/loop/tiny/float32/cpu"


def times(folder):
    rows = load_results(folder).query("metric == 'train_time'")
    return {(row.variant, row.version): row.value for row in rows.itertuples()}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_measuring_again_replaces_only_what_was_measured(tmp_path):
    store(tmp_path, 0, [entry(SERIES, 1.0), entry(OTHER, 2.0)])
    store(tmp_path, 0, [entry(OTHER, 3.0)])
    store(tmp_path, 0, [entry(OTHER, 4.0, method="2")])
    assert times(tmp_path) == {("fused", "1"): 1.0, ("loop", "1"): 3.0, ("loop", "2"): 4.0}
    assert set(load_results(tmp_path)["verdict"]) == {"ok"}


def write_many(folder, writer):
    for number in range(25):
        store(folder, 0, [entry(f"gru/v{writer}-{number}/tiny/float32/cpu")])


def test_two_writers_lose_nothing(tmp_path):
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(write_many, [tmp_path] * 2, "ab"))
    assert len(times(tmp_path)) == 50 and load_results(tmp_path)["verdict"].notna().all()


@pytest.mark.parametrize("ending", [".json", ".jsonl"])
def test_a_damaged_file_is_never_overwritten(tmp_path, ending):
    store(tmp_path, 0, [entry()])
    path = next(tmp_path.glob(f"box/*-*{ending}"))
    path.write_bytes(path.read_bytes()[:-20])
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="damaged"):
        store(tmp_path, 0, [entry(OTHER)])
    assert contents(tmp_path) == before


def test_merging_joins_parts_and_twice_changes_nothing(tmp_path):
    a, b, into = (tmp_path / name for name in "abc")
    store(a, 0, [entry(SERIES, 1.0)])
    store(b, 0, [entry(OTHER, verdict="error", reason="boom")])
    assert not merge([a, b], into).problems
    once = contents(into)
    assert not merge([a, b], into).problems and contents(into) == once
    assert load_results(into).groupby("variant")["verdict"].first().to_dict() == {
        "fused": "ok",
        "loop": "error",
    }


def test_a_conflict_is_reported_and_nothing_is_overwritten(tmp_path):
    a, b = tmp_path / "a", tmp_path / "b"
    store(a, 0, [entry(SERIES, 1.0)])
    store(b, 0, [entry(SERIES, 2.0, at=1), entry(OTHER, 3.0)])
    (problem,) = merge([b], a).problems
    assert "conflict" in problem and SERIES in problem
    assert times(a) == {("fused", "1"): 1.0, ("loop", "1"): 3.0}
    assert not merge([b], a, keep_newest=True).problems and times(a)["fused", "1"] == 2.0


def test_another_projects_filtered_runs_fill_each_others_gaps(tmp_path):
    store_plain(tmp_path / "a", 0, {"time_x": [[1.0, math.nan], [["1", "2"]], "v"]})
    store_plain(
        tmp_path / "b",
        0,
        {"time_x": [[math.nan, 2.0], [["1", "2"]], "v"], "time_y": [[3.0], [], "v"]},
    )
    assert not merge([tmp_path / "b"], tmp_path / "a").problems
    assert list(load_results(tmp_path / "a")["value"]) == [1.0, 2.0, 3.0]


@pytest.mark.filterwarnings("error")
def test_results_of_format_1_open_whole():
    rows = load_results(ROOT / "tests/store/format-1", samples=True)
    assert rows.groupby("variant")["verdict"].first().to_dict() == {
        "fused": "ok",
        "inplace": "error",
    }
    fused = rows[rows["variant"] == "fused"].set_index("metric")
    assert (
        len(rows) == 12 and fused["value"].notna().all() and set(fused["torch"]) == {"2.13.0+cpu"}
    )
    assert fused["value"]["train_time"] == min(fused["samples"]["train_time"])
    assert rows[rows["variant"] == "inplace"]["reason"].str.contains("inplace operation").all()


FAILED = entry(verdict="error", reason="timed out", at=1)


def kept(folder):
    rows = load_results(folder)
    return {tuple(row) for row in rows[["status", "verdict", "failed_attempt"]].values}


def test_a_failure_or_a_skip_never_replaces_a_value(tmp_path):
    store(tmp_path, 0, [entry(SERIES, 1.0)])
    store(tmp_path, 0, [entry(verdict="unsupported", reason="no GPU", at=1)])
    store(tmp_path, 0, [FAILED])
    assert times(tmp_path) == {("fused", "1"): 1.0} and kept(tmp_path) == {
        ("ok", "ok", "timed out")
    }
    assert "no GPU" in next(tmp_path.glob("box/*.jsonl")).read_text()
    store(tmp_path, 0, [entry(SERIES, 2.0, at=2)])
    assert load_results(tmp_path)["failed_attempt"].isna().all()


@pytest.mark.parametrize("keep_newest", [False, True])
@pytest.mark.parametrize("order", ["ab", "ba"])
def test_merging_keeps_the_value_and_the_failed_attempt(tmp_path, order, keep_newest):
    store(tmp_path / "a", 0, [entry(SERIES, 1.0)])
    store(tmp_path / "b", 0, [FAILED])
    sources, into = [tmp_path / name for name in order], tmp_path / "c"
    assert not merge(sources, into, keep_newest).problems
    assert times(into) == {("fused", "1"): 1.0} and kept(into) == {("ok", "ok", "timed out")}
    assert merge(sources, into, keep_newest).changed == 0


@pytest.mark.parametrize("with_more", [False, True])
@pytest.mark.filterwarnings("ignore:.*the rest was read")
def test_a_record_cut_anywhere_is_noticed_and_repaired(tmp_path, with_more):
    intact = tmp_path / "intact"
    store(intact, 0, [entry(SERIES), entry(OTHER, verdict="wrong", cause="detached-state")])
    whole = next(intact.glob("box/*.jsonl")).read_bytes()
    ends = [at + 1 for at, byte in enumerate(whole[:-1]) if byte == ord("\n")]
    for number in {0, *ends, *range(1, len(whole) - 1, 97)}:
        cut = shutil.copytree(intact, tmp_path / f"cut{number}")
        next(cut.glob("box/*.jsonl")).write_bytes(whole[:number])
    if with_more:
        store(intact, 0, [entry("gru/cells/tiny/float32/cpu")])
    for cut in tmp_path.glob("cut*"):
        with pytest.warns(UserWarning, match="cut short"):
            assert "ok" not in set(load_results(cut).query("variant == 'loop'")["verdict"])
        assert merge([cut], tmp_path / "refused", intact_only=True).problems
        assert not merge([intact], cut).problems
        assert load_results(cut).equals(load_results(intact))
    assert not list(tmp_path.glob("refused/box/*-*"))
