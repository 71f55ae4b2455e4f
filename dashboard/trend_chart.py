"""Speed above and drift below, along commits or a package's versions."""

import math
from typing import Any

import pandas as pd

from rnnbench.history.table.lines import METHOD, newest, sorted_versions, verdicts
from rnnbench.history.table.setups import setups_of, versions_of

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
    """`along` is commit or a package, and `lines` the column that tells the lines apart.

    `rows` hold one metric, or one and drift. `mark` is a commit or version to point at,
    and `limit` the drift above which a result is wrong.
    """
    by_commit = along == "commit"
    rows = rows.assign(place=rows["commit"] if by_commit else versions_of(rows, along))
    breaks = ["hardware", *METHOD] + ["setup"] * by_commit
    rows = newest(rows, ["place", lines, "benchmark", "params", *breaks])
    places = rows.sort_values("position")["place"].unique().tolist()
    places = places if by_commit else sorted_versions(places)
    rows = rows.assign(
        x=pd.Index(places).get_indexer(rows["place"].astype(object)), verdict=verdicts(rows)
    )
    rows = rows.sort_values("x", kind="stable")
    drift = rows["metric"] == "drift"
    panels = [part for part in (rows[~drift], rows[drift]) if len(part)]
    absent = rows[rows["status"] != "ok"].drop_duplicates(["x", lines])
    strip = min(0.3, 40 / height) * bool(len(absent))
    spans = [(strip, 1.0)] if len(panels) == 1 else [(0.47, 1.0), (strip, 0.41)]
    names = sorted_versions(rows[lines].unique())
    numbers = {name: number for number, name in enumerate(names)}
    chart = Traces(
        rows, lines, theme.variant_numbers(names) if lines == "variant" else numbers, breaks
    )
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
    layout["xaxis"] = _x_axis(_labels(rows, places, along), along, legend)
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


def _labels(rows: pd.DataFrame, places: list[str], along: str) -> list[str]:
    """Under a version stand the other packages that change along with it."""
    if along == "commit":
        return [theme.plain(place[:7]) for place in places]
    setups, at = setups_of(rows), dict(zip(rows["place"], rows["setup"]))
    own = [setups[at[place]] for place in places]
    others = sorted({name for setup in own for name in own[0].upgrades(setup)} - {along})
    labels = (
        [place, *(f"{name} {setup.versions.get(name, '–')}" for name in others)]
        for place, setup in zip(places, own)
    )
    return ["<br>".join(map(theme.plain, lines)) for lines in labels]


def _x_axis(places: list[str], along: str, legend: bool) -> dict[str, Any]:
    shown = list(range(0, len(places), math.ceil(len(places) / (_TICKS if legend else 6))))
    title = ("commit" if along == "commit" else f"{theme.plain(along)} version") * legend
    pad = max(0.4, 0.01 * len(places))
    return theme.axis(
        title,
        tickvals=shown,
        ticktext=[places[i] for i in shown],
        range=(-pad, len(places) - 1 + pad),
        showgrid=False,
        anchor="free",
        position=0,
    )
