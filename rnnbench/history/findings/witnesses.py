"""Places a step by other machines' ratios to the same baseline commit.

On hosted runners the hardware varies from job to job, so no machine has measured every commit.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from rnnbench.history.findings.events import Event
from rnnbench.history.table.lines import METHOD, SERIES, numbered

_NEAR = 0.35  # of a step's size: a ratio within this of one side lies on that side


class Witnesses:
    def __init__(self, rows: pd.DataFrame, lines: Sequence[np.ndarray]) -> None:
        self._position, self._ratio = rows["position"].to_numpy(), rows["relative"].to_numpy(float)
        paired = [line for line in lines if self._ratio[line[0]] > 0]
        firsts = rows.iloc[[line[0] for line in paired]]
        kin: dict[int, list[np.ndarray]] = defaultdict(list)
        for line, key in zip(paired, numbered(firsts, ["setup", *SERIES, *METHOD, "baseline"])):
            kin[key].append(line)
        self._kin = {int(line[0]): lines for lines in kin.values() if lines[1:] for line in lines}

    def narrowed(self, event: Event, line: np.ndarray) -> Event:
        if event.span or event.previous is None or int(line[0]) not in self._kin:
            return event
        start, end = self._position[[event.previous, event.row]]
        old, new = np.log(self._ratio[[event.previous, event.row]])
        seen: list[tuple[int, bool, int, bool]] = []
        for other in (
            other for other in self._kin[int(line[0])] if other is not line and old != new
        ):
            way = (np.log(self._ratio[other]) - old) / (new - old)  # 0 before the step, 1 after it
            at = self._position[other]
            if (way[at >= end][:1] < _NEAR).any():
                continue  # that hardware doesn't show this step
            for index in np.flatnonzero((start < at) & (at < end)):
                if (is_after := way[index] > 1 - _NEAR) or abs(way[index]) < _NEAR:
                    seen.append((at[index], bool(is_after), int(other[index]), index == 0))
        seen.sort()
        if [witness[1] for witness in seen] != sorted(witness[1] for witness in seen):
            return event  # they disagree
        before = [row for _, is_after, row, _ in seen if not is_after]
        # A line that has a point before the step tells of it by itself.
        after = [row for _, _, row, is_first in seen[len(before) :][:1] if is_first]
        return replace(event, previous=[event.previous, *before][-1], row=[*after, event.row][0])
