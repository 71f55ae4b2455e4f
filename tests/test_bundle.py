"""`make test-bundle`: the offline bundle, on a node that has only torch and numpy."""

import os

import pytest
from rnnbench.benchmarks.suites import series_ids

from rnnbench import load_results
from rnnbench.runner.builds import installer
from rnnbench.runner.builds.torches import installed_torch
from tests.shell import copy_of_project, run

pytestmark = pytest.mark.bundle


def test_both_scripts_run_with_no_index(tmp_path):
    commit = copy_of_project(tmp_path / "clone")
    run("make", "bundle", f"PYTHON={installer.current_python()}", cwd=tmp_path / "clone")
    archive = tmp_path / "clone/dist/rnnbench-offline.tar.gz"
    assert archive.stat().st_size < 60e6
    (home := tmp_path / "my nöde").mkdir()
    run("tar", "xzf", archive, cwd=home)
    installer.create(node := tmp_path / "node", installer.current_python())
    installer.pip(node, "install", f"torch=={installed_torch()}", "numpy")
    offline = {"PATH": f"{node / 'bin'}{os.pathsep}{os.defpath}", "UV_OFFLINE": "1", "cwd": home}
    offline |= {"PIP_NO_INDEX": "1", "CUDA_VISIBLE_DEVICES": ""}

    rnnbench, record = (home / "rnnbench-offline" / name for name in ("rnnbench", "record-gpu"))
    assert "ok in all" in run(rnnbench, "check", "loop", "--cell", "gru", **offline).stdout
    assert "bundle is for" in run(rnnbench, status=2, RNNBENCH_PYTHON="true", **offline).stderr
    assert "2 of 11 parts" in run(record, "out", "--parts", "2", status=3, **offline).stdout
    rest = run(record, "out", status=3, **offline).stdout
    assert "11 of 11 parts" in rest and "relu" not in rest and "finds no GPU" in rest
    rows = load_results(home / "out/results")
    of_a_model = rows["cell"] == "model"
    assert set(rows["commit"][~of_a_model]) == {commit}
    assert set(rows["source"][of_a_model]) == {"none"}  # a model's file could be anyone's
    on_cpu = {f"series={one}" for one in series_ids("standard") if one.endswith("cpu")}
    assert set(rows["params"]) >= on_cpu
    run(rnnbench, "report", "out/results", "--csv", "out.csv", "--html", "out.html", **offline)

    # The GPU tests find all that they import, and fail only for want of a GPU.
    packages = str(home / "rnnbench-offline/packages")
    tests = ("-m", "pytest", "-m", "gpu", "rnnbench-offline/tests")
    said = run(node / "bin/python", *tests, status=1, PYTHONPATH=packages, **offline).stdout
    assert "finds no CUDA GPU" in said and "ImportError" not in said
