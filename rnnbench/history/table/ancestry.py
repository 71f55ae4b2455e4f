"""What git knows of the measured commits, and the lines of first parents that they form."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rnnbench.git import ask_git

_LISTING = ("rev-list", "--topo-order", "--reverse", "--ignore-missing", "--stdin")


@dataclass(frozen=True)
class Branch:
    commits: set[str]  # a measured commit, and those measured along its first parents
    tip: str
    abandoned: bool = False  # no ref leads to it any more, as after an amend or a rebase


@dataclass(frozen=True)
class Ancestry:
    repository: Path
    parents: dict[str, list[str]]  # of the measured commits and all before them, oldest first
    subjects: dict[str, str]
    measured: set[str]  # those of them that git knows

    @classmethod
    def read(cls, folder: Path, commits: Sequence[str]) -> "Ancestry":
        """From the repository around `folder`, or else the current one. Empty if neither knows."""
        hashes = "\n".join(c for c in commits if re.fullmatch(r"[0-9a-f]{40,64}", c))
        for repository in (folder, Path()) if hashes else ():
            said = ask_git(repository, *_LISTING, "--format=%H %P%x09%s", text_in=hashes)
            lines = [line.partition("\t") for line in (said or "").split("\n")[1::2]]
            if parents := {commit: rest for commit, *rest in (line[0].split() for line in lines)}:
                subjects = dict(zip(parents, (line[2] for line in lines)))
                return cls(repository, parents, subjects, parents.keys() & commits)
        return cls(folder, {}, {}, set())

    @cached_property
    def depths(self) -> dict[str, int]:
        """The number of first parents before each commit."""
        depths: dict[str, int] = {}
        for commit, parents in self.parents.items():
            depths[commit] = depths.get(parents[0], -1) + 1 if parents else 0
        return depths

    @cached_property
    def branches(self) -> list[Branch]:
        """The main one first: that which shares most with what is checked out, or the longest."""
        before: dict[str, str] = {}  # the nearest measured one along first parents
        for commit, parents in self.parents.items():
            first = parents[0] if parents else ""
            before[commit] = first if first in self.measured else before.get(first, "")
        tips = self.measured - {before[commit] for commit in self.measured}
        if len(tips) < 2:
            return [Branch(self.measured, tip) for tip in tips]
        lost = self._listed(*_LISTING, "--not", "--all", text_in="\n".join(tips))
        checked_out, found = self._listed("rev-list", "--first-parent", "HEAD", "--"), []
        merged = {parent for parents in self.parents.values() for parent in parents}
        for tip in filter(tips.__contains__, reversed(self.parents)):
            line = [tip]
            while before[line[-1]]:
                line.append(before[line[-1]])
            found.append(Branch(set(line), tip, tip in lost))
        return sorted(
            found,
            key=lambda b: (
                b.abandoned,
                b.tip in merged,
                -len(b.commits & checked_out),
                -len(b.commits),
            ),
        )

    @cached_property
    def joined(self) -> dict[str, int]:
        """For each commit that the main branch holds, the depth at which it came into it."""
        joined: dict[str, int] = {}
        commit = self.branches[0].tip if self.branches else ""
        while commit in self.parents:
            joined[commit], commit = self.depths[commit], next(iter(self.parents[commit]), "")
        for commit in reversed(self.parents):
            for parent in self.parents[commit] if commit in joined else ():
                joined[parent] = min(joined[commit], joined.get(parent, joined[commit]))
        return joined

    def _listed(self, *arguments: str, text_in: str = "") -> set[str]:
        return set((ask_git(self.repository, *arguments, text_in=text_in) or "").split())
