"""How far noise alone could move a stored time."""

from pathlib import Path
from statistics import NormalDist

import numpy as np
import pandas as pd

from rnnbench.history.steps import noise_of
from rnnbench.history.table.lines import METHOD, SERIES, TRACK, numbered
from rnnbench.history.table.samples import with_samples

FALSE_ALARMS = 0.01  # the chance that noise alone fails a comparison, over all of its series
UNKNOWN_NOISE = 0.10  # of a time that was measured once and has no history
LEAST_NOISE = 0.02  # of any time


def sigmas_for(comparisons: int) -> float:
    """The standard deviations that a change must exceed, where this many are looked at."""
    return NormalDist().inv_cdf(1 - FALSE_ALARMS / max(1, comparisons))


def with_known_noise(folder: Path, rows: pd.DataFrame, own: pd.DataFrame) -> pd.DataFrame:
    """Another project's noise comes from its quartiles, and from how its runs scatter."""
    foreign = own[own["metric"].isna()]
    if foreign.empty:
        return own
    stats = with_samples(folder, foreign)
    spread = ((stats["q75"] - stats["q25"]) / stats["value"]).astype("float32")
    near = rows[rows["position"].between(own["position"].min() - 30, own["position"].max() + 30)]
    near = near[near["value"].between(1e-300, 1e300)]
    lines = pd.Series(np.log(near["value"])).groupby(numbered(near, TRACK + SERIES + METHOD))
    scatter = lines.transform(
        lambda logs: 2 * noise_of(logs.to_numpy()) if len(logs) > 4 else np.nan
    )
    return own.assign(noise=own["noise"].fillna(np.fmax(spread, scatter.reindex(spread.index))))


def margins(pairs: pd.DataFrame, change: np.ndarray, timed: np.ndarray) -> np.ndarray:
    """How far noise could move each log ratio, allowing for how many are looked at."""
    variance = np.zeros(len(pairs))
    for column in ("noise", "noise_base"):
        noise = pairs[column].to_numpy(float)
        known = noise[timed & np.isfinite(noise)]
        # A few rounds can agree by luck, so no series counts as quieter than the typical one.
        typical = max(LEAST_NOISE, float(np.median(known))) if len(known) else LEAST_NOISE
        once = np.where(pairs["metric"] == "compile_time", 2 * UNKNOWN_NOISE, LEAST_NOISE)
        noise = np.where(np.isfinite(noise), np.maximum(noise, typical), once)
        variance += (np.log1p(noise) / 2) ** 2
    # What the machine's own speed did in the same direction is not the code's doing.
    machine = np.nan_to_num(np.log(pairs["yardstick"] / pairs["yardstick_base"]).to_numpy(float))
    explained = np.maximum(0, machine * np.sign(np.nan_to_num(change)))
    return np.where(timed, sigmas_for(timed.sum()) * np.sqrt(variance) + explained, 0.0)
