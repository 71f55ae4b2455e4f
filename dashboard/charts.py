"""The smaller charts. Each is a plain function of a table or of a record's entry."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rnnbench.history.compare.comparison import WORSE, Comparison, ValuePair
from rnnbench.history.compare.wording import place_words
from rnnbench.history.table.lines import baselines
from rnnbench.units import metric_words, readable, scale_for
from rnnbench.verdicts import PASSING

from . import theme
from .address import point_link

_LEAST = 0.01  # where a drift of 0 is drawn


def tradeoff_table(rows: pd.DataFrame) -> pd.DataFrame:
    """One row per variant that was timed and judged, fastest first."""
    values = rows.astype({"metric": object}).pivot_table(
        "value", "variant", "metric", observed=True
    )
    values = values.reindex(columns=["train_time", "grad_error", "memory"]).dropna(
        subset=["train_time", "grad_error"]
    )
    table = (
        rows[rows["metric"] == "grad_error"]
        .join(values, on="variant", how="inner")
        .sort_values("train_time")
    )
    correct = table["verdict"].isin(PASSING)
    baseline = baselines(table)
    theirs = baseline.map(dict(zip(table["variant"], table["train_time"])))
    speedup = (theirs / table["train_time"]).where(baseline != table["variant"])
    return table.assign(best=correct & (correct.cumsum() == 1), baseline=baseline, speedup=speedup)


def tradeoff_chart(table: pd.DataFrame) -> theme.Figure:
    divisor, symbol = scale_for(table["train_time"].median(), "seconds")
    positive = table["grad_error"][table["grad_error"] > 0]
    errors = table["grad_error"].clip(positive.min() / 10 if len(positive) else 1e-17, 10)
    sizes = (12 + 20 * np.sqrt(table["memory"] / table["memory"].max())).fillna(12)
    traces, notes, numbers = [], [], theme.variant_numbers(table["variant"])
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
                "marker": {
                    **look,
                    "size": size,
                    "opacity": 0.85,
                    "line": {"color": "white", "width": 1},
                },
                "meta": point_link(row),
                "hovertext": f"<b>{name}</b>: {theme.plain(row['verdict'])}<br>{' · '.join(facts)}",
                "hoverinfo": "text",
            }
        )
        if row["best"]:
            place = {
                "x": np.log10(x),
                "y": np.log10(error),
                "ax": 30,
                "ay": -52,
                "standoff": size / 2,
            }
            notes.append(
                {
                    "text": f"fastest correct: <b>{name}</b>",
                    "font": {"color": theme.INK},
                    "arrowwidth": 1,
                    **place,
                }
            )
    low, high = np.log10([errors.min(), errors.max()])
    return theme.figure(
        traces,
        440,
        annotations=notes,
        showlegend=True,
        xaxis=theme.axis(
            f"training step ({symbol})",
            type="log",
            dtick="D2",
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


def ratio_chart(comparison: Comparison, shown: Sequence[ValuePair]) -> theme.Figure:
    """Each ratio, and how far noise could move it."""
    rows, threshold = sorted(shown, key=lambda row: row.ratio), comparison.threshold
    colours = {"same": theme.PALETTE[7]} | {str(move): theme.PALETTE[5] for move in WORSE}
    names = [
        theme.plain(
            f"{place_words(comparison, row.place)} · {metric_words(row.metric)}".strip("· ")
        )
        for row in rows
    ]
    spread = {
        "array": [row.ratio * row.margin for row in rows],
        "arrayminus": [row.ratio - row.ratio / (1 + row.margin) for row in rows],
    }
    trace = {
        "type": "scatter",
        "mode": "markers",
        "x": [row.ratio for row in rows],
        "y": list(range(len(rows))),
        "marker": {
            "color": [colours.get(row.outcome, theme.PALETTE[0]) for row in rows],
            "size": 9,
        },
        "error_x": {**spread, "symmetric": False, "color": theme.MUTED, "thickness": 1, "width": 0},
        "hovertext": [f"{n}<br>{row.ratio:.2f}× · {row.outcome}" for n, row in zip(names, rows)],
        "hoverinfo": "text",
    }
    band = {
        "type": "rect",
        "x0": 1 / (1 + threshold),
        "x1": 1 + threshold,
        "yref": "paper",
        "y0": 0,
        "y1": 1,
    }
    return theme.figure(
        [trace],
        80 + 22 * len(rows),
        shapes=[{**band, "fillcolor": theme.GRID, "line": {"width": 0}, "layer": "below"}],
        xaxis=theme.axis(
            "HEAD / BASE", type="log", tickformat=".3~g", ticksuffix="×", minorloglabels="complete"
        ),
        yaxis=theme.axis(
            tickvals=trace["y"],
            ticktext=names,
            showgrid=False,
            range=(-1, len(rows)),
            tickfont={"size": 11},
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
