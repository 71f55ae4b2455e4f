"""The state of the latest run, and the findings, worst first."""

import math
from typing import Any

import pandas as pd
from dash import dcc, html

from rnnbench.history import summary
from rnnbench.history.findings.finding import Finding
from rnnbench.history.table.lines import label
from rnnbench.history.table.setups import setups_of, upgrade_paths
from rnnbench.history.table.workloads import series_words
from rnnbench.units import counted

from .. import parts, theme
from ..address import Address, link, point_link
from ..live import Snapshot
from ..trend_chart import trend_chart
from . import trends


def view(snapshot: Snapshot, address: Address, most: int = 8) -> list[Any]:
    rows = snapshot.rows
    latest = summary.latest_run(rows)
    where = "; ".join(latest["hardware"].dropna().unique()) or ", ".join(latest["machine"].unique())
    facts = [
        f"Measured on {where}",
        f"{latest['measured_at'].max():%Y-%m-%d}",
        f"{counted(len(rows), 'value')} stored",
    ]
    tiles = [
        html.Div([html.Strong(f"{count:,}"), parts.badge(verdict)], className="tile")
        for verdict, count in summary.verdict_counts(latest).items()
    ]
    trend = trends.choose(snapshot, {}, 400)
    return [
        html.H1(summary.state_sentence(rows)),
        html.P(" · ".join(facts), className="muted"),
        html.Div(tiles, className="tiles"),
        parts.card(trend.title, parts.graph(trend.figure, "overview")),
        *_findings(snapshot, address, most),
    ]


def _findings(snapshot: Snapshot, address: Address, most: int) -> list[Any]:
    findings = snapshot.findings
    if findings is None:
        return [html.H2("Findings"), html.P("Looking through the history…", className="muted")]
    if not findings and snapshot.rows["position"].iloc[-1] == 0:
        text = "One run has no history to differ from. Measure more commits to get findings:"
        return [html.H2("Findings"), parts.advice(text, "asv run HEAD~5..HEAD")]
    page = int(address["page"]) if address.get("page", "").isdecimal() else 0
    shown = findings[page * most : (page + 1) * most]
    said = f"{summary.findings_sentence(findings)} The worst come first."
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


def _card(snapshot: Snapshot, finding: Finding, number: int) -> Any:
    row = snapshot.rows.loc[finding.row]
    tone = "wrong" if finding.needs_attention else "unsupported"
    marks = [html.Span(finding.kind, className=f"badge {tone}")]
    marks += [html.Span(mark, className="badge") for mark in finding.marks]
    words: list[Any] = [html.Div(marks, className="marks"), html.H3(finding.title)]
    if finding.subject:
        words.append(
            html.P(parts.commit_link(finding.link, f"{finding.start[:8]} {finding.subject}"))
        )
    words += [
        html.P(text, className="reason") for text in (finding.reason, finding.accepted) if text
    ]
    words += [html.P(" · ".join(finding.notes), className="muted"), parts.command(finding.command)]
    chart = [
        dcc.Link(
            series_words(label(row), snapshot.shapes), href=point_link(row), className="caption"
        ),
        parts.graph(_chart(snapshot, finding, row), f"finding-{number}"),
    ]
    return html.Article([html.Div(words), html.Div(chart)], className="card finding")


def _chart(snapshot: Snapshot, finding: Finding, row: pd.Series) -> theme.Figure:
    own = snapshot.rows[snapshot.rows["params"] == row["params"]]
    own = own if "machine" in finding.changed else own[own["machine"] == row["machine"]]
    drift = own[own["metric"] == "drift"]
    by_verdict = pd.notna(row["metric"]) and math.isnan(finding.ratio) and len(drift)
    own = drift if by_verdict else own[own["benchmark"] == row["benchmark"]]
    along = "torch" if not finding.start and own["torch"].nunique() > 1 else finding.axis
    if along != "commit":
        paths = upgrade_paths(setups_of(own).values())
        names = ([setup.name for setup in path] for axis, path in paths if axis == along)
        own = own[own["setup"].isin(next((n for n in names if row["setup"] in n), [row["setup"]]))]
    lines = "variant" if pd.notna(row["metric"]) else "params"
    return trend_chart(own, along, lines, 190, finding.start, legend=False)
