import json
import shutil

import pandas as pd
import pytest

from rnnbench import load_results
from rnnbench.runner.builds.torches import installed_torch
from tests.shell import ROOT, asv, commit, git, replace_in, rnnbench

TARGET = ("model.py:FusedBiasLSTM", "--cell", "lstm", "--batch-first", "--seq-len", "8")


@pytest.fixture
def project(tmp_path):
    folder = shutil.copytree(
        ROOT / "examples/tagger", tmp_path / "tagger", ignore=shutil.ignore_patterns("__pycache__")
    )
    commit(folder, "Add the model")
    return folder


@pytest.mark.builds
def test_from_init_to_the_gate_and_the_report(project):
    assert "Next: rnnbench run" in rnnbench("init", *TARGET, cwd=project).stdout
    replace_in(
        project / "benchmarks/rnn.py",
        "\n)",
        '\n    models={"tagger": "model.py:tagger_example"},\n)',
    )
    commit(project, "Track the LSTM")
    rnnbench("run", "--device", "cpu", cwd=project)
    rows = load_results(project / ".asv/results")
    assert rows.groupby("variant")["verdict"].first().to_dict() == dict.fromkeys(
        ["FusedBiasLSTM", "fused", "tagger"], "ok"
    )
    assert set(rows["source"]) == {"commit"} and set(rows["status"]) == {"ok"}

    # The threshold is wide because the other tests load the machine; scripts/gate.py measures
    # the real one.
    gate = ("compare", "HEAD~1", "HEAD", "--measure", "--cell", "lstm", "--threshold", "100")
    replace_in(
        project / "model.py", "outputs = []", "outputs = __import__('time').sleep(0.03) or []"
    )
    commit(project, "Dawdle")
    said = rnnbench(*gate, "--metric", "train_time", cwd=project, status=1).stdout
    assert "1 regression" in said and "slower" in said

    replace_in(project / "model.py", "h @ self", "h.detach() @ self")
    broken = commit(project, "Save memory")
    (project / "model.py").write_text("an unfinished edit")
    said = rnnbench(*gate, "--metric", "drift", "--markdown", cwd=project, status=1).stdout
    assert "ok → wrong (detached-state)" in said
    again = ("compare", "HEAD", "HEAD", "--measure", "--cell", "lstm", "--metric", "drift")
    assert "wrong (detached-state), and was wrong on BASE" in rnnbench(*again, cwd=project).stdout
    assert git(project, "status", "--porcelain") == "M model.py"

    rnnbench("report", "--table", "findings", "--csv", ".asv/findings.csv", cwd=project)
    worst = pd.read_csv(project / ".asv/findings.csv").iloc[0]
    assert worst["command"].endswith("--metric drift")
    assert "fused" in set(
        load_results(project / ".asv/results").query("commit == @broken")["variant"]
    )
    assert (worst["kind"], worst["start"], worst["subject"]) == (
        "verdict changed",
        broken,
        "Save memory",
    )


@pytest.mark.builds
def test_plain_asv_installs_a_package_with_its_needs_and_holds_torch(tmp_path):
    project = tmp_path / "packaged"
    (project / "src/tagger").mkdir(parents=True)
    model = project / "src/tagger/__init__.py"
    model.write_text((ROOT / "examples/tagger/model.py").read_text() + "\nimport six\n")
    settings = (
        "[build-system]\nrequires = ['setuptools']\n[project]\nname = 'tagger'\nversion = '1'\n"
    )
    (project / "pyproject.toml").write_text(settings + "dependencies = ['six', 'torch<2']\n")
    commit(project, "Start")
    rnnbench("init", "tagger:FusedBiasLSTM", *TARGET[1:], cwd=project)
    good = commit(project, "Track")
    replace_in(project / "pyproject.toml", "'six'", "'six==0.0.0.1'")
    unbuilt = commit(project, "Need what does not exist")
    replace_in(project / "pyproject.toml", "six==0.0.0.1", "six")
    replace_in(model, "h @ self", "h.detach() @ self")
    bad = commit(project, "Detach")
    asv("machine", "--yes", cwd=project)
    asv("run", "HEAD~3..HEAD", "--bench", "drift.*FusedBias.*cpu", cwd=project, status=2)
    rows = load_results(project / ".asv/results").set_index("commit")
    assert rows["verdict"].to_dict() == {good: "ok", unbuilt: "error", bad: "wrong"}
    assert (
        "six" in rows["reason"][unbuilt] and rows["torch"].str.startswith(installed_torch()).all()
    )
    done = rnnbench("compare", unbuilt, good, "--measure", cwd=project, status=3)
    assert "does not build or install" in done.stdout
    (project / "pyproject.toml").write_text("[unfinished")
    done = rnnbench("compare", good, unbuilt, "--measure", cwd=project, status=3)
    assert f"{unbuilt[:8]} does not build or install" in done.stdout


@pytest.mark.builds
def test_an_upgrade_is_checked_without_git_or_init(project):
    shutil.rmtree(project / ".git")
    side = f"torch={installed_torch()}"
    arguments = ("--measure", "--target", *TARGET, "--metric", "drift", "--json")
    said = json.loads(rnnbench("compare", side, side, *arguments, cwd=project).stdout)
    assert said["comparisons"] and not said["not_compared"]
    assert (
        "can't install torch"
        in rnnbench("compare", side, "torch=0.0.9", *arguments, cwd=project, status=3).stdout
    )


def test_init_overwrites_nothing(project):
    (project / "asv.conf.json").write_text('{\n// ours\n"version": 1, "benchmark_dir": "bench"}')
    (project / ".gitignore").write_bytes(b"*.log")
    assert '"plugins"' in rnnbench("init", *TARGET, cwd=project).stdout
    commit(project, "Track")
    rnnbench("init", "model.py:Tagger", "--cell", "gru", cwd=project)
    assert (
        git(project, "status", "--porcelain") == ""
        and "// ours" in (project / "asv.conf.json").read_text()
    )
    assert (project / ".gitignore").read_text().split() == ["*.log", ".asv/", "__pycache__/"]
    assert (project / "bench/rnn.py").exists()


def test_an_unknown_commit_and_a_shallow_clone_get_a_way_forward(project):
    commit(project, "Second")
    assert (
        "unknown commit nope"
        in rnnbench("compare", "nope", "HEAD", "--measure", cwd=project, status=2).stderr
    )
    git(project.parent, "clone", "-q", "--depth", "1", project.as_uri(), "shallow")
    done = rnnbench(
        "compare", "HEAD~1", "HEAD", "--measure", cwd=project.parent / "shallow", status=2
    )
    assert "git fetch --unshallow" in done.stderr


@pytest.mark.builds
def test_the_gate_never_passes_what_it_did_not_see(project):
    replace_in(project / "model.py", "h @ self", "h.detach() @ self")
    commit(project, "Save memory")
    gate = ("compare", "HEAD~1", "HEAD", "--measure", "--metric", "drift", "--target")
    absolute = (project / TARGET[0], *TARGET[1:])
    assert "ok → wrong" in rnnbench(*gate, *absolute, cwd=project, status=1).stdout
    outside = (ROOT / "examples/tagger" / TARGET[0], *TARGET[1:])
    assert "outside this repository" in rnnbench(*gate, *outside, cwd=project, status=2).stderr
    chaotic = (*TARGET[:-1], "300", "--weight-scale", "30", "--skip", "other sizes")
    assert "inconclusive on BASE" in rnnbench(*gate, *chaotic, cwd=project, status=3).stdout
    assert git(project, "status", "--porcelain") == ""


@pytest.mark.builds
def test_a_project_with_a_build_step_is_built_for_each_torch_in_a_copy(project):
    (project / "setup.py").write_text(
        "import pathlib, pkg_resources, setuptools, torch\n"
        "pathlib.Path('built.py').write_text('import six\\nfrom model import FusedBiasLSTM')\n"
        "setuptools.setup(name='built', py_modules=['built', 'model'], install_requires=['six'])\n"
    )
    (project / "built.py").write_text("raise ImportError('not built yet')")
    (project / "requirements.txt").write_text("-r requirements.txt\r\nidna\r\n", "utf-16")
    (project / "data").symlink_to(project.parent)
    commit(project, "Build")
    only = ("--variant", "FusedBiasLSTM", "--metric", "drift")
    target = ("--target", "built:FusedBiasLSTM", *TARGET[1:])
    rnnbench("run", "--torch", installed_torch(), *target, *only, cwd=project)
    assert list(load_results(project / ".asv/results")["verdict"]) == ["ok"]
    assert list(project.glob(".asv/env/working/*/lib/*/site-packages/idna"))
    assert git(project, "status", "--porcelain", "--ignored") == "!! .asv/"


def test_init_refuses_a_wrong_name_and_keeps_asv_from_other_scripts(project):
    done = rnnbench("init", "model.py:Typo", "--cell", "lstm", cwd=project, status=2)
    assert "FusedBiasLSTM" in done.stderr and git(project, "status", "--porcelain") == ""
    (project / "benchmarks").mkdir()
    (project / "benchmarks/speed.py").write_text("raise SystemExit('a script')")
    rnnbench("init", *TARGET, cwd=project)
    assert sorted(path.name for path in (project / "benchmarks").iterdir()) == [
        "speed.py",
        "tracked",
    ]
    assert "/FusedBiasLSTM/" in rnnbench("run", "--dry-run", cwd=project).stdout


@pytest.mark.builds
def test_a_failed_build_is_told_by_its_first_error_and_not_by_its_traceback(project):
    (project / "setup.py").write_text(
        "print('/some/where/cell.cpp:2:9: error: no such gate', *['noise'] * 300, sep='\\n')\n"
        "raise RuntimeError('compiling failed')"
    )
    commit(project, "Build")
    done = rnnbench(
        "compare", "HEAD", "HEAD", "--measure", "--target", *TARGET, cwd=project, status=3
    )
    assert "install: cell.cpp:2:9: error: no such gate; RuntimeError: compiling" in done.stdout


@pytest.mark.builds
def test_the_gate_goes_by_each_commit_and_not_by_the_working_tree(project):
    def gate(base, head, status):
        arguments = ("compare", base, head, "--measure", "--metric", "drift")
        return rnnbench(*arguments, cwd=project, status=status).stdout

    rnnbench("init", *TARGET, cwd=project)
    replace_in(project / "model.py", "import torch\n", "import six\nimport torch\n")
    (project / "requirements.txt").write_text("six")
    first = commit(project, "Track")
    git(project, "mv", "model.py", "lstm.py")
    replace_in(project / "benchmarks/rnn.py", "model.py", "lstm.py")
    moved = commit(project, "Move")
    (project / "requirements.txt").unlink()
    unlisted = commit(project, "Forget what it needs")
    (project / "benchmarks/rnn.py").unlink()
    (project / "pyproject.toml").write_text("[unfinished")
    assert "no regression" in gate(first, moved, 0)
    assert "No module named 'six'" in gate(first, unlisted, 1)
    assert "can't read pyproject.toml" in gate(first, commit(project, "Break the build"), 3)
