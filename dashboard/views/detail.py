"""Everything that is stored about one point."""

import json
from typing import Any

import pandas as pd
from dash import dcc, html

from rnnbench.history.findings.reproduce import run_command
from rnnbench.history.table.lines import State, label, version_key
from rnnbench.history.table.samples import entry_of, with_samples
from rnnbench.history.table.setups import setups_of
from rnnbench.history.table.workloads import series_words
from rnnbench.store.entries import Entry
from rnnbench.units import metric_words, readable

from .. import charts, parts
from ..address import Address, link, point_link
from ..live import Snapshot


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    rows = snapshot.rows
    kin = rows[
        (rows["params"] == address.get("params", ""))
        & (rows["machine"] == address.get("machine", ""))
    ]
    line = kin[kin["benchmark"] == address.get("benchmark", "")]
    found = line[line["setup"] == address.get("setup", "")]
    found = found[found["commit"].astype(str).str.startswith(address.get("commit", ""))]
    if found.empty:
        trends = dcc.Link("Trends", href=link(view="trends"))
        return [parts.card("No such point", html.P(["Click a point in ", trends, " to see it."]))]
    row = found.iloc[-1]
    entry, before = entry_of(snapshot.folder, row), _before(line, row)
    siblings = kin[kin["file"] == row["file"]] if pd.notna(row["metric"]) else found.tail(1)
    drift = siblings[siblings["metric"] == "drift"]  # a metric with its own method has no report
    judged = (
        entry if "report" in entry or drift.empty else entry_of(snapshot.folder, drift.iloc[-1])
    )
    subject = f"{row['commit'][:8]} {row['subject'] if pd.notna(row['subject']) else ''}"
    source = {"dirty": " · uncommitted changes", "none": " · no commit"}.get(row["source"], "")
    facts = [
        parts.commit_link(row["link"], subject),
        f" · {row['date']:%Y-%m-%d %H:%M} UTC · {row['setup']} · {row['machine']}{source}",
    ]
    cards = [
        *_error_cards(judged),
        *_sample_cards(snapshot, siblings),
        _environment(snapshot, entry, before),
    ]
    return [
        html.H1(series_words(label(row), snapshot.shapes)),
        html.P(facts, className="muted"),
        html.Div([_tile(own) for own in siblings.to_dict("records")], className="tiles"),
        parts.card(
            "Report",
            *_report(row, judged),
            parts.command(run_command(snapshot.folder, row, setups_of(found)[row["setup"]])),
        ),
        html.Div([card for card in cards if card is not None], className="columns"),
    ]


def _before(line: pd.DataFrame, row: pd.Series) -> Any:
    """The point before: at an earlier commit, or at the same one under an earlier setup."""
    near = line[line["position"] <= row["position"]]
    near = near[near["position"] >= near["position"].drop_duplicates().nlargest(2).min()].to_dict(
        "records"
    )
    earlier = [
        p
        for p in near
        if p["position"] < row["position"] or version_key(p["setup"]) < version_key(row["setup"])
    ]
    return max(
        earlier,
        key=lambda p: (p["setup"] == row["setup"], p["position"], version_key(p["setup"])),
        default=None,
    )


def _tile(row: pd.Series) -> Any:
    value = readable(row["value"], row["unit"]) if row["status"] == "ok" else row["status"]
    name = metric_words(row["metric"]) if pd.notna(row["metric"]) else row["unit"]
    return html.Div([html.Strong(value), html.Span(name, className="muted")], className="tile")


def _report(row: pd.Series, entry: Entry) -> list[Any]:
    if pd.isna(row["verdict"]):
        lost = " Its verdict is unknown: the record lacks it." * pd.notna(row["metric"])
        return [html.P(f"Status: {row['status']}.{lost}")]
    kernel = f" Kernel: {row['kernel']}." if pd.notna(row["kernel"]) else ""
    badge = parts.badge(row["verdict"], str(State.of(row["verdict"], row["cause"])))
    fine = "Rounding explains every difference from the exact answer."
    words = [html.P([badge, " ", row["reason"] if pd.notna(row["reason"]) else fine, kernel])]
    if pd.notna(row["failed_attempt"]):
        words.append(html.P(f"A later attempt to measure this failed: {row['failed_attempt']}"))
    if todo := entry.get("report", {}).get("advice"):
        words.append(html.P([html.Strong("What to do: "), todo]))
    return words


def _error_cards(entry: Entry) -> list[Any]:
    report, cards = entry.get("report", {}), []
    if report.get("tensors"):
        chart = charts.tensor_chart(report["tensors"], report["limit"])
        cards.append(parts.card("Error by tensor", parts.graph(chart, "tensors")))
    if isinstance(profile := report.get("details", {}).get("along_time"), dict):
        chart = charts.time_chart(profile, report["limit"])
        cards.append(parts.card("Error along time", parts.graph(chart, "time")))
    return cards


def _sample_cards(snapshot: Snapshot, siblings: pd.DataFrame) -> list[Any]:
    cards: list[Any] = []
    for row in with_samples(snapshot.folder, siblings).to_dict("records"):
        name = row["metric"] if pd.notna(row["metric"]) else row["benchmark"]
        if isinstance(row["samples"], list) and row["samples"]:
            measured = entry_of(snapshot.folder, row).get("metrics", {}).get(name, {})
            rounds = measured.get("rounds") or [row["samples"]]
            chart = parts.graph(charts.sample_chart(rounds, row["unit"]), f"samples-{len(cards)}")
            note = row["note"] if pd.notna(row["note"]) else ""
            cards.append(parts.card(f"Raw samples: {metric_words(name)}", chart, note=note))
        elif pd.notna(row["ci_low"]):
            ends = " to ".join(readable(row[end], row["unit"]) for end in ("ci_low", "ci_high"))
            cards.append(
                parts.card("Samples", html.P(f"None were kept. The 99% interval is {ends}."))
            )
    return cards


def _environment(snapshot: Snapshot, entry: Entry, before: Any) -> Any:
    now = entry.get("environment")
    if not now:
        return None
    then = {} if before is None else entry_of(snapshot.folder, before).get("environment", {})

    def shown(value: Any) -> str:
        return "–" if value is None else value if isinstance(value, str) else json.dumps(value)

    lines = [
        [
            key,
            shown(value),
            html.Strong(f"was {shown(then[key])}") if then.get(key, value) != value else "",
        ]
        for key, value in now.items()
    ]
    back = [] if before is None else [dcc.Link("The point before", href=point_link(before))]
    return parts.card("Environment", parts.table(["", "here", "at the point before"], lines), *back)
