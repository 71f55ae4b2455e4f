"""One finding: what is wrong, since when, why, what to run, and its chart."""

import math
from typing import Any

import pandas as pd
from dash import dcc, html

from rnnbench.history.accepted import FILE_NAME
from rnnbench.history.commands import Command, accept_command
from rnnbench.history.compare.neighbours import like_for_like
from rnnbench.history.findings.finding import Finding, Member
from rnnbench.history.table.lines import TRACK, among, label, parameters_of
from rnnbench.history.table.setups import setups_of, upgrade_paths

from . import parts, terms, theme
from .address import finding_link, point_link, trend_link
from .live import Snapshot, remembered
from .trend_chart import answers_along, limit_of, trend_chart

_UNDO = f"To undo that, delete its entries from {FILE_NAME}."


def finding_card(
    snapshot: Snapshot, finding: Finding, charted: bool = True, alone: bool = False
) -> Any:
    """A card that is `alone` on its page leads nowhere."""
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
    title = parts.explained(finding.title, names)
    opens = parts.go(title, finding_link(finding.id), data_focus=f"title-{finding.id}")
    words = [
        html.Div(marks, className="marks"),
        html.H1(title) if alone else html.H3(opens),
        *_why(snapshot, finding),
    ]
    if finding.bisect:
        sought = "commit" if "code" in finding.changed and finding.axis == "commit" else "release"
        words.append(parts.command(Command(finding.bisect), f"This finds the {sought}."))
    purpose = "This shows it again." if finding.bisect else ""
    words.append(
        parts.command(Command(finding.command), f"{purpose} {finding.command_note}".strip())
    )
    if finding.needs_attention:
        words.append(_accepting(snapshot, finding))
    beside = _evidence(snapshot, finding, row) if charted else None
    return html.Article(
        [html.Div(words), beside], id=f"finding-{finding.id}", className="card finding"
    )


def _accepting(snapshot: Snapshot, finding: Finding) -> Any:
    """The dashboard changes nothing itself. assets/page.js puts the reason into the command."""
    reason = dcc.Input(placeholder="Why is this meant, or known?", debounce=True)
    command = parts.command(accept_command(snapshot.folder, finding.id))
    steps = [
        html.Label(["Your reason", reason]),
        command,
        parts.muted(f"Run this, and commit {FILE_NAME}. {_UNDO}"),
    ]
    return html.Details([html.Summary("Accept it"), *steps], className="accepting")


def _why(snapshot: Snapshot, finding: Finding) -> list[Any]:
    said = []
    if finding.axis == "commit" and finding.start in snapshot.commits.index:
        caption = snapshot.commits["caption"][finding.start]
        lead = "First seen at " if finding.unmeasured > 0 else "Commit "
        said.append(html.P([lead, parts.commit_link(finding.link, caption)]))
    accepted = finding.accepted and f"Accepted, with your reason: “{finding.accepted}”. {_UNDO}"
    said += [
        html.P(text, className="reason")
        for text in (finding.reason, accepted, finding.earlier)
        if text
    ]
    if finding.operators:
        changes = [html.Code(str(change)) for change in finding.operators]
        said.append(html.P([parts.term("Operators"), " ", *changes], className="operators"))
    return said


def trends_of(snapshot: Snapshot, finding: Finding) -> str:
    """The link to Trends, with its series in it and its start marked."""
    rows, along = snapshot.rows.loc[[finding.row]], _chart_of(snapshot, finding)[1]
    row = rows.iloc[0]
    parameters = parameters_of(rows).get(row["params"], {})
    return trend_link(row, snapshot.setups[row["setup"]], along, parameters, finding.start)


def _evidence(snapshot: Snapshot, finding: Finding, row: pd.Series) -> Any:
    figure, along = _chart_of(snapshot, finding)
    machine = row["machine"] if snapshot.many_machines else ""
    where = snapshot.places.of(row) if along == "commit" else machine
    name = parts.series_name(label(row), snapshot.shapes, point_link(row))
    links = [
        parts.go("Trends", trends_of(snapshot, finding)),
        parts.go(
            f"All {finding.count:,} series" if finding.count > 1 else "More",
            finding_link(finding.id),
        ),
    ]
    caption = [
        html.Span([name, f" · {where}" if where else ""]),
        html.Span(links, className="links"),
    ]
    return html.Div(
        [html.Div(caption, className="caption"), parts.graph(figure, f"finding-{finding.id}")]
    )


def _chart_of(snapshot: Snapshot, finding: Finding) -> tuple[theme.Figure, str]:
    place = finding.row, finding.axis, finding.previous, finding.start
    return _chart(snapshot, *place, finding.kind == "answer changed")


@remembered
def _chart(
    snapshot: Snapshot, index: int, axis: str, previous: str, start: str, of_answer: bool
) -> tuple[theme.Figure, str]:
    """Of one row's series, and along what it runs."""
    row = snapshot.rows.loc[index]
    of_series = snapshot.rows[snapshot.rows["params"] == row["params"]]
    of_series = of_series[of_series["benchmark"] == row["benchmark"]]
    here = of_series[of_series["machine"] == row["machine"]]
    line = here[here["setup"] == row["setup"]]
    if not start and here["torch"].nunique() > line["commit"].nunique():
        axis = "torch"
    if axis != "commit":
        paths = upgrade_paths(setups_of(here).values())
        names = ([setup.name for setup in path] for package, path in paths if package == axis)
        path = next((names for names in names if row["setup"] in names), [row["setup"]])
        line = like_for_like(here[here["setup"].isin(path)], axis)
    elif previous and not (line["commit"] == previous).any():  # the machine or a package changed
        before = of_series[of_series["commit"] == previous].tail(1)
        alike = of_series["machine"].isin(before["machine"]) & of_series["setup"].isin(
            before["setup"]
        )
        line = of_series[alike | of_series.index.isin(line.index)]
    limit = limit_of(snapshot, line[line["metric"] == "drift"])
    lines = "variant" if pd.notna(row["metric"]) else "params"
    answers = answers_along(snapshot, line, axis, lines) if of_answer else None
    return trend_chart(line, axis, lines, 176, start, limit, answers=answers), axis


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
    told = snapshot.members[snapshot.members["params"].isin(rows["params"].unique())]
    # A finding is of a whole series, whichever of its metrics is shown.
    told = told[told["metric"].notna() | told["benchmark"].isin(rows["benchmark"].unique())]
    told = told[among(told, rows, [*TRACK, "params"])]
    items = []
    for number, members in told.groupby("finding"):
        one = (snapshot.findings or [])[number]
        names = dict.fromkeys(
            member.series for member in one.members if member.row in members.index
        )
        here = html.Small(f"Of its {one.count:,} series, here: {', '.join(names)}")
        marks = [f" ({mark})" for mark in one.marks]
        title = parts.go(one.title, finding_link(one.id))
        items.append(html.Li([title, *marks, here if one.count > len(names) else None]))
    return parts.card("Findings here", html.Ul(items, className="said")) if items else None
