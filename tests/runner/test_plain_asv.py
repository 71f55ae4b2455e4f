import json
import shutil
import sys

import pytest
from asv.config import Config

from rnnbench import load_results
from rnnbench.runner.builds.environments import TorchEnvironment
from tests.runner.sleeper import adopt
from tests.shell import ROOT, asv, commit, copy_of_project, replace_in, rnnbench

ONE = ("--bench", "lstm/(fused|loop)/tiny")


@pytest.mark.builds
def test_the_plugin_needs_only_the_package_to_give_a_suite_its_frameworks(monkeypatch):
    monkeypatch.setitem(sys.modules, "rnnbench.benchmarks.suites", None)
    monkeypatch.setenv("RNNBENCH_SUITE", "frameworks")
    conf = Config.load(str(ROOT / "asv.conf.json"))
    environment = TorchEnvironment(conf, "3.11", {"torch": "2.13.0", "jax": "0.10.1"}, {})
    assert environment.pins["jax"] == "0.10.1" and "flax" in environment.pins


@pytest.mark.builds
def test_plain_asv_builds_and_measures_each_commit(tmp_path):
    clone = tmp_path / "clone"
    copy_of_project(clone)
    first = commit(clone, "Change nothing")
    replace_in(clone / "rnnbench/variants/equations.py", "* state[1] +", "* state[1].detach() +")
    second = commit(clone, "Detach c")
    asv("machine", "--yes", cwd=clone)
    asv("run", "HEAD~2..HEAD", *ONE, cwd=clone)
    rows = load_results(clone / ".asv/results").query("device == 'cpu'")
    assert len(rows) == 24 and set(rows["status"]) == {"ok"} and set(rows["source"]) == {"commit"}
    causes = rows[rows["variant"] == "loop"].groupby("commit")["cause"].first().dropna().to_dict()
    assert causes == {second: "detached-state"}
    lines = next(clone.glob(".asv/results/*/*.jsonl")).read_text().splitlines()
    assert {"torch", "cuda", "cudnn", "onednn", "cpu", "threads", "matmul_tf32"} <= json.loads(
        lines[1]
    ).keys()

    assert "rnn.track_drift" in asv("compare", first, second, cwd=clone).stdout
    assert "detached-state" in rnnbench("compare", "HEAD~1", "HEAD", cwd=clone, status=1).stdout
    done = asv("continuous", first, second, "--bench", "drift.*lstm/loop/tiny", cwd=clone, status=1)
    assert "CHANGED SIGNIFICANTLY" in done.stdout
    assert len(load_results(clone / ".asv/results").query("device == 'cpu'")) == 24

    (clone / "pyproject.toml").write_text(
        "[build-system]\nrequires = []\nbuild-backend = 'absent'\n"
    )
    broken = commit(clone, "Break the build")
    asv("run", *ONE, cwd=clone, status=1)  # asv finds no commit with which to list the benchmarks
    asv("publish", cwd=clone)
    assert list(clone.glob(".asv/html/graphs/summary/rnn.track_train_time.json"))
    assert broken not in set(load_results(clone / ".asv/results").query("status == 'ok'")["commit"])


@pytest.mark.builds
def test_unfiltered_asv_run_passes_and_a_second_one_has_nothing_to_do(tmp_path):
    clone = tmp_path / "clone"
    copy_of_project(clone)
    # All of the benchmark file, on a shorter list of series.
    replace_in(
        clone / "benchmarks/suites.py", 'ALL, FIRST, "tiny small odd"', '"gru", "loop", "tiny"'
    )
    commit(clone, "Measure less")
    asv("machine", "--yes", cwd=clone)
    asv("run", cwd=clone)
    rows = load_results(clone / ".asv/results")
    assert set(rows["status"]) == {"ok"} and set(rows["asked"]) == {"--suite quick"}
    assert "failed" not in asv("show", "HEAD", cwd=clone).stdout
    asv("run", "--skip-existing-successful", cwd=clone)
    assert load_results(clone / ".asv/results").equals(rows)


@pytest.mark.filterwarnings("error")
@pytest.mark.builds
def test_asv_in_a_project_fails_finds_and_says_what_it_stored(tmp_path):
    project = shutil.copytree(ROOT / "examples/tagger", tmp_path / "project")
    first = commit(project, "Start")
    rnnbench("init", "model.py:FusedBiasLSTM", "--cell", "lstm", "--batch-first", cwd=project)
    commit(project, "Track")
    commit(project, "Change nothing")
    replace_in(project / "model.py", "h @ self", "h.detach() @ self")
    bad = commit(project, "Detach")
    only = ("--bench", "drift.*FusedBias")
    asv("machine", "--yes", cwd=project)
    assert f"found: {bad[:8]}" in asv("find", f"{first}..HEAD", only[1], cwd=project).stdout
    assert list(load_results(project / ".asv/results")["verdict"]) == ["ok", "ok", "wrong"]

    done = asv("run", "-E", "existing", "--set-commit-hash", first, *only, cwd=project)
    assert f"Not stored as commit {first[:8]}" in done.stdout

    replace_in(project / "model.py", "import torch\n", "import absent\n")
    commit(project, "Import what is not there")
    assert "No module named 'absent'" in asv("run", cwd=project, status=2).stdout


@pytest.mark.builds
def test_a_projects_other_benchmarks_find_the_checkout(project):
    adopt(project)
    (project / "benchmarks/own.py").write_text(
        "import os\ndef track_size():\n"
        "    return os.path.getsize(os.environ['ASV_BUILD_DIR'] + '/layer.py')"
    )
    commit(project, "Track")
    asv("machine", "--yes", cwd=project)
    for _ in range(2):  # the second finds it installed
        asv("run", "--bench", "own", cwd=project)
        values = load_results(project / ".asv/results")["value"]
        assert list(values) == [(project / "layer.py").stat().st_size]
