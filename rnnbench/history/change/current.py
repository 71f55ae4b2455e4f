"""What is still so: which series are still measured, and which of them are wrong now."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np
import pandas as pd

from rnnbench.cases.series import MODEL_CELL
from rnnbench.history.change.values import has_grown
from rnnbench.history.table.lines import (
    HOST,
    SERIES,
    TRACK,
    among,
    last_of_lines,
    numbered,
    uncommitted,
    verdicts,
    version_key,
)
from rnnbench.history.table.setups import Setup
from rnnbench.verdicts import FAULTY, PASSING

_DAY = 86_400_000
_DROPPED_DAYS, _DROPPED_COMMITS = 90, 3  # of later results without a series; or else a year


class Current:
    """A line is one series on one machine and setup. Rows go by their positions in the table."""

    def __init__(self, rows: pd.DataFrame, setups: Mapping[str, Setup]) -> None:
        self._rows, self._setups = rows, setups
        self.line = numbered(rows, TRACK + SERIES)
        self.on_host = numbered(rows, HOST + SERIES)
        self._dates, self._dropped = rows["date"].array.asi8, set[int]()
        runs = ~rows["commit"].duplicated() & ~uncommitted(rows)
        self._commit_dates = np.sort(self._dates[runs.to_numpy()])
        self._last_dates = pd.Series(self._dates).groupby(self.line).max().to_numpy()

    def drop(self, rows: Collection[int]) -> None:
        """The lines of these rows are absent from later runs that were asked for them."""
        self._dropped |= {self.line[row] for row in rows}

    def is_gone(self, row: int) -> bool:
        date, later = self._last_dates[self.line[row]], self._commit_dates
        days = (later.max(initial=0) - date) / _DAY
        is_old = days > 365 or (days > _DROPPED_DAYS and np.sum(later > date) >= _DROPPED_COMMITS)
        return bool(is_old or self.line[row] in self._dropped)

    @cached_property
    def newest(self) -> np.ndarray:
        """The last row of each line."""
        return last_of_lines(self._rows)

    def goes_by(self, newest: int, mended: int) -> bool:
        """Whether a line that has not run since a row of another machine recovered goes by that."""
        position = self._rows["position"].array
        return bool(position[mended] > position[newest])

    def passes_later(self, row: int) -> int | None:
        """A row of a later run that measured other metrics of its series, and found it right."""
        last, position = self._last_runs[self._series[row]], self._rows["position"].array
        is_right = position[last] > position[row] and self._rows["verdict"].iloc[last] in PASSING
        return int(last) if is_right else None

    @cached_property
    def _series(self) -> np.ndarray:
        return numbered(self._rows, [*TRACK, "params"])

    @cached_property
    def _last_runs(self) -> np.ndarray:
        return np.asarray(pd.Series(np.arange(len(self._rows))).groupby(self._series).max())

    def wrong_now(self) -> list[int]:
        """The last rows that are wrong, unless newer packages were right at that commit too."""
        verdicts, position = self._rows["verdict"].iloc[self.newest], self._rows["position"].array
        passing = defaultdict(list)
        for row in self.newest[verdicts.isin(PASSING).to_numpy()]:
            passing[self.on_host[row]].append(row)
        return [
            int(row)
            for row in self.newest[(verdicts == "wrong").to_numpy()]
            if not self.is_gone(row)
            and self.passes_later(row) is None
            and not any(
                position[other] >= position[row] and self._is_upgrade(row, other)
                for other in passing[self.on_host[row]]
            )
        ]

    def _is_upgrade(self, row: int, other: int) -> bool:
        old, new = (self._setups[self._rows["setup"].iloc[position]] for position in (row, other))
        names = old.upgrades(new)
        return any(version_key(old.versions[n]) < version_key(new.versions[n]) for n in names)


def as_of_now(rows: pd.DataFrame) -> pd.DataFrame:
    """For the last row of each line. Adds `faulty_at`: a later commit at which the same code was
    wrong or failed, in any workload and anywhere, or its own commit if another run of that found
    its series so. Such a row says nothing of the code as it is. A row `is_sound` if it passes and
    has no such commit.
    """
    rows = rows.assign(verdict=verdicts(rows))
    # The workload of a model's variant is the model.
    model = rows["workload"].where(rows["cell"] == MODEL_CELL)
    keys = ["cell", "variant", "model"]
    code = pd.Series(numbered(rows.assign(model=model), keys), rows.index)
    faults = rows[rows["verdict"].isin(FAULTY) & rows["metric"].notna()].sort_values("position")
    last = faults[["position", "commit"]].groupby(code, observed=True).last()
    is_earlier = rows["position"] < code.map(last["position"])
    keys = ["file", "params"]
    is_refuted = among(rows, faults, keys) & ~among(rows, faults, [*keys, "measured_at"])
    same = rows["commit"].astype(object).where(is_refuted)
    faulty_at = code.map(last["commit"].astype(object)).astype(object).where(is_earlier, same)
    is_sound = rows["verdict"].isin(PASSING) & faulty_at.isna()
    return rows.assign(faulty_at=faulty_at, is_sound=is_sound)


def has_recovered(
    metric: object, size: float, left: float, margin: float, threshold: float
) -> bool:
    """Whether what is `left` of a change of this `size`, both log ratios, is no change any more."""
    left, size = math.copysign(1, size) * left, abs(size)
    if has_grown(metric, size, 0, threshold) and not has_grown(metric, left, 0, threshold):
        return True
    return left < size / 2 and not has_grown(metric, left, margin, threshold)
