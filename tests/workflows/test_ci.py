import math
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from rnnbench import load_results
from rnnbench.workflows.alternate import estimate
from rnnbench.workflows.init import WORKFLOW, workflow
from tests.histories import entry, store
from tests.shell import ROOT, commit, git, rnnbench, run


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


def test_this_repository_uses_the_workflow_that_it_generates():
    assert (ROOT / WORKFLOW).read_text() == workflow(".")


def test_only_one_job_writes_and_no_shell_line_is_templated():
    content = yaml.safe_load(workflow(""))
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
    bouts = [
        [true + rng.choice([0, 0, 0, 0.6, -0.6]) + rng.gauss(0, 0.02) for _ in range(60)]
        for _ in range(3)
    ]
    change, margin, *_ = estimate([[(1.0, math.exp(c)) for c in bout] for bout in bouts], 2)
    assert math.isclose(change, true, abs_tol=margin) and margin < 0.03
