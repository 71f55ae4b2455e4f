"""Speed above and drift below, along commits or torch versions."""

import math
from typing import Any

import pandas as pd

from rnnbench.history.table.lines import METHOD, natural_key, newest, sorted_versions, verdicts

from . import theme
from .trend_traces import Traces

_TICKS = 9


def trend_chart(
    rows: pd.DataFrame,
    along: str,
    lines: str,
    height: int = 560,
    mark: str = "",
    legend: bool = True,
    limit: float = 0,
) -> theme.Figure:
    """`along` is commit or torch, and `lines` the column that tells the lines apart.

    `rows` hold one metric, or one and drift. `mark` is a commit or version to point at,
    and `limit` the drift above which a result is wrong.
    """
    kind = "commit" if along == "commit" else "torch"
    rows = newest(rows, [kind, lines, "benchmark", "params", "hardware", "setup", *METHOD])
    places = rows.sort_values("position")["commit"].unique().tolist()
    places = places if kind == "commit" else sorted_versions(rows["torch"])
    rows = rows.assign(
        x=pd.Index(places).get_indexer(rows[kind].astype(object)), verdict=verdicts(rows)
    )
    rows = rows.sort_values("x", kind="stable")
    drift = rows["metric"] == "drift"
    panels = [part for part in (rows[~drift], rows[drift]) if len(part)]
    absent = rows[rows["status"] != "ok"].drop_duplicates(["x", lines])
    strip = min(0.3, 40 / height) * bool(len(absent))
    spans = [(strip, 1.0)] if len(panels) == 1 else [(0.47, 1.0), (strip, 0.41)]
    names = sorted(rows[lines].astype(str).unique(), key=natural_key)
    names = sorted_versions(names) if lines == "torch" else names
    numbers = {n: theme.variant_number(n) if lines == "variant" else i for i, n in enumerate(names)}
    chart = Traces(rows, lines, numbers, ["hardware", *METHOD] + ["setup"] * (kind == "commit"))
    layout: dict[str, Any] = {}
    for suffix, panel, span in zip(("", "2"), panels, spans):
        layout[f"yaxis{suffix}"] = chart.panel(panel, f"y{suffix}") | {"domain": span}
    if strip:
        chart.absences(absent)
        ticks: Any = {
            "tickvals": [0, 1],
            "ticktext": ["skipped", "failed"],
            "tickfont": {"size": 10},
        }
        layout["yaxis3"] = theme.axis(
            domain=(0, 0.8 * strip), range=(-0.6, 1.6), fixedrange=True, showgrid=False, **ticks
        )
    if not legend and layout["yaxis"].get("rangemode"):
        del layout["yaxis"]["rangemode"]  # a small chart is there to show one step
    if limit and drift.any():
        chart.shapes.append(theme.limit_line(limit, "y") | {"yref": f"y{len(panels)}".rstrip("1")})
    if mark in places:
        chart.shapes.append(_divider(places.index(mark) - 0.5))
    layout["xaxis"] = _x_axis(places, kind, legend)
    return theme.figure(
        chart.traces,
        height,
        shapes=chart.shapes,
        annotations=chart.notes,
        showlegend=legend,
        **layout,
    )


def _divider(x: float) -> dict[str, Any]:
    line = {"color": theme.ALERT, "width": 1, "dash": "dash"}
    return {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": line}


def _x_axis(places: list[str], kind: str, legend: bool) -> dict[str, Any]:
    shown = list(range(0, len(places), math.ceil(len(places) / (_TICKS if legend else 6))))
    labels = [theme.plain(places[i][:7] if kind == "commit" else places[i]) for i in shown]
    title = ("commit" if kind == "commit" else "torch version") * legend
    pad = max(0.4, 0.01 * len(places))
    return theme.axis(
        title,
        tickvals=shown,
        ticktext=labels,
        range=(-pad, len(places) - 1 + pad),
        showgrid=False,
        anchor="free",
        position=0,
    )
