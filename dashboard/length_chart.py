"""One metric of a recurrence's forms over sequence length."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rnnbench.history.compare.lengths import Overtaking
from rnnbench.units import scale_for

from . import theme
from .trend_traces import Traces


def length_chart(
    rows: pd.DataFrame, numbers: dict[str, int], crossings: Sequence[Overtaking], height: int
) -> theme.Figure:
    """`numbers` gives each variant its marker, so that it is the same in all charts of a page."""
    rows = rows.assign(x=rows["length"], line=rows["variant"].astype(object)).sort_values("x")
    chart = Traces(rows, numbers, ["hardware", "version"], history=False)
    yaxis = chart.panel(rows, "y")
    divisor, _ = scale_for(rows["shown"].median(), str(rows["unit"].iloc[0]))
    heights = [one.value / divisor for one in crossings]
    chart.rings("one overtakes another", [one.length for one in crossings], heights, "y")
    lengths = np.unique(rows["length"]).tolist()
    xaxis = theme.axis(
        "sequence length (steps)",
        type="log",
        tickvals=lengths,
        ticktext=[f"{length:,}" for length in lengths],
    )
    return theme.figure(chart.traces, height, showlegend=True, xaxis=xaxis, yaxis=yaxis)
