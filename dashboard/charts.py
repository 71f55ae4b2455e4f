"""The smaller charts. Each is a plain function of a table or of a record's entry."""

from typing import Any

import numpy as np
import pandas as pd

from rnnbench.units import readable, scale_for
from rnnbench.verdicts import PASSING

from . import theme
from .address import point_link

_LEAST = 0.01  # where a drift of 0 is drawn


def tradeoff_chart(table: pd.DataFrame) -> theme.Figure:
    divisor, symbol = scale_for(table["train_time"].median(), "seconds")
    positive = table["grad_error"][table["grad_error"] > 0]
    errors = table["grad_error"].clip(positive.min() / 10 if len(positive) else 1e-17, 10)
    sizes = (12 + 20 * np.sqrt(table["memory"] / table["memory"].max())).fillna(12)
    traces, numbers = [], theme.variant_numbers(table["variant"])
    for row, error, size in zip(table.to_dict("records"), errors, sizes):
        look = theme.marker(numbers[row["variant"]]) | (
            {} if row["verdict"] in PASSING else {"symbol": "x"}
        )
        x, name = row["train_time"] / divisor, theme.plain(row["variant"])
        facts = [
            readable(row["train_time"], "seconds"),
            f"error {row['grad_error']:.2g}",
            readable(row["memory"], "bytes"),
        ]
        traces.append(
            {
                "type": "scatter",
                "mode": "markers",
                "x": [x],
                "y": [error],
                "name": name,
                "legendgroup": row["variant"],
                "swatch": look,
                "marker": {
                    **look,
                    "size": size,
                    "opacity": 0.75,
                    "line": {"width": 0},
                },
                "meta": point_link(row),
                "hovertext": f"<b>{name}</b>: {theme.plain(row['verdict'])}<br>{' · '.join(facts)}",
                "hoverinfo": "text",
            }
        )
    low, high = np.log10([errors.min(), errors.max()])
    return theme.figure(
        traces,
        380,
        showlegend=True,
        xaxis=theme.axis(
            f"training step ({symbol})",
            type="log",
            tickformat=".3~g",
            minorloglabels="complete",
        ),
        yaxis=theme.axis(
            "gradient error (relative)",
            type="log",
            range=(low - 0.7, high + 0.9),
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
        min(1e30, max(_LEAST, tensors[name][0] / (tensors[name][1] or 1e-300))) for name in names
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
