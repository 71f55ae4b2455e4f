"""The rows themselves. The server filters, sorts and pages them."""

import json
import operator
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import dash_ag_grid as dag
import numpy as np
import pandas as pd
from dash import html

from rnnbench.history.table.export import to_csv
from rnnbench.history.table.load import COLUMNS
from rnnbench.history.table.workloads import workload_words
from rnnbench.units import readable

from .. import theme
from ..address import Address, link, point_link
from ..controls import Controls
from ..live import Snapshot

_RNN = [
    "commit",
    "torch",
    "cell",
    "variant",
    "workload",
    "dtype",
    "device",
    "metric",
    "value",
    "verdict",
    "cause",
    "date",
    "machine",
    "packages",
    "reason",
]
_OTHER = ["commit", "date", "benchmark", "params", "value", "status", "machine", "environment"]
_WIDTHS = {
    "cell": 100,
    "dtype": 100,
    "device": 100,
    "benchmark": 280,
    "params": 220,
    "reason": 400,
    "machine": 240,
    "cause": 170,
    "packages": 320,
}
_COMPARISONS = {"greaterThan": operator.gt, "lessThan": operator.lt}
_BLOCK = 100


def _controls(snapshot: Snapshot, address: Address) -> Controls:
    controls = Controls(address, snapshot.current)
    names = (
        ("cell", "variant", "workload", "metric", "torch") if snapshot.has_rnns else ("benchmark",)
    )
    for column in ("machine", *names):
        controls.narrow(column, optional=True)
    return controls


def _decoded(address: Address, key: str) -> dict[str, Any]:
    """The grid's filters or its sorting, by column. A mistyped address has none."""
    with suppress(ValueError, AttributeError):
        return {
            name: rule
            for name, rule in json.loads(address.get(key, "{}")).items()
            if name in COLUMNS
        }
    return {}


def selected(snapshot: Snapshot, address: Address) -> np.ndarray:
    """The positions of the rows that the address selects, in its order."""
    rows = snapshot.rows
    keep = _controls(snapshot, address).mask(rows)
    for name, rule in _decoded(address, "where").items():
        with suppress(KeyError, TypeError, ValueError, AttributeError):
            keep = keep & _matches(rows[name], rule["type"], rule["filter"])
    positions = np.flatnonzero(keep)[::-1]
    for name, direction in list(_decoded(address, "sort").items())[:1]:
        column = rows[name]
        keys = column.cat.codes if isinstance(column.dtype, pd.CategoricalDtype) else column
        order = (
            keys.iloc[positions].reset_index(drop=True).sort_values(ascending=direction == "asc")
        )
        positions = positions[order.index]
    return positions


def _matches(column: pd.Series, kind: str, wanted: Any) -> np.ndarray:
    if kind in _COMPARISONS:
        return np.asarray(_COMPARISONS[kind](column, float(wanted)))
    names, text = column.cat.categories.str.lower(), str(wanted).lower()
    hits = names == text if kind == "equals" else names.str.contains(text, regex=False)
    return np.append(hits, False)[column.cat.codes]


def block(snapshot: Snapshot, address: Address, start: int) -> dict[str, Any]:
    positions = selected(snapshot, address)
    names, found = _RNN if snapshot.has_rnns else _OTHER, []
    for row in snapshot.rows.iloc[positions[start : start + _BLOCK]].to_dict("records"):
        shown = {name: row[name] if pd.notna(row[name]) else None for name in names}
        if workload := shown.get("workload"):
            shown["workload"] = workload_words(workload, snapshot.shapes)
        value = readable(row["value"], row["unit"]) if row["status"] == "ok" else row["status"]
        found.append(
            shown
            | {
                "commit": row["commit"][:8],
                "date": f"{row['date']:%Y-%m-%d}",
                "value": value,
                "link": point_link(row),
            }
        )
    return {"rowData": found, "rowCount": len(positions)}


def csv_chunks(snapshot: Snapshot, address: Address) -> Iterator[bytes]:
    positions, size = selected(snapshot, address), 50_000
    for start in range(0, max(len(positions), 1), size):
        content = to_csv(snapshot.rows.iloc[positions[start : start + size]][list(COLUMNS)])
        yield content.partition(b"\r\n")[2] if start else content


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    sort = _decoded(address, "sort")
    columns = [
        {
            "field": name,
            "headerName": name,
            "width": _WIDTHS.get(name, 128),
            "sort": sort.get(name),
            "filter": {"value": "agNumberColumnFilter", "date": False}.get(
                name, "agTextColumnFilter"
            ),
            "filterParams": {
                "filterOptions": list(_COMPARISONS) if name == "value" else ["contains", "equals"],
                "maxNumConditions": 1,
            },
        }
        for name in (_RNN if snapshot.has_rnns else _OTHER)
    ]
    grid = dag.AgGrid(
        id="grid",
        rowModelType="infinite",
        getRowId="params.data.link",
        columnDefs=columns,
        filterModel=_decoded(address, "where"),
        defaultColDef={
            "floatingFilter": True,
            "sortable": True,
            "suppressHeaderFilterButton": True,
        },
        dashGridOptions={
            "cacheBlockSize": _BLOCK,
            "maxBlocksInCache": 20,
            "suppressMultiSort": True,
            "rowHeight": 34,
        },
        style={"height": "68vh", "--ag-font-family": theme.FONT},
    )
    download = html.A(
        "Download these rows as CSV",
        id="download",
        href="rows.csv" + link(**address),
        download="rnnbench.csv",
        className="button",
    )
    count = html.Span(id="row-count", className="muted")
    return [
        _controls(snapshot, address).bar(),
        html.Div([count, download], className="toolbar"),
        grid,
    ]
