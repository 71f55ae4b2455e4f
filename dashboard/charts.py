"""The smaller charts. Each is a plain function of a table or of a record's entry."""

from typing import Any

import numpy as np
import pandas as pd

from rnnbench.cases.series import HUGE
from rnnbench.history.compare.ranking import Ranking
from rnnbench.units import readable, scale_for

from . import theme
from .address import point_link
from .tooltips import time_words

_LEAST = 0.01  # where a drift of 0 is drawn


def tradeoff_chart(times: pd.DataFrame, ranking: Ranking, time: str, error: str) -> theme.Figure:
    """`times` has the row of each standing. `time` and `error` name the axes."""
    scale = scale_for(times["shown"].median(), "seconds")
    errors = pd.Series([one.error for one in ranking.standings])
    heights = errors.clip(errors[errors > 0].min() / 10 if errors.any() else 1e-17, 10)
    memory = pd.Series([one.memory for one in ranking.standings])
    sizes = (12 + 20 * np.sqrt(memory / memory.max())).fillna(12)
    traces, numbers = [], theme.variant_numbers(times["variant"])
    for row, one, height, size in zip(times.to_dict("records"), ranking.standings, heights, sizes):
        look = theme.marker(numbers[one.variant]) | ({} if row["is_sound"] else {"symbol": "x"})
        name = theme.plain(one.variant)
        facts = [
            f"<b>{name}</b>: {theme.plain(row['verdict'])} at {row['commit'][:8]}",
            time_words(row["shown"], row["value"], scale),
            f"error {one.error:.2g} · {readable(one.memory, 'bytes')}",
        ]
        opacity = 0.3 if row["is_older"] else 0.75
        traces.append(
            {
                "type": "scatter",
                "mode": "markers",
                "x": [row["shown"] / scale[0]],
                "y": [height],
                "name": name,
                "legendgroup": one.variant,
                "swatch": look,
                "marker": {**look, "size": size, "opacity": opacity, "line": {"width": 0}},
                "meta": point_link(row),
                "hovertext": "<br>".join(facts),
                "hoverinfo": "text",
            }
        )
    reached = np.log10([*heights, *filter(None, [ranking.budget])])
    return theme.figure(
        traces,
        380,
        showlegend=True,
        shapes=[theme.budget_line(ranking.budget)] if ranking.budget else [],
        xaxis=theme.axis(
            f"{time} ({scale[1]})", type="log", tickformat=",.3~r", minorloglabels="complete"
        ),
        yaxis=theme.axis(
            f"{error} (relative)",
            type="log",
            range=(reached.min() - 0.7, reached.max() + 0.9),
            dtick=1,
            exponentformat="e",
        ),
    )


def _drift_axis(drifts: list[float], limit: float) -> dict[str, Any]:
    top = np.log10(max([*drifts, limit])) + 0.4
    return theme.axis(
        "drift (× floor)",
        type="log",
        range=(-2.3, top),
        dtick=max(1, int(top // 4)),
        tickformat="~g",
    )


def tensor_chart(tensors: dict[str, list[float]], limit: float) -> theme.Figure:
    names = list(tensors)[::-1]
    drifts = [
        min(HUGE, max(_LEAST, tensors[name][0] / (tensors[name][1] or 1e-300))) for name in names
    ]
    trace = {
        "type": "bar",
        "orientation": "h",
        "x": drifts,
        "y": list(map(theme.plain, names)),
        "marker": {"color": [theme.PALETTE[5 if drift > limit else 0] for drift in drifts]},
        "hovertext": [
            f"error {tensors[name][0]:.2e}, floor {tensors[name][1]:.2e}" for name in names
        ],
        "hoverinfo": "y+text",
    }
    axes = {"xaxis": _drift_axis(drifts, limit), "yaxis": theme.axis(showgrid=False)}
    return theme.figure(
        [trace],
        max(260, 70 + 20 * len(names)),
        shapes=[theme.limit_line(limit, "x")],
        bargap=0.45,
        **axes,
    )


def time_chart(profile: dict[str, Any], limit: float) -> theme.Figure:
    traces: list[dict[str, Any]] = [
        {
            "type": "scatter",
            "mode": "lines+markers",
            "name": theme.plain(name),
            "legendgroup": name,
            "swatch": theme.marker(10 * number),
            "x": [profile["stride"] * span for span in range(len(profile[name]))],
            "y": [max(_LEAST, drift) for drift in profile[name]],
            "marker": theme.marker(10 * number),
        }
        for number, name in enumerate(name for name in profile if name != "stride")
    ]
    axes = {
        "xaxis": theme.axis("time step"),
        "yaxis": _drift_axis([y for t in traces for y in t["y"]], limit),
    }
    return theme.figure(traces, 260, shapes=[theme.limit_line(limit, "y")], showlegend=True, **axes)


def sample_chart(rounds: list[list[float]], unit: str) -> theme.Figure:
    divisor, symbol = scale_for(min(map(min, rounds)), unit)
    x = [number for number, samples in enumerate(rounds, 1) for _ in samples]
    y = [sample / divisor for samples in rounds for sample in samples]
    trace = {
        "type": "scatter",
        "mode": "markers",
        "x": x,
        "y": y,
        "marker": {"color": theme.PALETTE[0], "opacity": 0.6, "size": 8},
    }
    return theme.figure(
        [trace],
        260,
        xaxis=theme.axis("round", dtick=1, showgrid=False),
        yaxis=theme.axis(symbol, rangemode="tozero"),
    )
