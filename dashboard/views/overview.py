"""The state of the latest run, and the findings, worst first."""

from typing import Any

import pandas as pd
from dash import dcc, html

from rnnbench.cases.series import ERROR_METRICS
from rnnbench.history import wording
from rnnbench.history.table.lines import label
from rnnbench.units import counted

from .. import parts
from ..address import Address, link, point_link
from ..live import Snapshot
from ..trend_chart import trend_chart
from . import trends


def view(snapshot: Snapshot, address: Address, most: int = 8) -> list[Any]:
    rows = snapshot.rows
    latest = wording.latest_run(rows)
    where = "; ".join(latest["hardware"].dropna().unique()) or ", ".join(latest["machine"].unique())
    facts = [
        f"Measured on {where}",
        f"{latest['measured_at'].max():%Y-%m-%d}",
        f"{counted(len(rows), 'value')} stored",
    ]
    tiles = [
        html.Div([html.Strong(f"{count:,}"), parts.badge(verdict)], className="tile")
        for verdict, count in wording.verdict_counts(latest).items()
    ]
    trend = trends.choose(snapshot, {}, 400)
    return [
        html.H1(wording.state_sentence(rows)),
        html.P(" · ".join(facts), className="muted"),
        html.Div(tiles, className="tiles"),
        parts.card(trend.title, parts.graph(trend.figure, "overview")),
        *_findings(snapshot, address, most),
    ]


def _findings(snapshot: Snapshot, address: Address, most: int) -> list[Any]:
    findings = snapshot.findings
    if findings is None:
        return [html.H2("Findings"), html.P("Looking through the history…", className="muted")]
    if findings.empty and snapshot.rows["position"].iloc[-1] == 0:
        text = "One run has no history to differ from. Measure more commits to get findings:"
        return [html.H2("Findings"), parts.advice(text, "asv run HEAD~5..HEAD")]
    page = int(address["page"]) if address.get("page", "").isdecimal() else 0
    shown = findings.iloc[page * most : (page + 1) * most].to_dict("records")
    said = (
        f"{len(findings):,} in all, {int(findings['news'].sum()):,} of "
        "them news. The worst come first."
    )
    pages = [dcc.Link("← Worse", href=link(page=str(page - 1)))] * (page > 0)
    pages += [dcc.Link("More findings →", href=link(page=str(page + 1)))] * (
        (page + 1) * most < len(findings)
    )
    return [
        html.H2("Findings"),
        html.P(
            said if len(findings) else "Nothing has changed by more than its noise.",
            className="muted",
        ),
        *(_card(snapshot, finding, number) for number, finding in enumerate(shown)),
        html.Div(pages, className="pages"),
    ]


def _card(snapshot: Snapshot, finding: dict[str, Any], number: int) -> Any:
    row = snapshot.rows.loc[finding["row"]]
    tone = "wrong" if finding["news"] else "unsupported"
    marks = [html.Span(finding["kind"], className=f"badge {tone}")]
    marks += [html.Span(mark, className="badge") for mark in wording.finding_marks(finding)]
    words: list[Any] = [html.Div(marks, className="marks"), html.H3(finding["title"])]
    if pd.notna(finding["subject"]):
        words.append(
            html.P(
                parts.commit_link(finding["link"], f"{finding['start'][:8]} {finding['subject']}")
            )
        )
    words += [
        html.P(finding[key], className="reason")
        for key in ("reason", "accepted")
        if pd.notna(finding[key])
    ]
    notes = " · ".join([*wording.finding_notes(finding), f"id {finding['id']}"])
    words += [html.P(notes, className="muted"), parts.command(finding["command"])]
    chart = [
        dcc.Link(label(row), href=point_link(row), className="caption"),
        parts.graph(_chart(snapshot, finding, row), f"finding-{number}"),
    ]
    return html.Article([html.Div(words), html.Div(chart)], className="card finding")


def _chart(snapshot: Snapshot, finding: dict[str, Any], row: Any) -> Any:
    rows = snapshot.rows
    own = rows[rows["params"] == row["params"]]
    own = (
        own[own["machine"] == row["machine"]]
        if "machine" not in finding["changed"].split(", ")
        else own
    )
    by_verdict = pd.notna(row["metric"]) and (
        row["metric"] in ERROR_METRICS or pd.isna(finding["ratio"])
    )
    drift = own[own["metric"] == "drift"]
    own = drift if by_verdict and len(drift) else own[own["benchmark"] == row["benchmark"]]
    by_version = finding["axis"] == "torch" or (not finding["start"] and own["torch"].nunique() > 1)
    lines = "variant" if pd.notna(row["metric"]) else "params"
    return trend_chart(
        own, "torch" if by_version else "commit", lines, 190, finding["start"], legend=False
    )
