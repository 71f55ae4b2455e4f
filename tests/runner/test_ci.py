import math
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from rnnbench import load_results
from rnnbench.cli.init import WORKFLOW, workflow
from rnnbench.runner.builds.torches import installed_torch
from rnnbench.runner.turns import estimate
from tests.histories import entry, store
from tests.shell import BIN, ROOT, commit, git, replace_in, rnnbench, run

RESULTS = ".asv/our rés: #1's $HOME"


def test_jobs_that_finish_together_all_reach_the_branch(tmp_path):
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    clones = [tmp_path / name for name in "abc"]
    for clone in clones:
        git(tmp_path, "clone", "-q", "remote.git", clone)
        commit(clone, "Work")
        store(clone / ".asv/results", 0, [entry(f"gru/{clone.name}/tiny/float32/cpu")])
        (clone / ".asv/results/benchmarks.json").write_text('{"version": 2}')
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda clone: rnnbench("branch", "push", cwd=clone), clones))
    rnnbench("branch", "pull", "--results", tmp_path / "all", cwd=clones[0])
    assert sorted(load_results(tmp_path / "all")["variant"]) == list("aabbcc")
    assert git(clones[0], "status", "--porcelain") == "?? .asv/"
    git(clones[0], "push", "-q", "origin", "HEAD:refs/heads/code")
    assert (
        "other than results"
        in rnnbench("branch", "push", "--name", "code", cwd=clones[0], status=2).stderr
    )


def test_a_push_spreads_neither_a_failure_nor_a_cut_record(tmp_path):
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    git(tmp_path, "clone", "-q", "remote.git", clone := tmp_path / "clone")
    for name, measured in (("good", entry()), ("failed", entry(verdict="error", at=1))):
        store(clone / name, 0, [measured])
        (clone / name / "benchmarks.json").write_text('{"version": 2}')
    store(clone / "unlisted", 0, [entry()])
    done = rnnbench("branch", "push", "--results", "unlisted", cwd=clone, status=2)
    assert "benchmarks.json" in done.stderr and not git(tmp_path / "remote.git", "branch")
    record = next(shutil.copytree(clone / "good", clone / "cut").glob("box/*.jsonl"))
    record.write_bytes(record.read_bytes()[:250])
    assert "damaged" in rnnbench("branch", "push", "--results", "cut", cwd=clone, status=1).stderr
    assert "jsonl" not in git(tmp_path / "remote.git", "ls-tree", "-r", "rnnbench-results")
    for name in ("good", "failed"):
        rnnbench("branch", "push", "--results", name, cwd=clone)
    rnnbench("branch", "pull", "--results", "cut", cwd=clone)
    rows = load_results(clone / "cut")
    assert set(rows["verdict"]) == {"ok"} and rows["failed_attempt"].notna().all()


def run_job(name, folder, parts, **variables):
    """A job's shell lines, in a clone of its own. Its artifact goes into `parts`."""
    clone = folder / f"{name}{variables.get('SHARD', '')[:1]}"
    content = yaml.safe_load(git(folder / "remote.git", "show", f"HEAD:{WORKFLOW}"))
    steps = content["jobs"][name]["steps"]
    depth = steps[0].get("with", {}).get("fetch-depth", 1)
    git(folder, "clone", "-q", *["--depth=1"] * depth, (folder / "remote.git").as_uri(), clone)
    variables |= {
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "RNNBENCH_HISTORY": content["env"]["RNNBENCH_HISTORY"],
        "HOME": str(folder),  # for `asv machine`
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
        "XDG_CONFIG_HOME": os.environ.get("XDG_CONFIG_HOME", str(Path.home() / ".config")),
        "GITHUB_STEP_SUMMARY": str(folder / "summary.md"),
    }
    for step in steps:
        if "upload-artifact" in step.get("uses", ""):
            shutil.copytree(clone / step["with"]["path"], parts / clone.name)
        elif "download-artifact" in step.get("uses", ""):
            first, *more = parts.iterdir()  # a single one gets no folder of its own
            shutil.copytree(parts if more else first, clone / step["with"]["path"])
        elif "run" in step and step.get("name") != "Install rnnbench":
            line = step["run"].replace("latest", installed_torch())
            line = line.replace("--measure", "--measure --metric drift")  # other tests add noise
            run("bash", "-eo", "pipefail", "-c", line, cwd=clone, **variables)


@pytest.mark.builds
def test_the_workflows_jobs_fill_the_branch_with_nothing_missing_or_doubled(tmp_path):
    project = shutil.copytree(ROOT / "examples/tagger", tmp_path / "project")
    commit(project, "Add the model")
    # With this shape, one shard draws only series for a GPU.
    target = ("model.py:FusedBiasLSTM", "--cell", "lstm", "--batch-first", "--seq-len", "11")
    rnnbench("init", *target, cwd=project)
    replace_in(project / "asv.conf.json", ".asv/results", RESULTS)
    (project / WORKFLOW).unlink()
    rnnbench("init", *target, "--source", "./rnnbench.whl", cwd=project)
    assert (
        yaml.safe_load((project / WORKFLOW).read_text())["env"]["RNNBENCH_SOURCE"]
        == "./rnnbench.whl"
    )
    commit(project, "Track it")
    git(tmp_path, "clone", "-q", "--bare", project, "remote.git")

    run_job("gate", tmp_path, tmp_path / "reports")
    assert "no regression" in (tmp_path / "summary.md").read_text()
    assert {p.name for p in tmp_path.glob("reports/gate/*")} == {"results.csv", "report.html"}

    run_job("measure", tmp_path, tmp_path / "parts")
    for shard in ("1/2", "2/2"):
        run_job("newest-torch", tmp_path, tmp_path / "weekly", SHARD=shard)
    run_job("keep", tmp_path, tmp_path / "parts")
    shutil.rmtree(tmp_path / "keep")
    run_job("keep", tmp_path, tmp_path / "weekly")
    rnnbench("branch", "pull", "--results", tmp_path / "all", cwd=tmp_path / "gate")
    rows, weekly = load_results(tmp_path / "all"), load_results(tmp_path / "keep" / RESULTS)
    assert len(rows) == 12 * rows["device"].nunique() and set(rows["status"]) == {"ok"}
    assert rows["machine"].nunique() == 1 and sorted(rows["value"]) == sorted(weekly["value"])

    commit(project, "Change nothing")
    git(project, "push", "-q", tmp_path / "remote.git", "main")
    shutil.rmtree(tmp_path / "measure")
    run_job("measure", tmp_path, tmp_path / "later")
    later = load_results(tmp_path / "later/measure").query("unit == 'seconds' and device == 'cpu'")
    assert later["commit"].nunique() == 1 and later["relative"].between(0.5, 2).all()


def test_this_repository_uses_the_workflow_that_it_generates():
    assert (ROOT / WORKFLOW).read_text() == workflow(".", ".asv/results", "3.11")


def test_only_one_job_writes_and_no_shell_line_is_templated():
    content = yaml.safe_load(workflow("", "results", "3.11"))
    assert content["permissions"] == {"contents": "read"}
    assert [name for name, job in content["jobs"].items() if "permissions" in job] == ["keep"]
    assert not [
        step
        for job in content["jobs"].values()
        for step in job["steps"]
        if "${{" in step.get("run", "")
    ]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_actionlint_accepts_the_workflows():
    assert run("actionlint", *(ROOT / ".github/workflows").iterdir()).stdout == ""


@pytest.mark.parametrize("true", [0.0, 0.1])
def test_the_estimate_sees_through_a_machine_that_flips_speed(true):
    rng = random.Random(0)
    restarts = [
        [true + rng.choice([0, 0, 0, 0.6, -0.6]) + rng.gauss(0, 0.02) for _ in range(60)]
        for _ in range(3)
    ]
    change, error, *_ = estimate([[(1.0, math.exp(c)) for c in own] for own in restarts])
    assert math.isclose(change, true, abs_tol=3 * error) and error < 0.01
