"""How far noise alone could move a time."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pandas as pd

from rnnbench.history.change.kinds import THRESHOLD
from rnnbench.history.fitting.course import noise_of
from rnnbench.history.table.lines import METHOD, SERIES, TRACK, numbered
from rnnbench.history.table.samples import with_samples

APART = 1.3  # times that were taken days or installs apart differ by this much, whatever they say
_FALSE_ALARMS = 0.01  # the chance that noise alone fails a comparison, over all of its series
_UNKNOWN_NOISE = 0.10  # of a time that was measured once and has no history
_LEAST_NOISE = 0.02  # of a time that was not taken in turns
_LEAST_PAIRED_NOISE = 0.007  # builds of the same code differ by this much
_OF_RATIO = 0.025  # of its logarithm: load doesn't slow unlike code alike
_BLIND = 0.15  # a margin above this and the threshold leaves real slowdowns unseen
_LOAD = 2.5  # how many times slower a busy machine may be
_NEARBY = range(-30, 31)  # the commits around a run, which show how its series scatters
_FEW = 4  # points that say nothing of their scatter


def sigmas_for(comparisons: int) -> float:
    """The standard deviations that a change must exceed, where this many are looked at."""
    return NormalDist().inv_cdf(1 - _FALSE_ALARMS / max(1, comparisons))


def is_blind(margin: float, threshold: float = THRESHOLD) -> bool:
    """Whether this much noise, a log ratio, would hide a difference that matters."""
    return margin > max(_BLIND, math.log1p(threshold))


def is_too_noisy(change: float, margin: float, threshold: float) -> bool:
    """Whether a time that has not been seen to grow may well have."""
    return is_blind(margin, threshold) and math.log1p(threshold) - margin < change < margin


def with_known_noise(folder: Path, rows: pd.DataFrame, pairs: pd.DataFrame) -> pd.DataFrame:
    """Another project's noise comes from its quartiles, and from how its runs scatter."""
    paired = rows.loc[np.union1d(pairs["row"], pairs["row_base"])]
    foreign = paired[paired["metric"].isna()]
    if foreign.empty:
        return pairs
    stats = with_samples(folder, foreign)
    spread = ((stats["q75"] - stats["q25"]) / stats["value"]).astype("float32")
    near = rows[rows["position"].isin(np.add.outer(paired["position"].unique(), _NEARBY).ravel())]
    near = near[near["value"].between(1e-300, 1e300)]
    lines = pd.Series(np.log(near["value"])).groupby(numbered(near, TRACK + SERIES + METHOD))
    scatter = lines.transform(lambda logs: 2 * scatter_of(logs.to_numpy()))
    noise = paired["noise"].astype(float).fillna(np.fmax(spread, scatter.reindex(spread.index)))
    return pairs.assign(noise=pairs["row"].map(noise), noise_base=pairs["row_base"].map(noise))


def scatter_of(logs: np.ndarray) -> float:
    """The standard deviation of a line's runs. NaN where they are too few to tell."""
    return noise_of(logs) if len(logs) > _FEW else math.nan


def ratio_noise(relative: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """The standard error of each time's log ratio to its baseline."""
    noise = np.fmax(stored.astype(float), _LEAST_PAIRED_NOISE)
    return np.asarray(np.hypot(noise, _OF_RATIO * np.log(relative.astype(float))))


def paired_line_noise(relative: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """A few turns can agree by luck, and the baseline's own build has its luck too."""
    usual = float(np.median(stored[stored > 0])) if (stored > 0).any() else 0.0
    return ratio_noise(relative, np.fmax(stored, 0.8 * usual))


def short_line_noise(values: np.ndarray, stored: np.ndarray, is_time: bool) -> float:
    """A short history says little of its noise, so what the runs themselves saw counts too."""
    gaps = np.sort(abs(np.diff(np.log(values))))[:-1]  # the largest may be a step
    scatter = noise_of(np.cumsum([0, *gaps]))
    if not is_time:
        return scatter
    if np.isfinite(stored).any():
        return max(scatter, math.log1p(np.nanmax(stored)) / 2, _LEAST_NOISE)
    return max(scatter, _LEAST_NOISE if len(values) > _FEW else _UNKNOWN_NOISE)


def unpaired_margins(
    noises: Sequence[np.ndarray], speed: np.ndarray, change: np.ndarray, sigmas: float
) -> np.ndarray:
    """For times that were taken apart: each side's noise, and the machine's own log ratio."""
    variance = np.zeros(len(change))
    for noise in noises:
        known = noise[np.isfinite(noise)]
        # A few rounds can agree by luck, so no series counts as quieter than the typical one.
        typical = max(_LEAST_NOISE, float(np.median(known))) if len(known) else _LEAST_NOISE
        noise = np.where(np.isfinite(noise), np.maximum(noise, typical), _LEAST_NOISE)
        variance += (np.log1p(noise) / 2) ** 2
    # What the machine's own speed did in the same direction is not the code's doing.
    explained = np.maximum(0, np.nan_to_num(speed) * np.sign(np.nan_to_num(change)))
    return np.asarray(sigmas * np.sqrt(variance) + explained)


def margins(
    pairs: pd.DataFrame, change: np.ndarray, timed: np.ndarray, among: int | None
) -> np.ndarray:
    """How far noise could move each log ratio, allowing for how many are looked at."""
    sigmas, ends = sigmas_for(among or timed.sum()), ("", "_base")
    noises = [np.where(timed, pairs[f"noise{end}"].to_numpy(float), np.nan) for end in ends]
    speed = np.log(pairs["yardstick"] / pairs["yardstick_base"]).to_numpy(float)
    # Between machines, their speed is the question.
    same = pairs["machine"].to_numpy(object) == pairs["machine_base"].to_numpy(object)
    margin = np.where(timed, unpaired_margins(noises, np.where(same, speed, 0), change, sigmas), 0)
    once = first_call_margin(np.fmin(pairs["value"], pairs["value_base"]).to_numpy(float))
    margin = np.where(pairs["metric"] == "compile_time", once, margin)
    errors = (
        ratio_noise(pairs[f"relative{end}"].to_numpy(), pairs[f"relative_noise{end}"].to_numpy())
        for end in ends
    )
    return np.where(pairs["paired"], sigmas * np.hypot(*errors), margin)


def first_call_margin(seconds: np.ndarray) -> np.ndarray:
    """A compile time is one sample, and for eager code only the first call's few milliseconds."""
    with np.errstate(all="ignore"):
        return np.asarray(np.fmax(np.log(_LOAD), np.log1p(1 / seconds)))
