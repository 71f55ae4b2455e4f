"""How far each point's answer is from that of the point before it."""

import numpy as np
import pandas as pd

from rnnbench.history.change.answers import answers_apart
from rnnbench.history.change.kinds import ANSWER
from rnnbench.history.table.samples import Entries

NEWEST_STEPS = 24  # a step takes reading two records, so a long line gets only some


def answer_steps(entries: Entries, drifts: pd.DataFrame, line: str) -> pd.DataFrame:
    """Rows of the metric `answer`, with `has_moved`, from drifts that are in order.

    A long line has its newest steps, and the newest at which its fingerprint changed.
    """
    places, found = [], []
    for positions in drifts.groupby(line, observed=True).indices.values():
        changes = np.flatnonzero(np.diff(drifts["judged"].array.codes[positions])) + 1
        steps = sorted(
            {*range(1, len(positions))[-NEWEST_STEPS:], *changes[-NEWEST_STEPS:].tolist()}
        )
        needed = sorted({*steps, *(step - 1 for step in steps)})
        points = dict(zip(needed, entries.of_each(drifts.iloc[positions[needed]])))
        for step in steps:
            if not (apart := answers_apart(points[step - 1], points[step])).why_not:
                places.append(positions[step])
                found.append(apart)
    distances = np.array([apart.distance for apart in found], float)
    return drifts.iloc[places].assign(
        metric=ANSWER,
        unit="relative distance",
        value=distances,
        shown=distances,
        has_moved=np.array([apart.has_moved for apart in found], bool),
    )
