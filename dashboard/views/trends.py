"""Speed and drift along commits or torch versions."""

from dataclasses import dataclass
from typing import Any

from rnnbench.history.table.lines import choices
from rnnbench.history.table.samples import entry_of

from .. import parts, theme
from ..address import Address
from ..live import Snapshot
from ..trend_chart import trend_chart

_MOST_LINES = 9  # as many as there are colours


@dataclass(frozen=True)
class Trend:
    title: str
    figure: theme.Figure
    controls: parts.Controls
    points: int  # along the axis


def choose(snapshot: Snapshot, address: Address, height: int = 600) -> Trend:
    controls = parts.Controls(address, snapshot.current)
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
    return Trend(title, chart, controls, rows[along].nunique())


def _rnn(snapshot: Snapshot, controls: parts.Controls) -> tuple[str, Any, str, str]:
    versions = choices(controls.rows, "torch")
    commits = snapshot.rows["position"].iloc[-1] + 1
    axes = {"commit": "commits", "torch": "torch versions"}
    along = controls.option("x", "Along", axes, "torch" if len(versions) > commits else "commit")
    kinds = {"variant": "variant", "device": "device"} | (
        {"torch": "torch version"} if along == "commit" else {}
    )
    lines = controls.option("lines", "A line per", kinds)
    defaults = {
        "cell": ["lstm", "gru"],
        "workload": ["odd", "medium"],
        "dtype": ["float32"],
        "device": ["cpu"],
    }
    defaults |= {"variant": ["fused"], "torch": [controls.latest("torch")]}
    named = [
        controls.narrow(name, *preferred)
        for name, preferred in defaults.items()
        if name not in (along, lines)
    ]
    metrics = [metric for metric in choices(controls.rows, "metric") if metric != "drift"]
    metric = controls.option("metric", "Metric", {name: name for name in metrics}, "train_time")
    rows = controls.apply(snapshot.rows)
    return " · ".join(named), rows[rows["metric"].isin([metric, "drift"])], along, lines


def _other(snapshot: Snapshot, controls: parts.Controls) -> tuple[str, Any, str, str]:
    controls.narrow("setup", controls.latest("setup"))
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
        value = controls.option(f"p.{name}", name, {parts.ANY: parts.ANY, **{v: v for v in values}})
        labels = [
            label
            for label in labels
            if value == parts.ANY or grids.get(label, {}).get(name) == value
        ] or labels
    if len(labels) > _MOST_LINES:
        title += f" (the first {_MOST_LINES} of {len(labels)} combinations)"
    rows = controls.apply(snapshot.rows)
    return title, rows[rows["params"].isin(labels[:_MOST_LINES])], "commit", "params"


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
