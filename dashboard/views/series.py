"""The series behind a count: those of one run that have one verdict."""

from typing import Any

from dash import html

from rnnbench.units import counted
from rnnbench.verdicts import STORED_VERDICTS

from .. import parts
from ..address import Address, point_link
from ..live import Snapshot, judged_series


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    commits = {commit[:12]: commit for commit in snapshot.commits.index}
    newest = snapshot.latest["commit"].iloc[snapshot.latest["position"].argmax()]
    commit = commits[address.choose("commit", commits, newest[:12])]
    series = snapshot.latest
    if commit != newest:
        series = judged_series(snapshot.rows[snapshot.rows["commit"] == commit])
    verdict = address.choose("verdict", STORED_VERDICTS, "wrong")
    series = series[series["verdict"] == verdict].sort_values(["series", "machine", "setup"])
    shown, pages = parts.paged(range(len(series)), 100, address)
    lines = [
        [
            parts.series_name(row["series"], snapshot.shapes, point_link(row)),
            html.Span(snapshot.places.of(row), className="muted"),
            parts.badge(verdict, row["cause"]),
            html.Span(row["reason"] if isinstance(row["reason"], str) else "", className="reason"),
        ]
        for row in series.iloc[list(shown)].to_dict("records")
    ]
    return [
        html.P(parts.go("← Overview", "?")),
        html.H1([f"{counted(len(series), 'series')}: ", parts.term(verdict)]),
        html.P(snapshot.commits["caption"][commit], className="muted"),
        parts.card("", parts.table(["series", "", "verdict", "reason"], lines, "list"), pages),
    ]
