"""The times that charts and comparisons show, which are free of the machine's changing load."""

import numpy as np
import pandas as pd

from rnnbench.history.table.lines import HOST, METHOD, SERIES, numbered


def is_paired(rows: pd.DataFrame) -> np.ndarray:
    """Which rows are times that were taken in turns with a baseline."""
    return np.asarray((rows["relative"] > 0) & (rows["value"] > 0))


def with_shown(rows: pd.DataFrame) -> pd.DataFrame:
    """Adds `shown`: a paired time's `relative` times its baseline's typical seconds, or `value`.

    Paired times compare only under one `baseline`.
    """
    if not (paired := is_paired(rows)).any():
        return rows.assign(shown=rows["value"])
    relative, shown = rows["relative"].to_numpy(float), rows["value"].to_numpy(float, copy=True)
    keys = [*HOST, *SERIES, *METHOD, "baseline"]
    implied = pd.Series(shown[paired] / relative[paired])
    typical = implied.groupby(numbered(rows.loc[paired, keys], keys)).transform("median")
    shown[paired] = relative[paired] * np.asarray(typical)
    return rows.assign(shown=shown)
