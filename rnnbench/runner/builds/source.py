"""Says which code a run measures, so that nothing passes for a commit that it isn't."""

import json
import os
import secrets
import time
from collections.abc import Sequence
from pathlib import Path

from rnnbench.errors import UsageError
from rnnbench.git import ask_git, commit_url, resolve_commit, top_of
from rnnbench.measure.plan import Plan, names_file, target_file
from rnnbench.runner.builds.build import PACKAGE
from rnnbench.store.save import Source, SourceKind


def commit_source(folder: Path, commit: str) -> Source:
    # Not `git log`, which a user's settings may have print signatures and notes.
    facts = ask_git(folder, "rev-list", "-1", "--format=%at %s", commit, "--") or "\n0 "
    seconds, _, subject = facts.partition("\n")[2].partition(" ")
    url = commit_url(folder)
    count = ask_git(folder, "rev-list", "--count", "--first-parent", commit, "--")
    whole = ask_git(folder, "rev-parse", "--is-shallow-repository") == "false"
    depth = int(count) - 1 if count and whole else None
    return Source("commit", commit, int(seconds) * 1000, subject, url and url + commit, depth)


def fresh_source(kind: SourceKind, subject: str = "") -> Source:
    return Source(kind, secrets.token_hex(20), time.time_ns() // 10**6, subject)


def is_of_rnnbench(checkout: Path) -> bool:
    return (checkout / "rnnbench/cases").is_dir()


def working_source(root: Path, plan: Plan, outputs: Sequence[Path]) -> Source:
    """The working tree at `root`. What lies under `outputs` does not make it dirty."""
    if not plan.targets and (PACKAGE / "bundled.json").exists():  # see scripts/bundle.py
        return Source(**json.loads((PACKAGE / "bundled.json").read_bytes()))
    top, head = top_of(root), resolve_commit(root, "HEAD")
    if top is None or head is None:
        return fresh_source("none")
    files = [first_file(root, places) for places in plan.lists_of_places]
    if not files and not is_of_rnnbench(top):
        return fresh_source("none")
    if not all(path and path.resolve().is_relative_to(top) for path in files):
        return fresh_source("none")
    if _changed(top, [*outputs, root / ".asv"]):
        return fresh_source("dirty", f"uncommitted changes on {head[:8]}")
    tracked = all(ask_git(root, "ls-files", "--error-unmatch", "--", str(path)) for path in files)
    if not tracked or not (files or _is_running_package(top / "rnnbench")):
        return fresh_source("none")
    return commit_source(root, head)


def first_file(root: Path, places: Sequence[str]) -> Path | None:
    return next(filter(None, (target_file(root, place) for place in places)), None)


def relative_target(root: Path, target: str) -> str:
    """The target as any checkout of the repository finds it."""
    place, _, name = target.rpartition(":")
    if not names_file(target):
        return target
    path = (root / place).resolve()
    if not path.is_relative_to(top_of(root) or root):
        raise UsageError(f"{place} is outside this repository, so its commits can't be measured")
    return f"{os.path.relpath(path, root)}:{name}"


def _changed(top: Path, outputs: Sequence[Path]) -> bool:
    inside = [p.resolve() for p in outputs if top in p.resolve().parents]
    excluded = [f":(exclude,literal){path.relative_to(top)}" for path in inside]
    excluded.append(":(exclude,glob)**/__pycache__/**")
    status = ("status", "--porcelain", "--no-renames", "--untracked-files=all")
    return ask_git(top, *status, "--", ".", *excluded) != ""


def _is_running_package(folder: Path) -> bool:
    """Whether the rnnbench in use is this checkout's, in place or installed from it."""
    twins = ((path, PACKAGE / path.relative_to(folder)) for path in folder.rglob("*.py"))
    return folder == PACKAGE or all(
        b.is_file() and a.read_bytes() == b.read_bytes() for a, b in twins
    )
