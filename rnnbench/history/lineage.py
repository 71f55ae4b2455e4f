"""Where a commit or a version stands to an accepted change, even after its hashes have changed."""

import hashlib
import re
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

import pandas as pd

from rnnbench.git import ask_git, resolve_commit
from rnnbench.history.accepted import FILE_NAME, Acceptance
from rnnbench.history.change.values import judge_pairs, side_by_side
from rnnbench.history.compare.sides import COLUMN_AXES
from rnnbench.history.table.lines import HOST, version_key

Fit = Literal["yes", "maybe", "no"]


class Lineage:
    """git tells the order of commits where it knows them, and else the results do."""

    def __init__(self, folder: Path, rows: Callable[[], pd.DataFrame]) -> None:
        self._folder, self._rows = folder, rows
        self._home, self._marks = cache(self._repository_of), cache(self._marks_since)

    def fit(self, accepted: Acceptance, base: str, head: str) -> Fit:
        """Whether the accepted change lies between these two."""
        if _axis(head) != _axis(accepted.after):
            return "no"
        if _axis(head) in COLUMN_AXES[1:]:
            return "yes" if (base, head) == (accepted.before, accepted.after) else "no"
        if self._is_by(head, accepted.before):
            return "no"
        if self._is_by(base, accepted.before):
            return "yes"
        if self._has(base, accepted):
            return "no"
        if self._is_by(head, accepted.after):
            return "yes"
        if self._has(head, accepted):  # a base inside the accepted range may have it already
            return "maybe" if self._is_by(base, accepted.after) else "yes"
        return "no" if self._lists(base, accepted) or self._shows(base, accepted) else "maybe"

    def marks_of(self, point: str) -> str:
        """What a commit keeps through a squash, its tree; and through a rebase, its subject."""
        return " ".join(self._marks(point, "-1"))

    def _is_by(self, point: str, other: str) -> bool:
        """Whether it is the other one, or comes before it."""
        if not (point and other):  # a fault that was always there has nothing before it
            return False
        if _axis(point) != "commit":
            ours, theirs = (version_key(re.split("[=+]", own)[1])[0] for own in (point, other))
            return ours <= theirs
        if point == other:
            return True
        if (home := self._home(point)) and self._home(other):
            return ask_git(home, "merge-base", "--is-ancestor", point, other) is not None
        order = self._positions
        return point in order and other in order and order[point] < order[other]

    def _has(self, point: str, accepted: Acceptance) -> bool:
        since = f"^{accepted.before}" if accepted.before else f"^{accepted.after}~"
        marks = self._marks(point, since) if accepted.marks else ()
        # A run that git doesn't know is no part of a commit for having been earlier.
        is_ordered = self._home(accepted.after) or not self._home(point)
        is_later = is_ordered and self._is_by(accepted.after, point)
        return bool(is_later or {*marks} & {*accepted.marks.split()})

    def _shows(self, point: str, accepted: Acceptance) -> bool:
        """Whether its stored value is nearer to the accepted level than to the one before."""
        rows = self._rows()
        rows = rows[
            (rows["metric"] == accepted.metric) & (rows["params"] == f"series={accepted.series}")
        ]
        old, new = (rows[rows["commit"] == own] for own in (accepted.before, point))
        both = old[HOST].reset_index().merge(new[HOST].reset_index(), on=HOST)
        if both.empty or not accepted.ratio:
            return False
        pairs = judge_pairs(side_by_side(old.loc[both["index_x"]], new.loc[both["index_y"]]))
        return bool(pairs["ratio"].median() ** 2 > accepted.ratio)

    def _lists(self, point: str, accepted: Acceptance) -> bool:
        """Whether the acceptance is committed there. It comes with its change, or after it."""
        search = "grep", "-qF", "-e", accepted.after, point, "--", f":(top,glob)**/{FILE_NAME}"
        return bool(home := self._home(point)) and ask_git(home or Path(), *search) is not None

    def _repository_of(self, point: str) -> Path | None:
        homes = (Path(), self._folder) if re.fullmatch(r"[0-9a-f]{7,64}", point) else ()
        return next((home for home in homes if resolve_commit(home, point)), None)

    def _marks_since(self, point: str, limit: str) -> list[str]:
        if not (home := self._home(point)):
            return []
        listed = ask_git(home, "rev-list", "--ignore-missing", "--format=%T %at %s", limit, point)
        lines = (line.partition(" ") for line in (listed or "").split("\n")[1::2])
        return [
            mark[:12]
            for tree, _, told in lines
            for mark in (tree, hashlib.sha256(told.encode()).hexdigest())
        ]

    @cached_property
    def _positions(self) -> dict[str, int]:
        commits = self._rows().drop_duplicates("commit")
        return dict(zip(commits["commit"], commits["position"]))


def _axis(point: str) -> str:
    return point.partition("=")[0] if "=" in point else "commit"
