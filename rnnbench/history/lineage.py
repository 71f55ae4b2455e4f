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
from rnnbench.history.change.kinds import ANSWER
from rnnbench.history.change.values import judge_pairs, side_by_side
from rnnbench.history.compare.sides import COLUMN_AXES, value_of
from rnnbench.history.table.lines import HOST, TRACK, numbered, version_key
from rnnbench.history.table.setups import versions_of, with_setup
from rnnbench.verdicts import PASSING

Fit = Literal["yes", "maybe", "no"]


class Lineage:
    """git tells the order of commits where it knows them, and else the results do."""

    def __init__(self, folder: Path, rows: Callable[[], pd.DataFrame]) -> None:
        self._folder, self._rows = folder, rows
        self._home, self._marks = cache(self._repository_of), cache(self._marks_since)

    def fit(self, accepted: Acceptance, base: str, head: str) -> Fit:
        """Whether the accepted change lies between these two, and has not been undone since."""
        if _axis(head) != _axis(accepted.after):
            return "no"
        if _axis(head) in COLUMN_AXES[1:]:
            return "yes" if (base, head) == (accepted.before, accepted.after) else "no"
        in_base, in_head = self._has(base, accepted), self._has(head, accepted)
        if in_base == "yes" or in_head == "no" or self._was_undone(accepted, head):
            return "no"
        if in_base == "no":
            return "yes" if self._is_by(head, accepted.after) else in_head
        if in_head == "yes" and not self._is_by(base, accepted.after):
            return "yes"  # the base only went on beside it, perhaps with changes of its own
        return "no" if self._shows(base, accepted) else "maybe"

    def marks_of(self, point: str) -> str:
        """What a commit keeps through a squash, its tree; and through a rebase, its subject."""
        return " ".join(self._marks(point, "-1"))

    def _is_by(self, point: str, other: str) -> bool:
        """Whether it is the other one, or comes before it."""
        if not (point and other):  # a fault that was always there has nothing before it
            return False
        if _axis(point) != "commit":
            ours, theirs = (version_key(re.split("[=+]", side)[1])[0] for side in (point, other))
            return ours <= theirs
        if point == other:
            return True
        if (home := self._home(point)) and self._home(other):
            return ask_git(home, "merge-base", "--is-ancestor", point, other) is not None
        order = self._positions
        return point in order and other in order and order[point] < order[other]

    def _has(self, point: str, accepted: Acceptance) -> Fit:
        """By history alone. A commit on a side branch has it only if it shows a sign of it."""
        if not point or self._is_by(point, accepted.before):
            return "no"
        since = f"^{accepted.before}" if accepted.before else f"^{accepted.after}~"
        marks = self._marks(point, since) if accepted.marks else ()
        # A run that git doesn't know is no part of a commit for having been earlier.
        is_ordered = self._home(accepted.after) or not self._home(point)
        is_later = is_ordered and self._is_by(accepted.after, point)
        if is_later or {*marks} & {*accepted.marks.split()} or self._lists(point, accepted):
            return "yes"
        if not (home := self._home(point)) or self._is_by(point, accepted.after):
            return "maybe"
        return "maybe" if self._is_by(point, resolve_commit(home, "HEAD") or "") else "no"

    def _shows(self, point: str, accepted: Acceptance) -> bool:
        """Whether its stored value is nearer to the accepted level than to the one before."""
        pairs = self._beside_before(self._at(point, self._stored(accepted)), accepted)
        return bool(pairs is not None and pairs["ratio"].median() ** 2 > accepted.ratio)

    def _was_undone(self, accepted: Acceptance, head: str) -> bool:
        """Whether a stored run on the way to `head` had the change, and was as before it again."""
        if _axis(head) != "commit" or head == accepted.after or accepted.metric == ANSWER:
            return False
        rows = self._stored(accepted)
        if accepted.verdict:
            faulty = rows["position"].where(rows["verdict"] == accepted.verdict)
            first = faulty.groupby(numbered(rows, TRACK)).transform("min")
            back = rows[rows["verdict"].isin(PASSING) & (rows["position"] > first)]
        elif (pairs := self._beside_before(rows, accepted)) is not None:
            at_most = pairs["ratio"] * (1 + pairs["margin"])
            back = pairs[(pairs["way"] != "worse") & (at_most**2 < accepted.ratio)]
        else:
            return False
        runs = back.sort_values("position", ascending=False)["commit"].unique()
        last = next((run for run in runs if run != head and self._is_by(run, head)), "")
        return self._has(last, accepted) == "yes"

    def _stored(self, accepted: Acceptance) -> pd.DataFrame:
        rows = self._rows()
        is_of_series = rows["params"] == f"series={accepted.series}"
        return with_setup(rows[is_of_series & (rows["metric"] == (accepted.metric or "drift"))])

    def _at(self, point: str, rows: pd.DataFrame) -> pd.DataFrame:
        if (axis := _axis(point)) == "commit":
            return rows[rows["commit"] == point]
        return rows[versions_of(rows, axis) == value_of(point)]

    def _beside_before(self, new: pd.DataFrame, accepted: Acceptance) -> pd.DataFrame | None:
        """Those rows, each judged against the like one from before the change."""
        keys = TRACK if _axis(accepted.before) == "commit" else HOST
        old = self._at(accepted.before, self._stored(accepted))
        both = old[keys].reset_index().merge(new[keys].reset_index(), on=keys)
        if both.empty or not accepted.ratio:
            return None
        return judge_pairs(side_by_side(old.loc[both["index_x"]], new.loc[both["index_y"]]))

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
