"""The series behind a count: those of one run, or each one's newest, that have one verdict."""

from typing import Any

from dash import html

from rnnbench.history.summary import newest_verdicts
from rnnbench.units import counted
from rnnbench.verdicts import STORED_VERDICTS

from .. import parts
from ..address import ANY, HOME, Address, point_link
from ..ages import age_mark, commit_line, with_ages
from ..controls import Controls
from ..live import Snapshot


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    commits = {commit[:12]: commit for commit in snapshot.commits.index}
    name, rows = address.choose("commit", [ANY, *commits], list(commits)[-1]), snapshot.rows
    rows = snapshot.current if name == ANY else rows[rows["commit"] == commits[name]]
    controls = Controls(snapshot, address, rows)
    of_rnns = ("cell", "variant", "workload", "dtype", "device") if snapshot.has_rnns else ()
    for column in ("machine", "setup", *of_rnns):
        controls.narrow(column, optional=True)
    verdict = address.choose("verdict", STORED_VERDICTS, "wrong")
    series = with_ages(newest_verdicts(controls.rows))
    said = commit_line(snapshot, series)
    series = series[series["verdict"] == verdict].sort_values(["series", "machine", "setup"])
    shown, pages = parts.paged(range(len(series)), 100, address)
    lines = [
        [
            [parts.series_name(row["series"], snapshot.shapes, point_link(row)), age_mark(row)],
            html.Span(snapshot.places.of(row), className="muted"),
            parts.badge(verdict, row["cause"]),
            html.Span(row["reason"] if isinstance(row["reason"], str) else "", className="reason"),
        ]
        for row in series.iloc[list(shown)].to_dict("records")
    ]
    back = parts.back("← Verdicts", "matrix") if name == ANY else parts.back("← Overview", HOME)
    return [
        html.P(back),
        controls.bar(),
        html.H1([f"{counted(len(series), 'series')}: ", parts.term(verdict)]),
        said,
        parts.card("", parts.table(["series", "", "verdict", "reason"], lines, "list"), pages),
    ]
