"""Speed and drift along commits or a package's versions."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from dash import html

from rnnbench.history.table.lines import choices, parameters_of
from rnnbench.history.table.setups import versions_of

from .. import parts, theme
from ..address import ANY, Address, link
from ..controls import Controls
from ..finding_card import related_findings
from ..live import Snapshot
from ..trend_chart import like_for_like, limit_of, trend_chart

_MOST_LINES = 9  # as many as there are colours
_OF_DATA = ("machine", "cell", "variant", "workload", "dtype", "device", "benchmark")


@dataclass(frozen=True)
class Trend:
    figure: theme.Figure
    controls: Controls
    rows: pd.DataFrame
    along: str


def choose(snapshot: Snapshot, address: Address, height: int = 540) -> Trend:
    controls, ours = Controls(snapshot, address), snapshot.current["metric"].notna()
    sets = {"rnn": "rnnbench's"} if ours.any() else {}
    sets |= {} if ours.all() else {"other": "the project's"}
    rnn = controls.option("set", "Benchmarks", sets, fixed=bool(ours.all())) == "rnn"
    controls.rows = controls.rows[ours == rnn]
    controls.narrow("machine", controls.latest("machine"))
    rows, along, lines = (_rnn if rnn else _other)(snapshot, controls)
    rows = like_for_like(rows, along)
    told = snapshot.members
    rings = told.index[told["finding"].isin(_steps_along(snapshot, along))]
    chart = trend_chart(
        rows, along, lines, height, address.take("mark"), limit_of(snapshot, rows), rings
    )
    return Trend(chart, controls, rows, along)


def _steps_along(snapshot: Snapshot, along: str) -> list[int]:
    findings = enumerate(snapshot.findings or ())
    return [number for number, one in findings if one.axis == along and one.ratio > 0]


def _along(snapshot: Snapshot, controls: Controls) -> str:
    """By default, whichever has the most points."""
    axes, stored = controls.axes(), controls.packages()
    points = {"commit": controls.rows["runs"].max()} | {axis: len(stored[axis]) for axis in axes}
    along = controls.option(
        "x", "Along", {"commit": "commits"} | axes, max(points, key=points.__getitem__)
    )
    if along != "commit":
        controls.along(along)
    return along


def _rnn(snapshot: Snapshot, controls: Controls) -> tuple[pd.DataFrame, str, str]:
    along = _along(snapshot, controls)
    kinds = {"variant": "variant", "device": "device"}
    packages = {name: f"{name} version" for name in controls.axes()} if along == "commit" else {}
    lines = controls.option("lines", "A line per", kinds | packages, fixed=True)
    if lines in packages:
        controls.along(lines)
    preferred = {"cell": ["lstm"], "workload": ["odd", "medium"], "variant": ["fused"]}
    for column in ("cell", "workload", "dtype", "device", "variant"):
        if column != lines:
            names, runs = controls.rows[column], controls.rows["runs"]
            offered = (names[runs == runs.max()] if along == "commit" else names).unique().tolist()
            usual = [name for name in preferred.get(column, ()) if name in offered]
            controls.narrow(column, *usual, *offered * (len(offered) == 1))
    controls.narrow_versions(lines if lines in packages else along)
    metric = controls.metric([m for m in choices(controls.rows, "metric") if m != "drift"])
    controls.keep("metric", [metric, "drift"])
    rows = controls.apply(snapshot.rows)
    if lines in packages:
        return rows.assign(release=versions_of(rows, lines)), along, "release"
    return rows, along, lines


def _other(snapshot: Snapshot, controls: Controls) -> tuple[pd.DataFrame, str, str]:
    if (along := _along(snapshot, controls)) == "commit":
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


def card(trend: Trend, address: Address | None = None) -> Any:
    rows, said = trend.rows, []
    if trend.along != "commit":
        commits = rows["commit"].unique()
        said.append(
            "No commit has all of these versions, so the code differs too."
            if len(commits) > 1
            else f"All at commit {commits[0][:8]}."
        )
    if rows["paired"].any():
        said.append("Times are paired with a baseline, and bands show their uncertainty.")
        alone = (rows["unit"] == "seconds") & (rows["status"] == "ok") & ~rows["paired"]
        said += ["Dotted lines are unpaired, and don't compare with the others."] * bool(
            alone.any()
        )
    elif (rows["unit"] == "seconds").any():
        said.append("Times are unpaired, and bands show their noise.")
    if (rows["metric"] == "drift").any():
        said.append("Right code keeps its drift between the floor and the limit.")
    said += ["✕ is a wrong result."] * bool((rows["verdict"] == "wrong").any())
    places = rows["commit"] if trend.along == "commit" else versions_of(rows, trend.along)
    more = "This is one run. Measure earlier commits to see a trend:"
    line = "rnnbench run HEAD~5..HEAD" if rows["metric"].notna().any() else "asv run HEAD~5..HEAD"
    chart = parts.graph(trend.figure, "trend", address)
    return html.Div(
        [
            parts.card(trend.controls.title(), chart, note=" ".join(said)),
            parts.advice(more, line) if places.nunique() < 2 else None,
        ]
    )


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    trend = choose(snapshot, address)
    data = link(view="data", **{name: address.settled.get(name) for name in _OF_DATA})
    hint = "Click a point for its detail. Drag to zoom, and double-click to undo that. "
    return [
        trend.controls.bar(),
        card(trend, address),
        html.P([hint, parts.go("These series in Data", data)], className="muted"),
        related_findings(snapshot, trend.rows),
    ]
