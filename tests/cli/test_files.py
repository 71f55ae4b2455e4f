import json
import re
import shutil
import sys

import pytest

from rnnbench import load_results
from tests.histories import entry, store
from tests.shell import ROOT, rnnbench, run


def after(preamble, *arguments, **options):
    """The command line, in a process that `preamble` has prepared."""
    start = f"{preamble}\nimport sys, rnnbench.cli\nsys.exit(rnnbench.cli.main())"
    return run(sys.executable, "-c", start, *arguments, **options)


def test_a_csv_that_cannot_be_written_leaves_the_old_one(tmp_path):
    store(tmp_path / "results", 0, [entry()])
    (old := tmp_path / "out/old.csv").parent.mkdir()
    old.write_text("precious")
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    done = after(full_disk, "report", tmp_path / "results", "--csv", old, status=2)
    assert str(old) in done.stderr
    assert [path.read_text() for path in old.parent.iterdir()] == ["precious"]


@pytest.mark.parametrize("value", [None, "", 3, ["a"]])
def test_a_results_dir_that_is_no_path_is_named(tmp_path, value):
    (tmp_path / "asv.conf.json").write_text(json.dumps({"results_dir": value}))
    assert '"results_dir" must be' in rnnbench("report", cwd=tmp_path, status=2).stderr


def test_reading_and_merging_need_no_fcntl(tmp_path):
    store(tmp_path / "a", 0, [entry()])
    as_on_windows = "import sys; sys.modules['fcntl'] = None"
    after(as_on_windows, "merge", tmp_path / "a", "--into", tmp_path / "b")
    assert "1 ok" in after(as_on_windows, "report", tmp_path / "b").stdout
    assert len(load_results(tmp_path / "b")) == 2


def test_the_example_with_its_records_cut_says_unknown(tmp_path):
    folder = shutil.copytree(ROOT / "dashboard/example", tmp_path / "cut")
    for path in folder.glob("*/*.jsonl"):
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:60]))
    done = rnnbench("compare", "torch=2.13.0", "torch=2.13.0", "--results", folder, status=3)
    assert "cut short" in done.stderr and "verdict is unknown" in done.stdout
    assert " unknown" in rnnbench("report", folder).stdout
    rnnbench("merge", ROOT / "dashboard/example", "--into", folder)
    assert rnnbench("report", folder).stderr.count("cut short") == 0


def test_no_printed_command_adds_to_the_shipped_example():
    said = rnnbench("report", "--example").stdout
    measuring = [
        line for line in said.splitlines() if re.search("rnnbench (run|bisect)|--measure", line)
    ]
    assert measuring and "dashboard/example" not in "".join(measuring)
