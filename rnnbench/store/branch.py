"""Keeps results on a git branch of their own, safely when several jobs finish together."""

import random
import tempfile
import time
from pathlib import Path

from rnnbench.errors import UsageError
from rnnbench.git import GitError, ask_git, top_of
from rnnbench.scratch_repository import ScratchRepository
from rnnbench.store.files import LOCK_NAME
from rnnbench.store.merge import Merged, merge

_ATTEMPTS = 8
_IDENTITY = ("-c", "user.name=rnnbench", "-c", "user.email=rnnbench@localhost")


class _Branch:
    """Works through the repository's own remote, in a scratch repository."""

    def __init__(self, remote: str, name: str, scratch: Path) -> None:
        if remote.startswith("-") or name.startswith("-"):
            raise UsageError("the name of a remote or a branch can't start with -")
        if (top := top_of(Path())) is None:
            raise UsageError("this folder is no git repository, so it has no results branch")
        if ask_git(top, "remote", "get-url", remote) is None and not set(remote) & set(".:/"):
            raise UsageError(f"there is no remote {remote}; name one with --remote")
        repository = ScratchRepository(top, scratch)
        self.git, self.tree = repository.git, scratch
        self.remote, self.ref = repository.address(remote), f"refs/heads/{name}"

    def check_out(self) -> str | None:
        """The branch's commit, where it exists."""
        tip = self.git("ls-remote", self.remote, self.ref).partition("\t")[0]
        if not tip:
            return None
        self.git("fetch", "--quiet", "--no-tags", self.remote, self.ref)
        if "benchmarks.json" not in self.git("ls-tree", "--name-only", tip).split("\n"):
            raise UsageError(f"{self.ref} holds something other than results; pass another --name")
        self.git("read-tree", "--reset", "-u", tip)
        return tip

    def commit(self, parent: str | None) -> str:
        (self.tree / LOCK_NAME).unlink(missing_ok=True)
        self.git("add", "--all", "--force")
        tree = self.git("write-tree")
        if parent and tree == self.git("rev-parse", f"{parent}^{{tree}}"):
            return parent
        parents = ["-p", parent] if parent else []
        return self.git(*_IDENTITY, "commit-tree", tree, *parents, "-m", "Add results")


def pull(results: Path, remote: str, name: str) -> Merged:
    with tempfile.TemporaryDirectory() as scratch:
        branch = _Branch(remote, name, Path(scratch))
        return merge([branch.tree], results, keep_newest=True) if branch.check_out() else Merged()


def push(results: Path, remote: str, name: str) -> Merged:
    """A push that another job got in front of is merged again, and never forced."""
    for attempt in range(1, _ATTEMPTS + 1):
        with tempfile.TemporaryDirectory() as scratch:
            branch = _Branch(remote, name, Path(scratch))
            tip = branch.check_out()
            merged = merge([results], branch.tree, keep_newest=True, intact_only=True)
            if not (
                branch.tree / "benchmarks.json"
            ).exists():  # no later push would take the branch
                raise UsageError(f"{results} has no benchmarks.json that can be read; run again")
            commit = branch.commit(tip)
            try:
                branch.git("push", "--quiet", branch.remote, f"{commit}:{branch.ref}")
                break
            except GitError:
                if attempt == _ATTEMPTS:
                    raise
        time.sleep(random.uniform(0, attempt))
    return merged
