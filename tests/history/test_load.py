import io
import json
import math
import sys

import pandas as pd
import pytest

from rnnbench import load_results
from rnnbench.history.table.export import to_csv, wide_table
from rnnbench.history.table.lines import parameters_of
from tests.histories import SERIES, commit_id, entry, store, store_plain
from tests.shell import commit, run

GRID = [["1", "2"], ["'a'", "'NaN, b'"]]


def test_each_combination_is_a_row_with_its_status(tmp_path):
    (tmp_path / "benchmarks.json").write_text(
        json.dumps({"time_x": {"param_names": ["n", "kind"], "unit": "seconds"}})
    )
    results = {
        "time_x": [[1e-12, None, math.nan, -math.inf], GRID, "v"],
        "mem_gone": [None, [["1", "2"]]],
        "track_s": [["text"], []],
    }
    store_plain(tmp_path, 0, results)
    rows = load_results(tmp_path)
    assert list(rows["params"][:4]) == [
        "n=1, kind=a",
        "n=1, kind=NaN, b",
        "n=2, kind=a",
        "n=2, kind=NaN, b",
    ]
    assert list(rows["status"]) == ["ok", "failed", "skipped", "ok", "failed", "failed", "failed"]
    assert rows["value"].dropna().tolist() == [1e-12, -math.inf]
    assert rows["unit"][4] == "bytes" and str(rows["date"].dt.tz) == "UTC"


def test_old_versions_and_changed_grids_keep_their_own_labels(tmp_path):
    store_plain(tmp_path, 0, {"time_x": [[1.0, 2.0], [["1", "2"]], "old"]})
    store_plain(tmp_path, 1, {"time_x": [[3.0, 4.0], [["2", "3"]], "new"]})
    rows = load_results(tmp_path)
    assert rows[rows["params"] == "param1=2"].set_index("version")["value"].to_dict() == {
        "old": 2.0,
        "new": 3.0,
    }


def test_format_1_with_its_intervals(tmp_path):
    results = {
        "a": 1.5,
        "b": None,
        "c": {"params": [["1", "2"]], "result": [2, None]},
        "d": {"result": 3, "stats": [{"ci_99": [2, 4]}]},
    }
    old = {
        "version": 1,
        "commit_hash": commit_id(0),
        "date": 10**12,
        "params": {"machine": "m"},
        "results": results,
    }
    (tmp_path / "m").mkdir()
    (tmp_path / "m/abcdef12-py2.7.json").write_text(json.dumps(old))
    rows = load_results(tmp_path, samples=True)
    assert rows["value"].sum() == 6.5 and len(rows) == 5 and set(rows["environment"]) == {"py2.7"}
    assert rows.iloc[-1][["ci_low", "ci_high"]].tolist() == [2, 4]


@pytest.mark.parametrize(
    "content", [b"", b'{"commit_hash": "a', b"[1]", b'{"other": 1}', b"\xff\xfe"]
)
def test_an_unreadable_file_is_named_and_the_rest_loads(tmp_path, content):
    good = store_plain(tmp_path, 0, {"time_x": [[1.0], []]})
    good.write_bytes(b"\xef\xbb\xbf" + good.read_bytes())
    (tmp_path / "box/machine.json").unlink()
    (tmp_path / "box/broken.json").write_bytes(content)
    before = sorted(tmp_path.rglob("*"))
    with pytest.warns(UserWarning, match="broken.json"):
        assert list(load_results(tmp_path)["value"]) == [1.0]
    assert sorted(tmp_path.rglob("*")) == before


def test_a_newer_record_says_to_upgrade_and_keeps_the_values(tmp_path):
    store(tmp_path, 0, [entry()])
    record = next(tmp_path.glob("*/*.jsonl"))
    record.write_text(record.read_text().replace('"format":1', '"format":2'))
    with pytest.warns(UserWarning, match="upgrade rnnbench"):
        rows = load_results(tmp_path)
    assert rows["value"].notna().all() and rows["verdict"].isna().all()


def test_git_gives_the_order_and_the_subjects(tmp_path):
    first, second = commit(tmp_path, "First"), commit(tmp_path, "Second")
    run(
        "git",
        "remote",
        "add",
        "origin",
        "https://user:secret@example.org/team/repo.git",
        cwd=tmp_path,
    )
    store_plain(tmp_path / "r", 9, {"time_x": [[1.0], []]}, commit=first)
    store_plain(tmp_path / "r", 1, {"time_x": [[2.0], []]}, commit=second)
    rows = load_results(tmp_path / "r")
    assert list(rows["subject"]) == ["First", "Second"]
    assert rows["link"][0] == f"https://example.org/team/repo/commit/{first}"


def test_an_empty_folder_is_an_empty_table_and_needs_no_torch(tmp_path):
    code = (
        "import sys, rnnbench; "
        f"print(len(rnnbench.load_results({str(tmp_path)!r})), 'torch' in sys.modules)"
    )
    assert run(sys.executable, "-c", code).stdout.split() == ["0", "False"]


def test_csv_keeps_precision_versions_and_text(tmp_path):
    store(
        tmp_path,
        0,
        [entry(seconds=1.2345678901234e-12, torch="2.10", reason='=cmd|"é"\r')],
        subject="@x",
    )
    content = to_csv(load_results(tmp_path))
    row = pd.read_csv(io.BytesIO(content)).iloc[0]
    assert (row["machine"], row["value"], row["torch"]) == ("box", 1.2345678901234e-12, "2.10.0")
    assert (row["reason"], row["subject"]) == ('\'=cmd|"é"\r', "'@x")


def test_the_wide_table_sorts_versions_and_has_ratios_to_fused(tmp_path):
    for torch in ("2.10.0", "2.9.0"):
        store(
            tmp_path,
            0,
            [
                entry(SERIES, 1.0, torch=torch),
                entry(SERIES.replace("fused", "loop"), 3.0, torch=torch),
            ],
        )
    table = wide_table(load_results(tmp_path)).set_index(["variant", "metric"])
    assert [name for name in table if name.endswith("fused")] == [
        "torch 2.9.0 / fused",
        "torch 2.10.0 / fused",
    ]
    assert table["torch 2.9.0 / fused"]["loop", "train_time"] == 3.0


def test_the_wide_table_has_the_latest_commit_whenever_that_was_measured(tmp_path):
    store(tmp_path, 1, [entry(verdict="wrong")])
    store(tmp_path, 0, [entry(at=9)])
    assert set(wide_table(load_results(tmp_path))["torch 2.13.0+cpu verdict"]) == {"wrong"}


def test_a_recurrences_ratios_are_to_stepwise_and_a_users_to_the_reference(tmp_path):
    times = {"stepwise": 8.0, "chunked": 2.0, "reference": 10.0}
    entries = [entry(f"gla/{name}/length-64/float32/cpu", time) for name, time in times.items()]
    store(tmp_path, 0, [*entries, entry("gla/mine/length-64/float32/cpu", 1.0, target="k.py:mine")])
    table = wide_table(load_results(tmp_path)).query("metric == 'train_time'").set_index("variant")
    ratios = {
        name: table[f"torch 2.13.0+cpu / {name}"].dropna().to_dict()
        for name in times.keys() - {"chunked"}
    }
    assert ratios["stepwise"] == {"chunked": 0.25, "stepwise": 1.0}
    assert ratios["reference"] == {"mine": 0.1, "reference": 1.0}


def test_parameters_stay_apart_whatever_their_text(tmp_path):
    store_plain(tmp_path, 0, {"time_x": [[1.0], [["(3, 4)"], ["'a=1, b=2'"]]]})
    (found,) = parameters_of(load_results(tmp_path)).values()
    assert found == {"param1": "(3, 4)", "param2": "a=1, b=2"}


def test_away_from_the_repository_stored_depths_give_the_order(tmp_path):
    for depth, number in enumerate((3, 0, 2, 1), 1):
        store(tmp_path, number, [entry(at=9 - depth)], depth=depth)
    assert list(load_results(tmp_path)["subject"].unique()) == [f"Commit {n}" for n in (3, 0, 2, 1)]
