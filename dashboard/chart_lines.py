"""A chart's lines as arrays: how rows are split into them, and their bands and dashes."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from rnnbench.history.change.noise import scatter_of

_DRAWN = (
    *("x", "height", "line", "shown", "value", "unit", "noise"),
    *("paired", "relative", "relative_noise", "verdict", "cause", "status", "is_older"),
    *("machine", "benchmark", "params", "setup", "caption", "query"),
)
Line = dict[str, np.ndarray]  # those columns; a table for each line would take too long


def split(rows: pd.DataFrame, keys: Iterable[pd.Series]) -> list[Line]:
    """A line for each combination of the `keys`, in the order in which they begin."""
    columns = {name: rows[name].to_numpy() for name in _DRAWN}
    group = np.zeros(len(rows), np.int64)
    for key in keys:
        codes, values = pd.factorize(key, use_na_sentinel=False)
        group = pd.factorize(group * len(values) + codes)[0]
    places = (np.flatnonzero(group == number) for number in np.unique(group))
    return [{name: column[place] for name, column in columns.items()} for place in places]


def band_factors(whole: Line, drawn: Line, history: bool) -> tuple[np.ndarray, np.ndarray]:
    """Twice a ratio's standard error; else up by a time's noise, or as the runs scatter.

    They are for the lower and the upper edge, at each `drawn` point that has a height.
    """
    known = ~np.isnan(drawn["height"])
    if history and drawn["paired"].any():
        high = np.exp(2 * np.nan_to_num(drawn["relative_noise"][known]))
        return 1 / high, high
    noise = drawn["noise"][known].astype(float)
    logs = np.log(whole["height"][whole["height"] > 0])
    scatter = np.nan_to_num(scatter_of(logs)) if history else 0.0
    low = np.where(np.isnan(noise), 1 - min(scatter, 0.5), 1)
    return low, 1 + np.where(np.isnan(noise), scatter, noise)


def dashes_of(groups: list[Line], logarithmic: bool, near: float) -> list[str]:
    """Each line's dashes. Where lines mostly coincide, the upper ones let the lower show."""
    places = np.unique(np.concatenate([[], *(line["x"] for line in groups)]))
    table = np.full((len(groups), len(places)), np.nan)
    for heights, line_points in zip(table, groups):
        heights[places.searchsorted(line_points["x"])] = line_points["height"]
    table = np.log(table) if logarithmic else table
    bundles: dict[int, list[int]] = {}
    for line, heights in enumerate(table):
        close = (abs(table[list(bundles)] - heights) <= near).sum(axis=1)
        under = [first for first, n in zip(bundles, close) if 2 * n > np.isfinite(heights).sum()]
        bundles.setdefault([*under, line][0], []).append(line)
    dashes = ["solid"] * len(groups)
    for lines in bundles.values():
        for depth, line in list(enumerate(lines))[1:]:
            dashes[line] = f"{8 * (len(lines) - depth)}px,{8 * depth}px"
    return dashes
