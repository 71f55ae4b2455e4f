"""Speed, drift and the answer along commits or a package's versions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from dash import html

from rnnbench.history.compare.answer_steps import NEWEST_STEPS
from rnnbench.history.compare.neighbours import like_for_like
from rnnbench.history.table.lines import SERIES, State, choices, numbered, parameters_of
from rnnbench.history.table.setups import versions_of
from rnnbench.units import counted
from rnnbench.verdicts import PASSING

from .. import parts, terms, theme
from ..address import ANY, Address, link, trend_link
from ..ages import commit_line
from ..controls import Controls
from ..finding_card import related_findings
from ..live import Snapshot, remembered
from ..thinning import stretch_length
from ..trend_chart import answers_along, limit_of, trend_chart
from ..zoom import WHOLE, ranges_of

_MOST_LINES = len(theme.PALETTE)
_ANSWERS_HEIGHT = 130
_OF_DATA = ("machine", "cell", "variant", "workload", "dtype", "device", "benchmark")


@dataclass(frozen=True)
class Trend:
    figure: theme.Figure
    controls: Controls
    rows: pd.DataFrame
    along: str
    answers: pd.DataFrame
    limit: float

    @cached_property
    def points(self) -> int:
        by_commit = self.along == "commit"
        return int(
            (self.rows["commit"] if by_commit else versions_of(self.rows, self.along)).nunique()
        )


def choose(snapshot: Snapshot, address: Address, height: int = 540) -> Trend:
    controls, ours = Controls(snapshot, address), snapshot.current["metric"].notna()
    sets = {"rnn": "rnnbench's"} if ours.any() else {}
    sets |= {} if ours.all() else {"other": "the project's"}
    rnn = controls.option("set", "Benchmarks", sets, fixed=bool(ours.all())) == "rnn"
    controls.rows = controls.rows[ours == rnn]
    controls.richness = np.maximum(*(_points(snapshot, axis) for axis in ("commit", "torch")))
    controls.narrow_machine()
    rows, along, lines = (_rnn if rnn else _other)(snapshot, controls)
    rows = like_for_like(rows, along)
    told = snapshot.members
    rings = told.index[told["finding"].isin(_steps_along(snapshot, along))]
    answers, limit = answers_along(snapshot, rows, along, lines), limit_of(snapshot, rows)
    height += _ANSWERS_HEIGHT if len(answers) else 0
    mark, zoom = address.take("mark"), ranges_of("trend", address).get("xaxis", WHOLE)
    chart = trend_chart(rows, along, lines, height, mark, limit, rings, answers, zoom)
    return Trend(chart, controls, rows, along, answers, limit)


@remembered
def _points(snapshot: Snapshot, along: str) -> pd.Series:
    """How many each current row's series has. Among equals, a time is worth more."""
    rows = snapshot.current
    points = rows["runs"]
    if along != "commit":
        series = numbered(rows, ["machine", *SERIES])
        points = versions_of(rows, along).cat.codes.groupby(series).transform("nunique")
    return points + 0.5 * ((rows["unit"] == "seconds") & (rows["status"] == "ok"))


def _steps_along(snapshot: Snapshot, along: str) -> list[int]:
    findings = enumerate(snapshot.findings or ())
    return [number for number, one in findings if one.axis == along and one.ratio > 0]


def _along(snapshot: Snapshot, controls: Controls) -> str:
    """By default, whichever has the most points."""
    axes = controls.axes()
    points = {
        axis: _points(snapshot, axis)[controls.rows.index].max() for axis in ("commit", *axes)
    }
    along = controls.option(
        "x", "Along", {"commit": "commits"} | axes, max(points, key=points.__getitem__)
    )
    if along != "commit":
        controls.along(along)
    controls.richness = _points(snapshot, along)
    return along


def _rnn(snapshot: Snapshot, controls: Controls) -> tuple[pd.DataFrame, str, str]:
    along = _along(snapshot, controls)
    kinds = {"variant": "variant", "device": "device"}
    packages = {name: f"{name} version" for name in controls.axes()} if along == "commit" else {}
    lines = controls.option("lines", "A line per", kinds | packages, fixed=True)
    if lines in packages:
        controls.along(lines)
    for column in ("cell", "workload", "dtype", "device", "variant"):
        if column != lines:
            controls.narrow(column, "lstm", "odd", "medium", "fused")
    controls.narrow_versions(lines if lines in packages else along)
    metric = controls.metric([m for m in choices(controls.rows, "metric") if m != "drift"])
    controls.keep("metric", [metric, "drift"])
    rows = controls.apply(snapshot.rows)
    if lines in packages:
        return rows.assign(release=versions_of(rows, lines)), along, "release"
    return rows, along, lines


def _other(snapshot: Snapshot, controls: Controls) -> tuple[pd.DataFrame, str, str]:
    along = _along(snapshot, controls)
    controls.richness = None  # its longest lines are often of Pythons that were dropped long ago
    if along == "commit":
        controls.narrow("setup", controls.latest("setup"))
    else:
        controls.narrow_versions(along)
    live = controls.rows[controls.rows["position"] == controls.rows["position"].max()]
    controls.narrow("benchmark", str(live["benchmark"].iloc[0]))
    labels, grids = choices(controls.rows, "params"), parameters_of(controls.rows)
    for name in dict.fromkeys(name for grid in grids.values() for name in grid):
        values = (grids.get(label, {}).get(name) for label in labels)
        options = {value: value for value in (ANY, *filter(None, values))}
        value = controls.option(f"p.{name}", name, options, fixed=True)
        labels = [label for label in labels if value in (ANY, grids.get(label, {}).get(name))]
    if len(labels) > _MOST_LINES:
        controls.named.append((f"the first {_MOST_LINES} of {len(labels)} combinations", ""))
    controls.keep("params", labels[:_MOST_LINES])
    return controls.apply(snapshot.rows), along, "params"


def _how_to_read(trend: Trend) -> str:
    rows, said = trend.rows, []
    if trend.along != "commit" and rows["commit"].nunique() > 1:
        said.append("No commit has all of these versions, so the code differs too.")
    if rows["paired"].any():
        said.append(
            "Paired times are drawn as their shown time, with a band for its uncertainty; "
            "hover for the measured one."
        )
        if ((rows["unit"] == "seconds") & (rows["status"] == "ok") & ~rows["paired"]).any():
            said.append("Dotted lines are unpaired, and don't compare with the others.")
    elif (rows["unit"] == "seconds").any():
        said.append("Times are unpaired, and bands show their noise.")
    if (rows["metric"] == "drift").any():
        said.append("Right code keeps its drift between the floor and the limit.")
    if len(trend.answers):
        said.append(
            "The answer's move is its distance from the point before, relative to its size."
        )
        if trend.points > NEWEST_STEPS + 1:
            said.append(
                f"It is drawn for the newest {NEWEST_STEPS} points, and for the newest "
                f"{NEWEST_STEPS} changes in code that has no reference."
            )
    elif trend.points > 1 and (rows["metric"] == "drift").any():
        said.append("The answer's move isn't drawn: no two neighbours have sketches that compare.")
    if (length := stretch_length(trend.points)) > 1:
        said.append(f"Of each {length} points the highest and lowest are drawn, until you zoom in.")
    if (rows["verdict"] == "wrong").any():
        said.append("✕ is a wrong result.")
    return " ".join(said)


def _passing_above_limit(trend: Trend) -> list[Any]:
    rows = trend.rows[["variant", "metric", "value", "verdict", "cause"]]
    is_above = (rows["metric"] == "drift") & (rows["value"] > (trend.limit or np.inf))
    rows = rows[is_above & rows["verdict"].isin(PASSING)]
    said = []
    for (verdict, cause), group in rows.groupby(["verdict", "cause"], observed=True, dropna=False):
        state = State.of(verdict, cause)
        why = terms.meaning(state.cause) or "Its own limit is higher."
        names = ", ".join(choices(group, "variant"))
        said.append(parts.muted(f"Above the limit and yet passing: {names}, as {state}. {why}"))
    return said


def _for_more_points(snapshot: Snapshot, trend: Trend) -> Any:
    if trend.points > 1:
        return None
    rows = snapshot.current
    for column in SERIES:
        rows = rows[rows[column].isin(trend.rows[column].unique())]
    for along, noun in (("commit", "commit"), ("torch", "torch version")):
        points = _points(snapshot, along)[rows.index]
        if points.max() >= 2:
            row = rows.loc[points.idxmax()]
            parameters = parameters_of(rows).get(row["params"], {})
            target = trend_link(row, snapshot.setups[row["setup"]], along, parameters)
            more = parts.go(counted(int(points.max()), noun), target)
            return parts.card(
                "", html.P(["These choices leave one point. Others show ", more, "."])
            )
    tool = "rnnbench" if trend.rows["metric"].notna().any() else "asv"
    text = "This is one run. Measure earlier commits to see a trend:"
    return parts.advice(text, f"{tool} run HEAD~5..HEAD")


def card(snapshot: Snapshot, trend: Trend, address: Address | None = None) -> Any:
    rows = trend.rows
    if trend.along == "commit":  # the axis names the older ones
        rows = rows[rows["position"] == rows["position"].max()]
    content = [
        parts.graph(trend.figure, "trend", address),
        commit_line(snapshot, rows, "have that commit under their version"),
        *_passing_above_limit(trend),
    ]
    chart = parts.card(trend.controls.title(), *content, note=_how_to_read(trend))
    return html.Div([chart, _for_more_points(snapshot, trend)])


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    trend = choose(snapshot, address)
    data = link("data", **{name: address.settled.get(name) for name in _OF_DATA})
    hint = "Click a point for its detail. Drag to zoom, and double-click to undo that. "
    return [
        trend.controls.bar(),
        card(snapshot, trend, address),
        html.P([hint, parts.go("These series in Data", data)], className="muted"),
        related_findings(snapshot, trend.rows),
    ]
