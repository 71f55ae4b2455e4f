"""Keeps results on a git branch of their own, safely when several jobs finish together."""

import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

from rnnbench.errors import UsageError
from rnnbench.store.files import LOCK_NAME
from rnnbench.store.merge import Merged, merge

_ATTEMPTS = 8
_IDENTITY = {"NAME": "rnnbench", "EMAIL": "rnnbench@localhost"}


class _Branch:
    """Works through the repository's own remote, with a scratch index and a scratch tree."""

    def __init__(self, remote: str, name: str, scratch: Path) -> None:
        if remote.startswith("-") or name.startswith("-"):
            raise UsageError("the name of a remote or a branch can't start with -")
        self.remote, self.ref, self.tree = remote, f"refs/heads/{name}", scratch / "results"
        self.tree.mkdir()
        people = {
            f"GIT_{role}_{k}": v for role in ("AUTHOR", "COMMITTER") for k, v in _IDENTITY.items()
        }
        self._variables = {**people, **os.environ, "GIT_INDEX_FILE": str(scratch / "index")}

    def git(self, *arguments: str) -> str:
        done = subprocess.run(
            ["git", *arguments], capture_output=True, text=True, env=self._variables
        )
        if done.returncode:
            raise UsageError(f"git failed: {' '.join(done.stderr.split())}")
        return done.stdout.strip()

    def check_out(self) -> str | None:
        """The branch's commit, where it exists."""
        tip = self.git("ls-remote", self.remote, self.ref).partition("\t")[0]
        if not tip:
            return None
        self.git("fetch", "--quiet", "--no-write-fetch-head", self.remote, self.ref)
        if "benchmarks.json" not in self.git("ls-tree", "--full-tree", "--name-only", tip).split(
            "\n"
        ):
            raise UsageError(f"{self.ref} holds something other than results; pass another --name")
        self.git("--work-tree", str(self.tree), "read-tree", "--reset", "-u", tip)
        return tip

    def commit(self, parent: str | None) -> str:
        (self.tree / LOCK_NAME).unlink(missing_ok=True)
        self.git("--work-tree", str(self.tree), "add", "--all", "--force")
        tree = self.git("write-tree")
        if parent and tree == self.git("rev-parse", f"{parent}^{{tree}}"):
            return parent
        return self.git(
            "commit-tree", tree, *(["-p", parent] if parent else []), "-m", "Add results"
        )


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
            commit = branch.commit(tip)
            try:
                branch.git("push", "--quiet", remote, f"{commit}:{branch.ref}")
                break
            except UsageError:
                if attempt == _ATTEMPTS:
                    raise
        time.sleep(random.uniform(0, attempt))
    return merged
