"""Speed and drift along commits or a package's versions."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from rnnbench.history.table.lines import choices
from rnnbench.history.table.samples import entry_of
from rnnbench.history.table.setups import versions_of

from .. import parts, theme
from ..address import Address
from ..controls import ANY, Controls
from ..live import Snapshot
from ..trend_chart import trend_chart

_MOST_LINES = 9  # as many as there are colours


@dataclass(frozen=True)
class Trend:
    title: str
    figure: theme.Figure
    controls: Controls
    points: int  # along the axis


def choose(snapshot: Snapshot, address: Address, height: int = 600) -> Trend:
    controls = Controls(address, snapshot.current)
    if snapshot.has_rnns and snapshot.current["metric"].isna().any():
        ours = (
            controls.option("set", "Benchmarks", {"rnn": "rnnbench's", "other": "the project's"})
            == "rnn"
        )
        controls.rows = controls.rows[controls.rows["metric"].notna() == ours]
    controls.narrow("machine", controls.latest("machine"))
    pick = _rnn if controls.rows["metric"].notna().any() else _other
    title, rows, along, lines = pick(snapshot, controls)
    judged = rows[(rows["metric"] == "drift") & (rows["status"] == "ok")]
    limits = [
        entry_of(snapshot.folder, row).get("report", {}).get("limit", 0)
        for row in judged.drop_duplicates(lines, keep="last").to_dict("records")
    ]
    chart = trend_chart(rows, along, lines, height, limit=max(limits, default=0))
    points = (rows[along] if along == "commit" else versions_of(rows, along)).nunique()
    return Trend(title, chart, controls, points)


def _along(snapshot: Snapshot, controls: Controls, commits_first: bool = False) -> str:
    """By default, whichever has the most points."""
    axes, stored = controls.axes(), controls.packages()
    points = {"commit": snapshot.rows["position"].iloc[-1] + 1} | {a: len(stored[a]) for a in axes}
    default = (
        "commit" if commits_first and points["commit"] > 1 else max(points, key=points.__getitem__)
    )
    along = controls.option("x", "Along", {"commit": "commits"} | axes, default)
    if along != "commit":
        controls.along(along)
    return along


def _rnn(snapshot: Snapshot, controls: Controls) -> tuple[str, pd.DataFrame, str, str]:
    along = _along(snapshot, controls)
    kinds = {"variant": "variant", "device": "device"}
    packages = {name: f"{name} version" for name in controls.axes()} if along == "commit" else {}
    lines = controls.option("lines", "A line per", kinds | packages)
    if lines in packages:
        controls.along(lines)
    preferred = {"workload": ["odd", "medium"], "variant": ["fused"]}
    for column in ("cell", "workload", "dtype", "device", "variant"):
        if column != lines:
            controls.narrow(column, *preferred.get(column, ()))
    controls.narrow_versions(lines if lines in packages else along)
    metric = controls.metric([m for m in choices(controls.rows, "metric") if m != "drift"])
    rows = controls.apply(snapshot.rows)
    rows = rows[rows["metric"].isin([metric, "drift"])]
    if lines in packages:
        rows, lines = rows.assign(release=versions_of(rows, lines)), "release"
    return controls.title(), rows, along, lines


def _other(snapshot: Snapshot, controls: Controls) -> tuple[str, pd.DataFrame, str, str]:
    if (along := _along(snapshot, controls, commits_first=True)) == "commit":
        controls.narrow("setup", controls.latest("setup"))
    else:
        controls.narrow_versions(along)
    live = controls.rows[controls.rows["position"] == controls.rows["position"].max()]
    title = controls.narrow("benchmark", str(live["benchmark"].iloc[0]))
    labels = choices(controls.rows, "params")
    grids = {
        label: dict(part.partition("=")[::2] for part in label.split(", "))
        for label in labels
        if label
    }
    for name in list(dict.fromkeys(name for grid in grids.values() for name in grid))[:6]:
        values = dict.fromkeys(grid[name] for grid in grids.values() if grid.get(name))
        value = controls.option(f"p.{name}", name, {ANY: ANY, **{v: v for v in values}})
        labels = [
            label for label in labels if value == ANY or grids.get(label, {}).get(name) == value
        ] or labels
    if len(labels) > _MOST_LINES:
        title += f" (the first {_MOST_LINES} of {len(labels)} combinations)"
    rows = controls.apply(snapshot.rows)
    return title, rows[rows["params"].isin(labels[:_MOST_LINES])], along, "params"


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    trend = choose(snapshot, address)
    note = (
        "Bands show noise, rings mark steps, and ✕ is a wrong result. Click a point for its detail."
    )
    page = [
        trend.controls.bar(),
        parts.card(trend.title, parts.graph(trend.figure, "trend"), note=note),
    ]
    if trend.points < 2:
        page.append(
            parts.advice(
                "This is one run. Measure more commits to see a trend:", "asv run HEAD~5..HEAD"
            )
        )
    return page
