"""Measured commits that lie on different branches, and so are no history of each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rnnbench.git import ask_git
from rnnbench.history.table.commits import hash_lines


@dataclass(frozen=True)
class Branch:
    commits: set[str]  # its newest measured commit, and that one's measured ancestors
    abandoned: bool = False  # no ref leads to it any more, as after an amend or a rebase
    depths: dict[str, int] = field(default_factory=dict)  # counting only its own commits


def branches(folder: Path, commits: Sequence[str]) -> list[Branch]:
    """The main one first. `commits` are oldest first; those that git doesn't know count as main."""
    hashes = hash_lines(commits)
    listing = ("rev-list", "--date-order", "--ignore-missing", "--stdin")
    for repository in (folder, Path()) if hashes else ():
        lines = (ask_git(repository, *listing, "--parents", text_in=hashes) or "").splitlines()
        if parents := {commit: rest for commit, *rest in map(str.split, lines)}:
            break
    else:
        return [Branch(set(commits))]
    inner = {parent for own in parents.values() for parent in own}
    tips = [commit for commit in commits if commit in parents and commit not in inner]
    if len(tips) < 2:
        return [Branch(set(commits))]
    lost = (ask_git(repository, *listing, "--not", "--all", text_in=hashes) or "").split()
    found, measured = [], set(commits)
    for tip in reversed(tips):
        line = filter(_ancestry(tip, parents).__contains__, reversed(parents))
        depths = {commit: depth for depth, commit in enumerate(line) if commit in measured}
        found.append(Branch(set(depths), tip in lost, depths))
    found.sort(key=lambda branch: (branch.abandoned, -len(branch.commits)))
    found[0].commits.update(measured - parents.keys())
    return found


def _ancestry(tip: str, parents: dict[str, list[str]]) -> set[str]:
    seen, pending = set(), [tip]
    while pending:
        if (commit := pending.pop()) not in seen:
            seen.add(commit)
            pending += parents.get(commit, [])
    return seen
