"""Speed, drift and the moves of the answer, along commits or a package's versions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rnnbench.history.commands import release
from rnnbench.history.compare.answer_steps import answer_steps
from rnnbench.history.table.lines import METHOD, newest, sorted_versions, verdicts
from rnnbench.history.table.setups import setups_of, versions_of

from . import theme
from .live import Snapshot
from .trend_traces import Traces
from .zoom import WHOLE

_SMALL = 250  # a chart below this height is there to show one change
_CHARTED = (
    *("commit", "position", "date", "subject", "source", "measured_at", "machine", "hardware"),
    *("setup", "torch", "environment", "packages", "variables", "benchmark", "params", *METHOD),
    *("metric", "unit", "status", "verdict", "cause", "value", "shown", "noise"),
    *("paired", "relative", "relative_noise", "baseline"),
)
_OF_DRIFT = ("file", "params", "version", "metric", "judged")
_OF_ANSWER = ["metric", "unit", "value", "shown", "has_moved"]


def limit_of(snapshot: Snapshot, rows: pd.DataFrame) -> float:
    """The drift above which these series are wrong, as their newest run has it."""
    judged = rows["params"][(rows["metric"] == "drift") & (rows["status"] == "ok")]
    entries = snapshot.entries.of_each(rows.loc[judged.drop_duplicates(keep="last").index])
    return max((entry.get("report", {}).get("limit", 0) for entry in entries), default=0)


def answers_along(snapshot: Snapshot, rows: pd.DataFrame, along: str, lines: str) -> pd.DataFrame:
    """How far each point's answer is from that of the point to its left."""
    columns = dict.fromkeys(
        [*_OF_DRIFT, "setup", "torch", "environment", "packages", "variables", lines]
    )
    drifts = rows[list(columns)][(rows["metric"] == "drift") & (rows["status"] == "ok")]
    if along != "commit":
        versions = versions_of(drifts, along)
        order = versions.cat.set_categories(sorted_versions(versions.unique())).cat.codes
        drifts = drifts.iloc[np.argsort(order, kind="stable")]
    return answer_steps(snapshot.entries, drifts, lines)


def trend_chart(
    rows: pd.DataFrame,
    along: str,
    lines: str,
    height: int,
    mark: str = "",
    limit: float = 0,
    rings: Sequence[int] = (),
    answers: pd.DataFrame | None = None,
    zoom: tuple[float, float] = WHOLE,
) -> theme.Figure:
    """`along` is commit or a package, and `lines` the column that tells the lines apart.

    `rows` hold one metric, or one and drift. `mark` is a commit or version to point at,
    `limit` the drift above which a result is wrong, and `rings` the rows that findings tell of.
    `answers` are from `answers_along`.
    """
    by_commit, small = along == "commit", height < _SMALL
    rows = rows[list(dict.fromkeys([*_CHARTED, lines]))]  # each step below copies every column
    rows = rows.assign(place=rows["commit"] if by_commit else versions_of(rows, along))
    breaks = ["machine", "hardware", *METHOD] + (["setup"] if by_commit else [])
    rows = newest(rows, ["place", lines, "benchmark", "params", *breaks])
    places = rows["place"].iloc[rows["position"].argsort()].unique().tolist()
    places = places if by_commit else sorted_versions(places)
    rows = rows.assign(
        x=rows["place"].cat.set_categories(places).cat.codes.astype(int),
        verdict=verdicts(rows),
        is_older=False,
        line=_line_names(rows, lines, by_commit),
    ).sort_values("x", kind="stable")
    names = sorted_versions(rows["line"].unique())
    numbers = {name: number for number, name in enumerate(names)}
    by_variant = lines == "variant" and not small
    chart = Traces(
        rows,
        theme.variant_numbers(names) if by_variant else numbers,
        [*breaks, "baseline"],
        zoom=zoom,
    )
    moves = rows[:0]
    if answers is not None:
        moves = rows[rows.index.isin(answers.index)]
        moves = moves.assign(**answers.loc[moves.index, _OF_ANSWER])
    layout = _panels(chart, rows, moves, height, limit, rings)
    if small:
        layout["yaxis"].pop("rangemode", None)
    if marked := [x for x, place in enumerate(places) if mark and place.startswith(mark)]:
        name = mark[:8] if by_commit else f"{along} {release(mark)}"
        chart.shapes.append(_divider(marked[0], name, places))
    layout["xaxis"] = _x_axis(_labels(rows, places, along), along, small)
    if small and marked:  # the mark names the package
        del layout["xaxis"]["title"]
    if by_commit and not small:  # finding the margins would make plotly draw it all twice
        layout = {name: axis | {"automargin": False} for name, axis in layout.items()}
        layout["margin"] = {"l": 70, "r": 36, "t": 14, "b": 40}
    legend = not small or len(names) > 1
    return theme.figure(
        chart.traces,
        height,
        shapes=chart.shapes,
        annotations=chart.notes,
        showlegend=legend,
        **layout,
    )


def _line_names(rows: pd.DataFrame, lines: str, by_commit: bool) -> pd.Series:
    """A line that was measured in several places becomes a line for each, named after it."""
    names = rows[lines].astype(object).replace("", rows["benchmark"].iloc[0])
    for column in ["machine", "hardware"] + (["setup"] if by_commit else []):
        if rows[column].nunique() > 1 and rows[column].groupby(names).nunique().max() > 1:
            names = names + ", " + rows[column].astype(object).fillna("")
    return names


def _panels(
    chart: Traces,
    rows: pd.DataFrame,
    moves: pd.DataFrame,
    height: int,
    limit: float,
    rings: Sequence[int],
) -> dict[str, Any]:
    """Adds the traces, and returns the y axes: a metric, drift, answers, and a strip of gaps."""
    drift, measured = rows["metric"] == "drift", rows["status"] == "ok"
    panels = [rows[chosen] for chosen in (~drift, drift) if (chosen & measured).any()]
    of_drift = len(panels) - 1
    if len(moves):  # a small chart has room only for what it is there to show
        panels = [moves] if height < _SMALL else [*panels, moves]
    absent = rows[~measured].drop_duplicates(["x", "line"])
    levels = [status for status in ("skipped", "failed") if (absent["status"] == status).any()]
    strip = min(0.3, (12 + 16 * len(levels)) / height) if levels else 0.0
    strip = strip if panels else 1.0
    spans = {
        2: [(0.44, 1.0), (strip, 0.37)],
        3: [(0.6, 1.0), (0.31 + strip / 2, 0.55), (strip, 0.26 + strip / 2)],
    }.get(len(panels), [(strip, 1.0)])
    keys = ["", "2", "3", "4"]
    axes = {
        f"yaxis{key}": chart.panel(panel, f"y{key}", rings) | {"domain": span}
        for key, panel, span in zip(keys, panels, spans)
    }
    if limit and (drift & measured).any() and panels[of_drift] is not moves:
        chart.shapes.append(theme.limit_line(limit, "y") | {"yref": f"y{keys[of_drift]}"})
    if levels:
        chart.absences(absent, f"y{keys[len(panels)]}", levels)
        axes[f"yaxis{keys[len(panels)]}"] = theme.axis(
            domain=(0, 0.8 * strip),
            range=(-0.6, len(levels) - 0.4),
            fixedrange=True,
            showgrid=not panels,
            tickvals=list(range(len(levels))),
            ticktext=levels,
            tickfont={"size": 11},
        )
    return axes


def _divider(x: int, name: str, places: list[str]) -> dict[str, Any]:
    """Just before the marked place, with its name on the side that has room."""
    label = {
        "text": f" {theme.plain(name)} ",
        "textposition": "end",
        "textangle": 0,
        "xanchor": "left" if x < 0.8 * len(places) else "right",
        "yanchor": "bottom",
        "padding": 0,
        "font": {"size": 11, "color": theme.ALERT},
    }
    line = {"color": theme.ALERT, "width": 1, "dash": "dot"}
    ends = {"x0": x - 0.5, "x1": x - 0.5, "yref": "paper", "y0": 0, "y1": 1}
    return {"type": "line", "line": line, "label": label, **ends}


def _labels(rows: pd.DataFrame, places: list[str], along: str) -> list[str]:
    """Under a commit stands its date, and under a version all else that changes along with it."""
    last = rows.drop_duplicates("x", keep="last")
    if along == "commit":
        dates = np.datetime_as_string(last["date"].to_numpy("datetime64[D]"))
        return [f"{theme.plain(place[:7])}<br>{date}" for place, date in zip(places, dates)]
    setups = setups_of(rows)
    of_places = [setups[name] for name in last["setup"]]
    others = sorted(
        {name for setup in of_places for name in of_places[0].upgrades(setup)} - {along}
    )
    short = [release(place) for place in places]
    names = short if len(set(short)) == len(short) else places
    labels = (
        [name, *(f"{other} {setup.versions.get(other, '–')}" for other in others)]
        + ([f"at {commit[:7]}"] if rows["commit"].nunique() > 1 else [])
        for name, setup, commit in zip(names, of_places, last["commit"])
    )
    return ["<br>".join(map(theme.plain, lines)) for lines in labels]


def _x_axis(labels: list[str], along: str, small: bool) -> dict[str, Any]:
    """plotly picks the ticks among many places, also after a zoom. Each number has an alias."""
    pad, most = max(0.4, 0.01 * len(labels)), 4 if small else 6
    ticks: dict[str, Any] = {"tickvals": list(range(len(labels))), "ticktext": labels}
    if len(labels) > (most if along == "commit" else 12):
        beyond = [" "] * (1 + int(pad))
        aliases = {str(x): label for x, label in enumerate(labels + beyond)}
        ticks = {"labelalias": aliases, "tickformat": "d", "tickmode": "auto", "nticks": most}
    return theme.axis(
        "" if along == "commit" else f"{theme.plain(along)} version",
        autorangeoptions={"minallowed": -pad, "maxallowed": len(labels) - 1 + pad},
        showgrid=False,
        anchor="free",
        position=0,
        tickfont={"size": 11},
        **ticks,
    )
