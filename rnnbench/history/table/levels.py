"""Times that are free of the machine's noise, from their ratios to a baseline."""

import numpy as np
import pandas as pd

from rnnbench.history.table.lines import HOST, METHOD, SERIES, numbered


def with_levels(rows: pd.DataFrame) -> pd.DataFrame:
    """Adds `paired`, for a time that was taken in turns with a baseline, and `level`.

    That is `relative` times the baseline's typical seconds where a row is paired, and else `value`.
    Levels compare only under one `baseline`, which unpaired rows lack.
    """
    if "level" in rows:
        return rows
    relative, level = rows["relative"].to_numpy(float), rows["value"].to_numpy(float, copy=True)
    paired = (relative > 0) & (level > 0)
    if paired.any():
        keys = [*HOST, *SERIES, *METHOD, "baseline"]
        implied = pd.Series(level[paired] / relative[paired])
        typical = implied.groupby(numbered(rows.loc[paired, keys], keys)).transform("median")
        level[paired] = relative[paired] * np.asarray(typical)
    return rows.assign(level=level, paired=paired)
