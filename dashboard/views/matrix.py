"""Verdicts: variants against torch versions, devices or dtypes."""

from typing import Any

import pandas as pd
from dash import dcc, html

from rnnbench.history.table.lines import choices, newest
from rnnbench.history.wording import series_verdicts

from .. import parts
from ..address import Address, point_link
from ..live import Snapshot

_AXES = {"torch": "torch versions", "device": "devices", "dtype": "dtypes"}


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    controls = parts.Controls(address, snapshot.current[snapshot.current["metric"].notna()])
    across = controls.option("across", "Across", _AXES)
    for column in ("machine", "cell", "workload", *(name for name in _AXES if name != across)):
        controls.narrow(column, optional=True)
    series = series_verdicts(newest(controls.rows, ["machine", "torch", "benchmark", "params"]))
    columns = choices(series, across)
    worst = (
        series.groupby("variant", observed=True)["verdict"]
        .max()
        .sort_values(ascending=False, kind="stable")
    )
    cells = {key: _cell(own) for key, own in series.groupby(["variant", across], observed=True)}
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
    if len(columns) < 2:
        more = {
            "torch": "--torch 2.13.0 --torch 2.14.0",
            "device": "--device cuda",
            "dtype": "--suite standard",
        }
        page.append(
            parts.advice(
                f"To see other {_AXES[across]} beside this one:", f"rnnbench run {more[across]}"
            )
        )
    return page


def _cell(series: pd.DataFrame) -> Any:
    worst = series.iloc[-1]
    count = int((series["verdict"] == worst["verdict"]).sum())
    notes = [worst["cause"]] * pd.notna(worst["cause"]) + [f"{count} of {len(series)}"] * (
        count < len(series)
    )
    return dcc.Link(
        [parts.badge(worst["verdict"]), html.Small(", ".join(notes))],
        href=point_link(worst),
        title=worst["series"],
    )
