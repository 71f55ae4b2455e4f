"""git gives its hooks variables that lead every further git to the user's repository."""

import shlex
import shutil
import sys

import pytest

from tests.shell import ROOT, commit, git, run

GATE = (
    "compare HEAD~1 HEAD --measure --existing --target model.py:FusedBiasLSTM --cell lstm "
    "--skip 'other sizes' "
    "--batch-first --seq-len 4 --metric drift"
)


@pytest.fixture
def origin(tmp_path):
    folder = shutil.copytree(ROOT / "examples/tagger", tmp_path / "origin")
    (folder / ".gitignore").write_text("data\n.asv\n__pycache__\n")
    commit(folder, "Add the model")
    (folder / "notes.txt").write_text("first")
    commit(folder, "Add notes")
    return folder


def submodule(origin):
    outer = origin.parent / "outer"
    outer.mkdir()
    commit(outer, "Start")
    git(outer, "-c", "protocol.file.allow=always", "submodule", "add", str(origin), "inner")
    return outer / "inner"


def linked_worktree(origin):
    git(origin, "worktree", "add", "../linked")
    return origin.parent / "linked"


def work_in_progress(folder):
    files = {name: (folder / name).read_text() for name in ("notes.txt", "new.txt", "data")}
    return files, git(folder, "status", "--porcelain", "--branch"), git(folder, "diff", "--cached")


@pytest.mark.parametrize("make", [submodule, linked_worktree])
@pytest.mark.builds
def test_the_gate_as_a_hook_leaves_the_repository_alone(origin, tmp_path, make):
    folder = make(origin)
    (folder / "notes.txt").write_text("staged")
    git(folder, "add", "notes.txt")
    for name in ("notes.txt", "new.txt", "data"):
        (folder / name).write_text("not committed")
    hook = tmp_path / "hooks/pre-push"
    hook.parent.mkdir()
    hook.write_text(f"#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m rnnbench {GATE}\n")
    hook.chmod(0o755)
    before = work_in_progress(folder)
    said = git(folder, "-c", f"core.hooksPath={hook.parent}", "push", str(origin), "HEAD:pushed")
    assert "no regression" in said.lower()
    assert work_in_progress(folder) == before


def test_asvs_own_checkout_leaves_the_repository_alone(origin, tmp_path):
    for name in ("notes.txt", "new.txt", "data"):
        (origin / name).write_text("not committed")
    before = work_in_progress(origin)
    script = (
        "from asv.plugin_manager import plugin_manager\n"
        "from asv.plugins.git import Git\n"
        "plugin_manager.import_plugin('.rnnbench.runner.plugin')\n"
        f"Git('.', '.').checkout({str(tmp_path / 'scratch')!r}, 'HEAD~1')"
    )
    places = {"GIT_DIR": ".git", "GIT_WORK_TREE": ".", "GIT_INDEX_FILE": ".git/index"}
    variables = {name: str(origin / place) for name, place in places.items()}
    run(sys.executable, "-c", script, cwd=origin, **variables)
    assert (tmp_path / "scratch/model.py").is_file()
    assert work_in_progress(origin) == before
