"""The rows themselves. The server filters, sorts and pages them."""

import json
import operator
import re
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import dash_ag_grid as dag
import numpy as np
import pandas as pd
from dash import dcc, html

from rnnbench.history.table.export import to_csv
from rnnbench.history.table.lines import natural_key, version_key
from rnnbench.history.table.load import COLUMNS
from rnnbench.history.table.workloads import workload_words

from .. import terms, theme
from ..address import Address, point_link
from ..controls import Controls
from ..live import Snapshot

# `shown` and `measured` are in `shown_unit`, which is also what their filters take.
_RNN = [
    *("commit", "torch", "cell", "variant", "workload", "metric"),
    *("shown", "shown_unit", "measured", "verdict", "cause", "dtype", "device"),
    *("relative", "speedup", "date", "machine", "packages", "reason", "value"),
]
_OTHER = [
    *("commit", "date", "benchmark", "params", "shown", "shown_unit", "status", "machine"),
    *("environment", "value"),
]
_SHOWN = {"seconds": (1e-3, "ms"), "bytes": (1e3, "kB")}
_HEADERS = {"shown": "shown", "measured": "measured", "shown_unit": "unit", "value": "stored value"}
_NUMBERS = ("shown", "measured", "relative", "speedup", "value")
_WIDTHS = {"benchmark": 280, "params": 220, "reason": 400, "machine": 130, "packages": 320}
_WIDTHS |= {"cause": 170, "environment": 280, "cell": 124, "commit": 104, "verdict": 110}
_WIDTHS |= {"dtype": 100, "device": 100, "shown": 100, "measured": 110, "shown_unit": 90}
_NAMES = (
    "benchmark",
    "params",
    "machine",
    "environment",
    "cell",
    "variant",
    "workload",
)  # these can be long
_SIGNS = {"greaterThan": ">", "lessThan": "<"}  # an address may have these in place of a sign
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_TIPS = {
    "shown": "What charts and comparisons use: a paired time's shown time, and else the measured.",
    "measured": "As it was measured.",
}
_BLOCK = 100


def _controls(snapshot: Snapshot, address: Address) -> Controls:
    controls = Controls(snapshot, address)
    of_rnns = ("cell", "variant", "workload", "dtype", "device", "metric", "torch")
    foreign = bool(snapshot.current["metric"].isna().any())
    for column in (
        "machine",
        *(of_rnns if snapshot.has_rnns else ()),
        *(["benchmark"] if foreign else []),
    ):
        controls.narrow(column, optional=True)
    return controls


def _columns(snapshot: Snapshot) -> list[str]:
    """Where the machine varies, it stands in front."""
    names = _RNN if snapshot.has_rnns else _OTHER
    return list(dict.fromkeys(["commit", *(["machine"] if snapshot.many_machines else []), *names]))


def _decoded(address: Address, key: str) -> dict[str, Any]:
    """The grid's filters or its sorting, by column."""
    with suppress(ValueError, AttributeError):
        rules = json.loads(address.take(key) or "{}")
        if rules.keys() <= {*COLUMNS, *_HEADERS}:
            return dict(rules)
    address.refuse(key, "it is left out")
    return {}


def _filters(address: Address) -> dict[str, dict[str, str]]:
    """As the grid takes them. Each is a text, for numbers too."""
    filters = {}
    for name, rule in _decoded(address, "where").items():
        try:
            if name == "date" or name not in (*_RNN, *_OTHER):
                raise KeyError(name)
            text = f"{_SIGNS.get(rule['type'], '')}{rule['filter']}"
        except (KeyError, TypeError):
            address.refuse("where", f"the filter on {name} is left out")
        else:
            kind = "equals" if rule["type"] == "equals" and name not in _NUMBERS else "contains"
            filters[name] = {"filterType": "text", "type": kind, "filter": text}
    return filters


def _column(rows: pd.DataFrame, name: str) -> pd.Series:
    if name not in ("shown", "measured", "shown_unit"):
        return rows[name]
    units = rows["unit"].cat
    scales = [_SHOWN.get(unit, (1.0, unit)) for unit in units.categories] + [(1.0, "")]
    divisors, symbols = zip(*scales)
    if name != "shown_unit":
        return rows["value" if name == "measured" else name] / np.array(divisors)[units.codes]
    return pd.Series(pd.Categorical(symbols)[units.codes.to_numpy()], rows.index)


def selected(snapshot: Snapshot, address: Address) -> np.ndarray:
    """The positions of the rows that the address selects, in its order."""
    rows = snapshot.rows
    positions = _controls(snapshot, address).positions(rows)[::-1]
    for name, rule in _filters(address).items():
        column, text = _column(rows, name), rule["filter"]
        is_number = name in _NUMBERS
        hits = (
            _numbers_matching(column, text)
            if is_number
            else _texts_matching(column, rule["type"], text)
        )
        if hits is None:
            address.tell(f"Write the filter on {name} as <5, >=5, 5 or 2..5.")
            return positions[:0]
        positions = positions[hits[positions]]
    for name, direction in list(_decoded(address, "sort").items())[:1]:
        keys = pd.Series(_ranks(rows, name)[positions])
        positions = positions[keys.sort_values(ascending=direction == "asc").index]
    return positions


def _ranks(rows: pd.DataFrame, name: str) -> np.ndarray:
    """Commits sort in git's order, and 2.8 before 2.16."""
    column = _column(rows, "position" if name == "commit" else name)
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return np.asarray(column.values)
    names = column.cat.categories
    ranks = pd.Index(sorted(names, key=version_key if name == "torch" else natural_key))
    return np.append(ranks.get_indexer(names), np.nan)[column.cat.codes]


def _numbers_matching(column: pd.Series, text: str) -> np.ndarray | None:
    """A bare number matches what is written as it. None for a text that is no filter."""
    text = re.sub(r"\s|(?<!\b0),(?=\d{3})", "", text).replace("≤", "<=").replace("≥", ">=")
    number = text.lstrip("<>=")
    sign, (low, dots, high) = text.removesuffix(number), number.partition("..")
    with suppress(ValueError, KeyError):
        if dots and not sign:
            return np.asarray(column.between(float(low), float(high)))
        if sign not in ("", "="):
            return np.asarray(_COMPARISONS[sign](column, float(number)))
        is_near = np.isclose(column, float(number), rtol=0.01, atol=0)
        is_near[is_near] = [_number(value) == _number(float(number)) for value in column[is_near]]
        return is_near
    return None


def _texts_matching(column: pd.Series, kind: str, wanted: str) -> np.ndarray:
    names, text = column.cat.categories.str.lower(), wanted.lower()
    hits = names == text if kind == "equals" else names.str.contains(text, regex=False)
    return np.append(hits, False)[column.cat.codes]


def block(snapshot: Snapshot, address: Address, start: int) -> dict[str, Any]:
    positions = selected(snapshot, address)
    rows = snapshot.rows.iloc[positions[start : start + _BLOCK]]
    rows = rows.assign(
        **{name: _column(rows, name) for name in ("shown", "measured", "shown_unit")}
    )
    names, found = _columns(snapshot), []
    for row in rows.to_dict("records"):
        cells = {name: row[name] for name in names if pd.notna(row[name])}
        cells |= {name: _number(cells[name]) for name in _NUMBERS if name in cells}
        tips = {name: terms.name_meaning(name, cells[name], snapshot.shapes) for name in cells}
        if workload := cells.get("workload"):
            cells["workload"] = workload_words(workload, snapshot.shapes)
        cells |= {"commit": row["commit"][:8], "date": f"{row['date']:%Y-%m-%d}"}
        cells |= {"shown": row["status"]} if row["status"] != "ok" else {}
        tips |= {
            name: cells[name] for name in (*_NAMES, "reason") if name in cells and not tips[name]
        }
        tips["commit"] = snapshot.commits["caption"][row["commit"]]
        found.append(
            cells | {"link": point_link(row), "tips": {k: v for k, v in tips.items() if v}}
        )
    return {"rowData": found, "rowCount": len(positions)}


def _number(value: float) -> str:
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e7 else f"{value:.3g}"


def download_link(address: Address) -> str:
    return f"rows.csv{address.link()}"


def csv_chunks(snapshot: Snapshot, positions: np.ndarray) -> Iterator[bytes]:
    size = 50_000
    for start in range(0, max(len(positions), 1), size):
        content = to_csv(snapshot.rows.iloc[positions[start : start + size]][list(COLUMNS)])
        yield content.partition(b"\r\n")[2] if start else content


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    bar, sort = _controls(snapshot, address).bar(), _decoded(address, "sort")
    selected(snapshot, address)  # notes the filters that it can't apply
    columns = [
        {
            "field": name,
            "headerName": _HEADERS.get(name, name),
            "headerTooltip": _TIPS.get(name) or terms.meaning(name) or None,
            "width": _WIDTHS.get(name, 116),
            "sort": sort.get(name) if sort.get(name) in ("asc", "desc") else None,
            "cellDataType": False,
            "cellRenderer": "Cut" if name in _NAMES else None,
            "suppressFloatingFilterButton": True,
            "cellClass": "opens" if name == "commit" else "number" if name in _NUMBERS else "",
            "filter": name != "date" and "agTextColumnFilter",
            "filterParams": {
                "filterOptions": ["contains", "equals"],
                "maxNumConditions": 1,
                "debounceMs": 200,  # assets/wiring.js waits for longer before a download
            },
        }
        for name in _columns(snapshot)
    ]
    grid = dag.AgGrid(
        id="grid",
        rowModelType="infinite",
        columnDefs=columns,
        filterModel=_filters(address),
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
            "enableCellTextSelection": True,
            "ensureDomOrder": True,
        },
        style={"height": "66vh", "--ag-font-family": theme.FONT},
    )
    download = html.A(
        "Download these rows as CSV",
        id="download",
        href=download_link(address),
        disable_n_clicks=True,
        className="button",
    )
    hint = (
        "Click a commit, or press Enter on a row, for its detail. Filter numbers with <5 or 2..5."
    )
    count = html.Span([html.Strong(id="row-count"), f" · {hint}"], className="muted")
    # A new id makes the browser build the grid anew, with the address's filters and order.
    return [
        bar,
        dcc.Store("request"),
        html.Div([count, download], className="toolbar"),
        html.Div(grid, id=f"grid-{uuid.uuid4().hex}"),
    ]
