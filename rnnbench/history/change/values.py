"""Whether a time, an amount of memory or a rounding error has moved."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from rnnbench.cases.formats import FORMATS
from rnnbench.cases.series import ERROR_METRICS, FIRST_CALL, ROUND_METRICS
from rnnbench.history.change.kinds import THRESHOLD, WORSE, move
from rnnbench.history.change.noise import margins
from rnnbench.history.table.lines import HOST, METHOD, SERIES, label, verdicts
from rnnbench.verdicts import OF_PRECISION, PASSING

# Right kernels that only sum in another order were seen up to 3.3 times apart.
ERROR_GROWTH = 4.0
_GROSS = 1.5  # a slowdown of 31% along versions was seen not to repeat
_ONE_ROUNDING = {name: precision.roundoff / 2 for name, precision in FORMATS.items()}
_USUAL_DRIFT = 2.0
_OF_FIRST_CALLS = 0.5


class InTurns(NamedTuple):
    """A time that both sides have just measured in turns."""

    change: float  # the median log ratio
    margin: float  # how far that may be from the true one
    base: float  # with `head`, the seconds of a typical pair of samples
    head: float


Paired = Mapping[tuple[str, str], InTurns]  # by series and metric


def has_grown(metric: object, change: float, margin: float, threshold: float) -> bool:
    """The one rule. `change` is a log ratio, and `margin` how far noise could move that."""
    if metric in ERROR_METRICS:
        return change >= math.log(ERROR_GROWTH)
    return math.isfinite(change) and change > max(
        margin, math.log1p(threshold_for(metric, threshold))
    )


def threshold_for(metric: object, threshold: float) -> float:
    """A first call is one sample in a cold process, which no count of turns makes sharp."""
    return max(threshold, _OF_FIRST_CALLS) if metric == FIRST_CALL else threshold


def thresholds_of(rows: pd.DataFrame, given: float | None = None) -> np.ndarray:
    stored = np.nan_to_num(rows["threshold"].to_numpy(float), nan=THRESHOLD)
    return stored if given is None else np.full(len(rows), given)


def error_sizes(rows: pd.DataFrame, ending: str = "") -> np.ndarray:
    """Each row's rounding error, raised to the size under which it is a matter of luck.

    NaN for a row that holds something else, such as a time or the error of a wrong result.
    """
    metric, verdict, cause = (rows[name + ending] for name in ("metric", "verdict", "cause"))
    rounding = metric.isin(ERROR_METRICS) & verdict.isin(PASSING)
    rounding &= cause.isna() | cause.isin(OF_PRECISION)
    one_rounding = rows["dtype" + ending].map(_ONE_ROUNDING).to_numpy(float)
    least = np.where(metric == "drift", _USUAL_DRIFT, one_rounding)
    return np.where(rounding, np.maximum(rows["value" + ending].to_numpy(float), least), np.nan)


def side_by_side(base: pd.DataFrame, head: pd.DataFrame) -> pd.DataFrame:
    """HEAD's rows, with BASE's columns under the ending `_base`. `row` is each one's index."""
    base, head = (
        rows.assign(verdict=verdicts(rows)).reset_index(names="row") for rows in (base, head)
    )
    return pd.concat([head, base.add_suffix("_base")], axis=1)


def judge_pairs(
    pairs: pd.DataFrame,
    threshold: float | None = None,
    paired: Paired | None = None,
    among: int | None = None,
) -> pd.DataFrame:
    """Adds `comparable`, `paired`, `ratio`, `margin`, `threshold`, `outcome` and `way`, and keeps
    each side's own value as `measured`.

    `among` is the number of times that are looked at, where it isn't that of these pairs.
    """
    comparable = np.ones(len(pairs), bool)
    for column in METHOD:
        ours, theirs = pairs[f"{column}_base"].astype(object), pairs[column].astype(object)
        comparable &= ((ours == theirs) | ours.isna() | theirs.isna()).to_numpy()
    pairs = _in_turns(pairs.assign(measured=pairs["value"], measured_base=pairs["value_base"]))
    units = pairs["unit"].to_numpy(object)
    with np.errstate(all="ignore"):
        change = np.log(pairs["value"].to_numpy(float) / pairs["value_base"].to_numpy(float))
    margin = margins(pairs, change, units == "seconds", among)
    if paired:
        pairs = _with_turns(pairs, paired, change, margin)
    metrics, limits = pairs["metric"].to_numpy(object), thresholds_of(pairs, threshold)
    is_error = pairs["metric"].isin(ERROR_METRICS).to_numpy()
    judged = np.where(is_error, np.log(error_sizes(pairs) / error_sizes(pairs, "_base")), change)
    outcome = [
        move(unit, moved) if has_grown(metric, abs(moved), *room) else "same"
        for unit, metric, moved, *room in zip(units, metrics, judged, margin, limits)
    ]
    is_unbounded = np.isinf(change) & np.isfinite(judged)  # from or to an error of 0
    return pairs.assign(
        comparable=comparable,
        ratio=np.exp(np.where(is_unbounded, judged, change)),
        margin=np.expm1(margin),
        threshold=limits,
        outcome=outcome,
        way=list(map(way_of_outcome, outcome)),
    )


def way_of_outcome(outcome: str) -> str:
    return "worse" if outcome in WORSE else "same" if outcome in ("same", "changed") else "better"


def along_versions(pairs: pd.DataFrame) -> pd.DataFrame:
    """For stored pairs that were judged. Two installs' layout in memory alone can make a time
    slower in every turn of one pass, so a second has to show it too, unless it is gross.
    """
    passes = np.fmax(*(pairs[f"passes{end}"].to_numpy(float) for end in ("", "_base")))
    is_once = pairs["metric"].isin(ROUND_METRICS) & ~(pairs["paired"] & (passes > 1))
    is_unsure = is_once & (pairs["way"] == "worse") & (pairs["ratio"] < _GROSS)
    return pairs.assign(way=pairs["way"].mask(is_unsure, "unclear"))


def _in_turns(pairs: pd.DataFrame) -> pd.DataFrame:
    """Where both have a ratio to one baseline, the values become the shown ones."""
    paired = np.ones(len(pairs), bool)
    for name in ("baseline", *HOST, *SERIES):
        paired &= pairs[name].to_numpy(object) == pairs[f"{name}_base"].to_numpy(object)
    paired &= (pairs["relative"] > 0) & (pairs["relative_base"] > 0)
    seconds = pairs["shown"] / pairs["relative"]  # HEAD's: the two may have been loaded apart
    values = {
        f"value{end}": pairs[f"value{end}"].mask(paired, seconds * pairs[f"relative{end}"])
        for end in ("", "_base")
    }
    return pairs.assign(paired=paired, **values)


def _with_turns(
    pairs: pd.DataFrame, paired: Paired, change: np.ndarray, margin: np.ndarray
) -> pd.DataFrame:
    """It overwrites their `change` and `margin` too."""
    values = pairs[["value_base", "value"]].to_numpy(float, copy=True)
    turns = pairs["paired"].to_numpy(copy=True)
    for index, pair in enumerate(pairs[[*SERIES, "metric"]].to_dict("records")):
        if found := paired.get((label(pair), pair["metric"])):
            change[index], margin[index], values[index] = found.change, found.margin, found[2:]
            turns[index] = True
    return pairs.assign(value_base=values[:, 0], value=values[:, 1], paired=turns)
