"""The rows of a comparison, each with a bar for its ratio and a link to its detail."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd
from dash import html

from rnnbench.cases.series import ERROR_METRICS
from rnnbench.history.change.kinds import ANSWER
from rnnbench.history.change.values import way_of_outcome
from rnnbench.history.compare import wording
from rnnbench.history.compare.comparison import Comparison, ValuePair, VerdictChange
from rnnbench.history.table.lines import SERIES, State, label
from rnnbench.units import metric_words

from . import parts
from .address import point_link
from .live import Snapshot

Row = ValuePair | VerdictChange
_HEADERS = ["series", "metric", "base", "head", "ratio", "", "change"]


def comparison_table(
    snapshot: Snapshot, found: Comparison, rows: Sequence[Row], heads: pd.DataFrame
) -> Any:
    """`heads` are the stored rows of HEAD, to which the names lead."""
    reach, links = _reach(rows), _detail_links(heads, snapshot, rows)
    faults = {(one.series, one.where): one.state for one in found.still_wrong}
    lines = [_line(found, row, reach, href, faults) for row, href in zip(rows, links)]
    return parts.table(_HEADERS, lines, "list ratios")


def _has_bar(row: ValuePair) -> bool:
    """Errors move by factors beside which no change of a time would show."""
    return row.metric not in ERROR_METRICS and 0 < row.ratio < math.inf


def _reach(rows: Sequence[Row]) -> float:
    """The log ratio at either end of the bars."""
    ratios = [row.ratio for row in rows if isinstance(row, ValuePair) and _has_bar(row)]
    return 1.15 * max([0.2, *(abs(math.log(ratio)) for ratio in ratios)])


def _line(
    found: Comparison, row: Row, reach: float, href: str, faults: Mapping[tuple[str, str], State]
) -> list[Any]:
    place = row.place
    said = [place.where, f"also {place.also}" if place.also else "", *row.details]
    if isinstance(row, VerdictChange):
        base = parts.badge(*row.base) if row.base else "absent"
        cells = ["verdict", base, parts.badge(*row.head), "", ""]
        change = row.kind.removeprefix("verdict ")
    else:
        said += [wording.measured_words(row), *map(str, row.operators)]
        figures = *wording.value_words(row), wording.ratio_words(row), _bar(row, reach)
        cells = [metric_words(row.metric), *figures]
        change = wording.outcome_words(row)
        if row.metric in ERROR_METRICS and row.outcome == "same" and row.base != row.head:
            change = ""  # it moved too little to tell, or its verdict tells of it
    name = parts.series_name(place.series, found.shapes, href)
    mark = parts.term("regression", className="badge wrong") if row.regression else None
    if not mark and (state := faults.get((place.series, place.where))):
        mark = parts.term(f"{state.verdict} on both sides", str(state), "badge wrong")
    return [
        [name, html.Small(" · ".join(filter(None, said)))],
        *cells,
        [mark, change] if mark else change,
    ]


def _bar(row: ValuePair, reach: float) -> Any:
    if not _has_bar(row):
        return ""
    at, noise = 50 + 50 * math.log(row.ratio) / reach, 50 * math.log1p(row.margin) / reach
    tone = way_of_outcome(row.outcome)
    return html.Div(
        className=f"ratio {tone}", style={"--at": f"{at:.1f}%", "--noise": f"{noise:.1f}%"}
    )


def _detail_links(heads: pd.DataFrame, snapshot: Snapshot, rows: Sequence[Row]) -> list[str]:
    """Where a series has several setups, it is the one that the row's place names."""
    points = defaultdict(list)
    for point in heads[[*SERIES, "metric", "machine", "setup", "commit"]].to_dict("records"):
        points[label(point), point["machine"]].append(point)

    def likeness(point: pd.Series, row: Row) -> tuple[int, bool]:
        setup, named = snapshot.setups[point["setup"]], row.place.where.split(", ")
        facts = [
            f"{name} {version}" for name, version in {**setup.versions, **setup.others}.items()
        ]
        metric = row.metric if isinstance(row, ValuePair) and row.metric != ANSWER else "drift"
        return sum(fact in named for fact in facts), point["metric"] == metric

    return [
        point_link(max(points[row.place.series, row.place.machine], key=partial(likeness, row=row)))
        for row in rows
    ]
