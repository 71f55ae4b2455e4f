"""One finding: what is wrong, since when, why, what to run, and its chart."""

import math
from typing import Any

import pandas as pd
from dash import html

from rnnbench.history.commands import Command
from rnnbench.history.findings.finding import Finding, Member
from rnnbench.history.table.lines import label, parameters_of
from rnnbench.history.table.setups import setups_of, upgrade_paths

from . import parts, terms, theme
from .address import finding_link, point_link, trend_link
from .live import Snapshot, remembered
from .trend_chart import like_for_like, limit_of, trend_chart


def finding_card(snapshot: Snapshot, finding: Finding, charted: bool = True) -> Any:
    row = snapshot.rows.loc[finding.row]
    tone = "wrong" if finding.needs_attention else "unsupported"
    marks = [parts.term(finding.kind, className=f"badge {tone}")]
    marks += [parts.term(mark, className="badge") for mark in finding.marks]
    marks.append(html.Span(" · ".join(finding.notes), className="muted"))
    names = {
        name: meaning
        for series in (*finding.series[:50], label(row))
        for name, meaning in terms.series_meanings(series, snapshot.shapes).items()
    }
    words = [
        html.Div(marks, className="marks"),
        html.H3(parts.explained(finding.title, names)),
        *_why(snapshot, finding),
    ]
    if finding.bisect:
        sought = "commit" if "code" in finding.changed and finding.axis == "commit" else "release"
        words.append(parts.command(Command(finding.bisect), f"This finds the {sought}."))
    purpose = "This shows it again." * bool(finding.bisect)
    words.append(
        parts.command(Command(finding.command), f"{purpose} {finding.command_note}".strip())
    )
    beside = _evidence(snapshot, finding, row) if charted else None
    return html.Article(
        [html.Div(words), beside], id=f"finding-{finding.id}", className="card finding"
    )


def _why(snapshot: Snapshot, finding: Finding) -> list[Any]:
    said = []
    if finding.axis == "commit" and finding.start in snapshot.commits.index:
        caption = snapshot.commits["caption"][finding.start]
        lead = "First seen at " if finding.unmeasured > 0 else "Commit "
        said.append(html.P([lead, parts.commit_link(finding.link, caption)]))
    said += [
        html.P(text, className="reason")
        for text in (finding.reason, finding.accepted, finding.earlier)
        if text
    ]
    if finding.operators:
        changes = [html.Code(str(change)) for change in finding.operators]
        said.append(html.P([parts.term("Operators"), " ", *changes], className="operators"))
    return said


def _evidence(snapshot: Snapshot, finding: Finding, row: pd.Series) -> Any:
    figure, along = _chart(snapshot, finding.row, finding.axis, finding.previous, finding.start)
    own = snapshot.rows.loc[[finding.row]]
    setup, parameters = snapshot.setups[row["setup"]], parameters_of(own).get(row["params"], {})
    where = (
        snapshot.places.of(row) if along == "commit" else row["machine"] * snapshot.many_machines
    )
    name = parts.series_name(label(row), snapshot.shapes, point_link(row))
    links = [
        parts.go("Trends", trend_link(row, setup, along, parameters, finding.start)),
        parts.go(
            f"All {finding.count:,} series" if finding.count > 1 else "More",
            finding_link(finding.id),
        ),
    ]
    caption = [html.Span([name, f" · {where}" * bool(where)]), html.Span(links, className="links")]
    return html.Div(
        [html.Div(caption, className="caption"), parts.graph(figure, f"finding-{finding.id}")]
    )


@remembered
def _chart(
    snapshot: Snapshot, index: int, axis: str, previous: str, start: str
) -> tuple[theme.Figure, str]:
    """Of one row's series, and along what it runs."""
    row = snapshot.rows.loc[index]
    own = snapshot.rows[snapshot.rows["params"] == row["params"]]
    own = own[own["benchmark"] == row["benchmark"]]
    here = own[own["machine"] == row["machine"]]
    line = here[here["setup"] == row["setup"]]
    if not start and here["torch"].nunique() > line["commit"].nunique():
        axis = "torch"
    if axis != "commit":
        paths = upgrade_paths(setups_of(here).values())
        names = ([setup.name for setup in path] for package, path in paths if package == axis)
        path = next((names for names in names if row["setup"] in names), [row["setup"]])
        line = like_for_like(here[here["setup"].isin(path)], axis)
    elif previous and not (line["commit"] == previous).any():  # the machine or a package changed
        before = own[own["commit"] == previous].tail(1)
        alike = own["machine"].isin(before["machine"]) & own["setup"].isin(before["setup"])
        line = own[alike | own.index.isin(line.index)]
    limit = limit_of(snapshot, line[line["metric"] == "drift"])
    lines = "variant" if pd.notna(row["metric"]) else "params"
    return trend_chart(line, axis, lines, 176, start, limit), axis


def member_table(snapshot: Snapshot, members: list[Member]) -> Any:
    rows = snapshot.rows.loc[[member.row for member in members]].to_dict("records")
    lines = [
        [
            parts.series_name(member.series, snapshot.shapes, point_link(row)),
            html.Span(member.where, className="muted"),
            _change(member, row),
        ]
        for member, row in zip(members, rows)
    ]
    return parts.table(["series", "", "change"], lines, "list")


def _change(member: Member, row: pd.Series) -> Any:
    if not math.isnan(member.ratio):
        return f"{member.ratio:,.2f}×"
    return parts.badge(row["verdict"], row["cause"]) if pd.notna(row["verdict"]) else row["status"]


def related_findings(snapshot: Snapshot, rows: pd.DataFrame) -> Any:
    """A card with links to the findings about the series of these rows, if there are any."""
    told = snapshot.members
    for column in ("params", "machine"):
        told = told[told[column].isin(rows[column].unique())]
    # A verdict is of a whole series, whichever of its metrics is shown.
    told = told[told["metric"].notna() | told["benchmark"].isin(rows["benchmark"].unique())]
    found = [(snapshot.findings or [])[number] for number in sorted(set(told["finding"]))]
    items = [
        html.Li([parts.go(one.title, finding_link(one.id)), *(f" ({mark})" for mark in one.marks)])
        for one in found
    ]
    return parts.card("Findings here", html.Ul(items, className="said")) if items else None
