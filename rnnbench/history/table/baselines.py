"""Completes the table's ratios: a baseline's own is 1, and lines that share a build become one."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from rnnbench.history.table.lines import HOST, METHOD, SERIES, numbered
from rnnbench.store.entries import Relative

_LINE = [*HOST, *SERIES, *METHOD]


class _Ratio(NamedTuple):
    """Of one baseline's time over another's."""

    value: float
    noise: float


_Links = dict[int, dict[int, _Ratio]]  # for a baseline, each neighbour's ratio to it


def with_baselines(rows: pd.DataFrame, others: Sequence[tuple[int, Relative]]) -> pd.DataFrame:
    """`others` are ratios to further baselines, each with its row."""
    further = pd.Index([relative["baseline"] for _, relative in others], dtype="str")
    names = rows["baseline"].cat.categories.union(further.unique())
    if names.empty:
        return rows
    stems = [Path(name).stem for name in rows["file"].cat.categories]
    build = names.get_indexer(stems)[rows["file"].cat.codes]
    named = rows["baseline"].cat.set_categories(names).cat.codes.to_numpy(np.int32, copy=True)
    asking = (build >= 0) & (named < 0) & (rows["value"] > 0).to_numpy()
    line = np.full(len(rows), -1)
    line[asking | (named >= 0)] = numbered(rows.loc[asking | (named >= 0), _LINE], _LINE)
    # A baseline stores no ratio of its own. It is 1 where a like row names its build.
    known = line[named >= 0] * len(names) + named[named >= 0]
    of_others = line[[row for row, _ in others]] * len(names) + names.get_indexer(further)
    found = asking & np.isin(line * len(names) + build, np.concatenate([known, of_others]))
    ratio, noise = (rows[name].to_numpy(copy=True) for name in ("relative", "relative_noise"))
    named[found], ratio[found], noise[found] = build[found], 1.0, 0.0

    links: dict[int, _Links] = defaultdict(lambda: defaultdict(dict))

    def link(row: int, baseline: int, to_that: float, its_noise: float) -> None:
        one, error = ratio[row] / to_that, math.hypot(noise[row], its_noise)
        links[line[row]][named[row]][baseline] = _Ratio(one, error)
        links[line[row]][baseline][named[row]] = _Ratio(1 / one, error)

    for row in np.flatnonzero(
        (build >= 0) & (named >= 0) & (build != named) & (ratio > 0)
    ).tolist():
        link(row, build[row], 1.0, 0.0)
    for (row, relative), baseline in zip(others, names.get_indexer(further)):
        if named[row] >= 0 and ratio[row] > 0 and relative["ratio"] > 0:
            link(row, baseline, relative["ratio"], relative["noise"])
    linked = np.flatnonzero(np.isin(line, list(links)) & (named >= 0))
    members = pd.Series(linked).groupby([line[linked], named[linked]]).indices if links else {}
    for number, of_line in links.items():
        for baseline, root, factor in _joined(of_line):
            at = linked[members.get((number, baseline), [])]
            named[at], ratio[at] = root, ratio[at] * factor.value
            noise[at] = np.hypot(noise[at], factor.noise)
    column = pd.Categorical.from_codes(named, names, validate=False)
    return rows.assign(baseline=column, relative=ratio, relative_noise=noise)


def _joined(links: _Links) -> Iterator[tuple[int, int, _Ratio]]:
    """Each baseline, the first one that it is linked to by any way, and its ratio to that."""
    seen: set[int] = set()
    for root in list(links):
        queue = [] if root in seen else [(root, _Ratio(1.0, 0.0))]
        seen.add(root)
        for baseline, factor in queue:
            yield baseline, root, factor
            for other in links[baseline].keys() - seen:
                step = links[baseline][other]
                seen.add(other)
                queue.append(
                    (other, _Ratio(factor.value * step.value, math.hypot(factor.noise, step.noise)))
                )
