"""Commits of repositories as people really have them. The user's own is only ever read."""

import shutil
import subprocess
import sys

import pytest

from rnnbench.cli import main
from rnnbench.git import ask_git
from rnnbench.measure.plan import Plan
from rnnbench.runner.builds.checkout import check_out, files_at, passing_folder
from rnnbench.runner.builds.lending import lend
from rnnbench.runner.builds.source import commit_source
from tests.histories import entry, store
from tests.shell import commit, git

FILES = ("-c", "protocol.file.allow=always")
KERNEL = "".join(f"def step_{n}(x, h):\n    return x * {n} + h\n" for n in range(20))


def write(folder, subject, **files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / f"{name}.py").write_text(text)
    return commit(folder, subject)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def checked_out(clone, name, into):
    before = contents(clone)
    check_out(clone, name, into)
    assert contents(clone) == before
    return into


def test_a_partial_clone_gets_its_old_files_from_its_remote(tmp_path):
    old = write(origin := tmp_path / "origin", "Old", model="old")
    write(origin, "New", model="new")
    git(origin, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "-q", "--filter=blob:none", origin.as_uri(), clone := tmp_path / "a b")
    assert (checked_out(clone, old, tmp_path / "out") / "model.py").read_text() == "old"
    with files_at(clone, old, ["model.py", "absent.py"]) as files:
        assert (files / "model.py").read_text() == "old"
    before = contents(clone)  # and a mere question fetches nothing into it
    assert ask_git(clone, "cat-file", "-p", f"{old}:model.py") is None and contents(clone) == before


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="Git LFS is not installed")
def test_large_files_come_from_the_remote_and_a_lost_one_stops_nothing(tmp_path):
    write(origin := tmp_path / "origin", "Start")
    git(origin, "lfs", "install", "--local")
    git(origin, "lfs", "track", "weights.py")
    old = write(origin, "Old", weights="old", model="code")
    write(origin, "New", weights="new")
    git(tmp_path, "clone", "-q", origin.as_uri(), clone := tmp_path / "clone")
    git(clone, "lfs", "install", "--local")
    assert (checked_out(clone, old, tmp_path / "out") / "weights.py").read_text() == "old"
    shutil.rmtree(origin)
    assert (checked_out(clone, old, tmp_path / "out") / "model.py").read_text() == "code"


@pytest.mark.parametrize("state", ["checked out", "only at its relative URL"])
def test_a_submodule_is_found_where_the_user_finds_it(tmp_path, state):
    (remote := tmp_path / "remote").mkdir()
    write(remote / "kernels", "Old", kernel="old")
    write(outer := remote / "outer", "Start")
    git(outer, *FILES, "submodule", "add", "../kernels", "third party")
    old = commit(outer, "Add the kernels")
    write(remote / "kernels", "New", kernel="new")
    git(outer, *FILES, "submodule", "update", "--remote")
    commit(outer, "Update them")
    recursing = ["--recurse-submodules"] if state == "checked out" else []
    git(tmp_path, *FILES, "clone", "-q", *recursing, outer, clone := tmp_path / "clone")
    if recursing:
        shutil.rmtree(remote)
    out = checked_out(clone, old, tmp_path / "out")
    assert (out / "third party/kernel.py").read_text() == "old"


def test_a_checkout_is_whole_has_the_tags_and_runs_no_hook(tmp_path, monkeypatch):
    (origin := tmp_path / "origin" / "deep").mkdir(parents=True)
    (origin / "model.py").touch()
    head = write(origin := origin.parent, "Start")
    git(origin, "tag", "-a", "-m", "First", "v1.0")
    git(origin, "sparse-checkout", "set", "other")
    (hook := tmp_path / "post-checkout").write_text("#!/bin/sh\nexit 1")
    hook.chmod(0o755)
    (tmp_path / "config").write_text(f"[core]\nhooksPath={tmp_path}")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    out = checked_out(origin, head, tmp_path / "out")
    assert (out / "deep/model.py").exists() and git(out, "describe") == "v1.0"


def test_the_results_branch_works_from_a_sparse_checkout_and_writes_nothing_there(
    tmp_path, monkeypatch
):
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    write(clone := tmp_path / "clone", "Start", model="")
    git(clone, "remote", "add", "origin", "../remote.git")
    git(clone, "sparse-checkout", "set", "src")
    store(tmp_path / "ours", 0, [entry()])
    (tmp_path / "ours/benchmarks.json").write_text('{"version": 2}')
    monkeypatch.chdir(clone)
    before = contents(clone)
    assert main(["branch", "push", "--results", "../ours"]) == 0
    assert main(["branch", "pull", "--results", "../theirs"]) == 0
    assert len(list(tmp_path.glob("theirs/box/*.jsonl"))) == 1 and contents(clone) == before


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="signing a commit needs ssh-keygen")
def test_a_signature_is_not_taken_for_a_date(tmp_path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"])
    write(project := tmp_path / "project", "Start")
    settings = {"gpg.format": "ssh", "user.signingKey": tmp_path / "key", "commit.gpgSign": "true"}
    for name, value in (settings | {"log.showSignature": "true"}).items():
        git(project, "config", name, value)
    source = commit_source(project, commit(project, "Sign it"))
    assert source.subject == "Sign it" and source.date > 0


@pytest.mark.parametrize("command", ["run HEAD~1..HEAD", "run", "init loop --cell gru"])
def test_a_repository_that_git_distrusts_is_told_as_that(tmp_path, monkeypatch, capsys, command):
    write(tmp_path, "Start")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    assert main(command.split()) == 2 and "safe.directory" in capsys.readouterr().err


def test_a_checkout_that_a_kill_left_goes_with_the_next_and_a_living_one_stays(tmp_path):
    script = (
        "import os, pathlib, sys\nfrom rnnbench.runner.builds.checkout import passing_folder\n"
        "with passing_folder(pathlib.Path(sys.argv[1])): os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path])
    (left,) = filter(lambda path: path.is_dir(), tmp_path.iterdir())
    with passing_folder(tmp_path) as first, passing_folder(tmp_path) as second:
        assert not left.exists() and first.exists() and second.exists()
    assert not first.exists()


@pytest.mark.parametrize(
    ("name", "is_lent"), [("adapter", True), ("moved", False), ("gone", False)]
)
def test_a_file_that_was_moved_or_deleted_is_not_lent(tmp_path, name, is_lent):
    write(project := tmp_path / "project", "Start", kernel=KERNEL, gone="x = 1")
    (project / "gone.py").unlink()
    old = commit(project, "Delete one")
    (project / "kernel.py").unlink()
    write(project, "Move one", moved=KERNEL + "# faster", adapter="import moved", gone="x = 2")
    repository = check_out(project, old, out := tmp_path / "out")
    lent = lend(Plan([], {"mine": [f"{name}.py:f"]}), project, out, repository)
    assert (f"{name}.py" in lent) == (out / f"{name}.py").exists() == is_lent
