"""Any package, machine or environment as the axis of a comparison, and findings along packages."""

import json
import shlex

import pytest

from rnnbench import load_results
from rnnbench.cli import main
from rnnbench.history.findings.find import find_findings
from tests.histories import commit_id, entry, store, store_plain

KERNEL = "scan/mine/length-64/float32/cpu"
OWN = {"target": "k.py:mine", "recurrence": "k.py:scan", "case": {"seq_len": 64, "batch": 2}}


@pytest.fixture
def compare(tmp_path, capsys):
    def run(*sides):
        status = main(["compare", *sides, "--results", str(tmp_path), "--json"])
        said = capsys.readouterr()
        return status, said.err if status == 2 else json.loads(said.out)

    return run


def plain(folder, seconds, pins, number=0, **more):
    store_plain(folder, number, {"time_x": [[seconds], []]}, pins=pins, **more)


def findings(folder):
    return find_findings(folder, load_results(folder))


def test_only_rows_that_are_alike_in_all_else_pair_up(tmp_path, compare):
    for python, scale in (("3.11", 1), ("3.12", 10)):
        for version, seconds in (("1.0", 1), ("2.0", 2)):
            plain(tmp_path, scale * seconds, {"pip+My_Lib": version, "six": ""}, python=python)
    plain(tmp_path, 50, {"pip+My_Lib": "2.0", "six": ""}, python="3.13")
    plain(tmp_path, 70, {"pip+My_Lib": "2.0", "six": ""}, number=1)
    status, said = compare("my.lib=1", "MY-LIB==2.0")
    rows = {(row["where"], row["ratio"], row["detail"]) for row in said["comparisons"]}
    assert (status, rows) == (1, {("python 3.11", 2, ""), ("python 3.12", 2, "")})
    assert ["python 3.13" in gap["why"] for gap in said["not_compared"]] == [True]
    assert [row["ratio"] for row in compare("python=3.11", "python=3.12")[1]["comparisons"]] == [
        pytest.approx(10)
    ] * 2
    (found,) = [finding for finding in findings(tmp_path) if finding.axis != "commit"]
    assert (found.axis, found.kind, found.changed) == ("my-lib", "slower", ("my-lib",))
    assert main(shlex.split(found.command)[1:]) == 1


def test_an_unpinned_or_absent_package_is_a_side_and_no_version(tmp_path, compare):
    for version, seconds in ((None, 4), ("", 1), ("1.3", 2)):
        plain(tmp_path, seconds, {"bottleneck": version})
    assert compare("bottleneck=none", "bottleneck=")[1]["comparisons"][0]["ratio"] == 0.25
    assert compare("bottleneck=unpinned", "bottleneck=1.3")[0] == 1
    assert findings(tmp_path) == []


@pytest.mark.parametrize(
    ("sides", "message"),
    [
        (("nunpy=1", "nunpy=2"), "the package nunpy; stored: numpy 1.9, 1.10; python 3.11"),
        (("numpy=1.9", "numpy=1.1"), "no results for numpy=1.1; stored: 1.9, 1.10"),
        (("numpy=1.9", "python=3.11"), "both versions of one package"),
        (("numpy=1.9", "HEAD"), "both versions of one package"),
        (("machine=box", "machine=x"), "stored: box"),
    ],
)
def test_an_unknown_side_lists_what_there_is(tmp_path, compare, sides, message):
    for version in ("1.9", "1.10"):
        plain(tmp_path, 1, {"numpy": version})
    status, said = compare(*sides)
    assert status == 2 and message in said


def test_between_machines_speed_is_shown_and_only_faults_fail(tmp_path, compare):
    store(tmp_path, 0, [entry()])
    store(tmp_path, 0, [entry(seconds=3e-3, yardstick=3e-4, cpu="Slow")], "laptop")
    store(tmp_path, 1, [entry(verdict="wrong")], "broken")
    status, said = compare("machine=box", "machine=laptop")
    assert (status, said["comparisons"][0]["outcome"], said["notes"]) == (0, "slower", [])
    status, said = compare("machine=box", "machine=broken")
    assert status == 1 and f"commit {commit_id(0)[:8]} → {commit_id(1)[:8]}" in said["notes"][0]


def test_two_environments(tmp_path, compare):
    plain(tmp_path, 1, {"numpy": "1"})
    plain(tmp_path, 2, {"numpy": "2"}, python="3.12")
    names = "environment=virtualenv-py3.11-numpy1", "environment=virtualenv-py3.12-numpy2"
    status, said = compare(*names)
    assert (status, len(said["comparisons"]), said["notes"]) == (1, 1, [])


def test_packages_that_changed_together_are_marked_and_give_one_finding(tmp_path, compare):
    releases = [("0.4", "3.7", "ok"), ("0.5", "3.7", "ok"), ("0.6", "3.9", "wrong")]
    for fla, triton, verdict in releases:
        kernel = entry(KERNEL, verdict=verdict, interpret_triton=True, **OWN)
        store(tmp_path, 0, [kernel], pins={"fla-core": fla, "triton": triton})
    status, said = compare("fla_core=0.5", "fla_core=0.6")
    assert status == 1 and said["comparisons"][0]["detail"] == "also triton 3.7 → 3.9"
    (found,) = findings(tmp_path)
    assert found.title.startswith("Since fla-core 0.6 (with triton 3.9), mine (")
    assert "--with fla-core==0.6 --with triton==3.9 --target k.py:mine" in found.command
    assert "--cell k.py:scan" in found.command and "--interpret-triton" in found.command


def test_a_slowdown_under_packages_that_changed_together_is_shown_by_two_runs(tmp_path, compare):
    for fla, triton, seconds in (("0.4", "3.7", 1), ("0.5", "3.7", 1), ("0.6", "3.9", 2)):
        store(
            tmp_path, 0, [entry(KERNEL, seconds, **OWN)], pins={"fla-core": fla, "triton": triton}
        )
    (found,) = findings(tmp_path)
    first, second, last = found.command.split("; ")
    assert "--with fla-core==0.5 --with triton==3.7 --target k.py:mine" in first
    assert "--with fla-core==0.6 --with triton==3.9" in second
    assert all(own.endswith("--results .asv/again") for own in (first, second, last))
    assert compare(*last.split()[2:-2])[0] == 1


def test_in_a_full_matrix_each_change_goes_to_its_own_package(tmp_path):
    for lib, error in (("1.9", 2e-7), ("1.10", 3e-6)):
        for torch, seconds in (("2.13.0", 1), ("2.14.0", 2)):
            own = entry(KERNEL, seconds, torch=torch, grad_error=error, **OWN)
            store(tmp_path, 0, [own], pins={"lib": lib, "einops": "0.8"})
    larger, slower = findings(tmp_path)
    assert (larger.kind, larger.changed, larger.start) == ("larger error", ("lib",), "1.10")
    assert (slower.kind, slower.changed, slower.start) == ("slower", ("torch",), "2.14.0")
    assert larger.command.startswith(
        "rnnbench compare lib=1.9 lib=1.10 --measure --with torch==2.1"
    )


def test_an_unpinned_package_does_not_split_rnnbenchs_history(tmp_path):
    store(tmp_path, 0, [entry()])
    store(tmp_path, 1, [entry(verdict="error")], pins={"pip+numpy": ""})
    assert [finding.kind for finding in findings(tmp_path)] == ["started failing"]
