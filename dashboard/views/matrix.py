"""Verdicts: variants against a package's versions, devices or dtypes."""

from typing import Any

import pandas as pd
from dash import dcc, html

from rnnbench.history.table.lines import series_verdicts, sorted_versions
from rnnbench.history.table.setups import versions_of
from rnnbench.history.table.workloads import series_words

from .. import parts
from ..address import Address, point_link
from ..controls import Controls
from ..live import Snapshot

_COLUMNS = {"device": "devices", "dtype": "dtypes"}
_MORE = {
    "torch": "--torch 2.13.0 --torch 2.14.0",
    "device": "--device cuda",
    "dtype": "--suite standard",
}


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    controls = Controls(address, snapshot.current[snapshot.current["metric"].notna()])
    axes, stored = controls.axes() | _COLUMNS, controls.packages()
    across = controls.option(
        "across", "Across", axes, max(stored, key=lambda p: len(stored[p]), default="")
    )
    if across not in _COLUMNS:
        controls.along(across)
    for column in ("machine", "cell", "workload", *(name for name in _COLUMNS if name != across)):
        controls.narrow(column, optional=True)
    controls.narrow_versions(across, optional=True)
    series = series_verdicts(controls.rows)
    series["column"] = series[across] if across in _COLUMNS else versions_of(series, across)
    columns = sorted_versions(series["column"].unique())
    worst = (
        series.groupby("variant", observed=True)["verdict"]
        .max()
        .sort_values(ascending=False, kind="stable")
    )
    cells = {
        key: _cell(snapshot, own)
        for key, own in series.groupby(["variant", "column"], observed=True)
    }
    unmeasured = html.Span("not run", className="muted")
    rows = [
        [html.Strong(variant), *(cells.get((variant, c), unmeasured) for c in columns)]
        for variant in worst.index
    ]
    note = "Each cell shows the worst verdict among its series, and opens that series."
    page = [
        controls.bar(),
        parts.card("Verdicts", parts.table(["variant", *columns], rows, "matrix"), note=note),
    ]
    if len(columns) < 2 and across in _MORE:
        text = f"To see other {axes[across]} beside this one:"
        page.append(parts.advice(text, f"rnnbench run {_MORE[across]}"))
    return page


def _cell(snapshot: Snapshot, series: pd.DataFrame) -> Any:
    worst = series.iloc[-1]
    count = int((series["verdict"] == worst["verdict"]).sum())
    notes = [worst["cause"]] * pd.notna(worst["cause"]) + [f"{count} of {len(series)}"] * (
        count < len(series)
    )
    return dcc.Link(
        [parts.badge(worst["verdict"]), html.Small(", ".join(notes))],
        href=point_link(worst),
        title=series_words(worst["series"], snapshot.shapes),
    )
