"""How far noise alone could move a stored time, and luck a rounding error."""

from collections.abc import Sequence
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pandas as pd

from rnnbench.cases.series import ERROR_METRICS
from rnnbench.history.fitting.course import noise_of
from rnnbench.history.table.lines import METHOD, SERIES, TRACK, numbered
from rnnbench.history.table.samples import with_samples
from rnnbench.verdicts import PASSING

FALSE_ALARMS = 0.01  # the chance that noise alone fails a comparison, over all of its series
UNKNOWN_NOISE = 0.10  # of a time that was measured once and has no history
LEAST_NOISE = 0.02  # of a time that was not taken in turns
LEAST_PAIRED_NOISE = 0.007  # builds of the same code differ by this much
# Right kernels that only sum in another order are up to 3.3 times apart in the recorded example.
ERROR_GROWTH = 4.0
OF_PRECISION = ("reduced-precision", "narrow-accumulation", "lossy-form")
_ONE_ROUNDING = {"float64": 2**-54, "float32": 2**-25, "float16": 2**-12, "bfloat16": 2**-9}
_USUAL_DRIFT = 2.0
_LOAD = 2.5  # how many times slower a busy machine may be
_NEARBY = range(-30, 31)  # the commits around a run, which show how its series scatters


def sigmas_for(comparisons: int) -> float:
    """The standard deviations that a change must exceed, where this many are looked at."""
    return NormalDist().inv_cdf(1 - FALSE_ALARMS / max(1, comparisons))


def with_known_noise(folder: Path, rows: pd.DataFrame, pairs: pd.DataFrame) -> pd.DataFrame:
    """Another project's noise comes from its quartiles, and from how its runs scatter."""
    own = rows.loc[np.union1d(pairs["row"], pairs["row_base"])]
    foreign = own[own["metric"].isna()]
    if foreign.empty:
        return pairs
    stats = with_samples(folder, foreign)
    spread = ((stats["q75"] - stats["q25"]) / stats["value"]).astype("float32")
    near = rows[rows["position"].isin(np.add.outer(own["position"].unique(), _NEARBY).ravel())]
    near = near[near["value"].between(1e-300, 1e300)]
    lines = pd.Series(np.log(near["value"])).groupby(numbered(near, TRACK + SERIES + METHOD))
    scatter = lines.transform(
        lambda logs: 2 * noise_of(logs.to_numpy()) if len(logs) > 4 else np.nan
    )
    noise = own["noise"].astype(float).fillna(np.fmax(spread, scatter.reindex(spread.index)))
    return pairs.assign(noise=pairs["row"].map(noise), noise_base=pairs["row_base"].map(noise))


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


def unpaired_margins(
    noises: Sequence[np.ndarray], speed: np.ndarray, change: np.ndarray, timed: np.ndarray
) -> np.ndarray:
    """For times that were taken apart: each side's noise, and the machine's own log ratio."""
    variance = np.zeros(len(change))
    for noise in noises:
        known = noise[timed & np.isfinite(noise)]
        # A few rounds can agree by luck, so no series counts as quieter than the typical one.
        typical = max(LEAST_NOISE, float(np.median(known))) if len(known) else LEAST_NOISE
        noise = np.where(np.isfinite(noise), np.maximum(noise, typical), LEAST_NOISE)
        variance += (np.log1p(noise) / 2) ** 2
    # What the machine's own speed did in the same direction is not the code's doing.
    explained = np.maximum(0, np.nan_to_num(speed) * np.sign(np.nan_to_num(change)))
    return np.where(timed, sigmas_for(timed.sum()) * np.sqrt(variance) + explained, 0.0)


def margins(pairs: pd.DataFrame, change: np.ndarray, timed: np.ndarray) -> np.ndarray:
    """How far noise could move each log ratio, allowing for how many are looked at."""
    noises = [pairs[column].to_numpy(float) for column in ("noise", "noise_base")]
    speed = np.log(pairs["yardstick"] / pairs["yardstick_base"]).to_numpy(float)
    # Between machines, their speed is the question.
    same = pairs["machine"].to_numpy(object) == pairs["machine_base"].to_numpy(object)
    margin = unpaired_margins(noises, np.where(same, speed, 0), change, timed)
    sigmas = sigmas_for(timed.sum())
    once = first_call_margin(np.fmin(pairs["value"], pairs["value_base"]).to_numpy(float))
    margin = np.where(pairs["metric"] == "compile_time", once, margin)
    errors = (pairs[f"relative_noise{end}"].to_numpy(float) for end in ("", "_base"))
    of_turns = sigmas * np.hypot(*(np.fmax(own, LEAST_PAIRED_NOISE) for own in errors))
    return np.where(pairs["paired"], of_turns, margin)


def first_call_margin(seconds: np.ndarray) -> np.ndarray:
    """A compile time is one sample, and for eager code only the first call's few milliseconds."""
    with np.errstate(all="ignore"):
        return np.asarray(np.fmax(np.log(_LOAD), np.log1p(1 / seconds)))
