"""Everything that is stored about one point."""

import json
from typing import Any

import pandas as pd
from dash import html

from rnnbench.history.commands import point_command
from rnnbench.history.compare.neighbours import point_before
from rnnbench.history.compare.operators import operator_changes
from rnnbench.history.table.lines import label, parameters_of
from rnnbench.history.table.samples import entry_of, with_samples
from rnnbench.history.table.workloads import series_words
from rnnbench.store.entries import Entry
from rnnbench.units import metric_words, readable

from .. import charts, parts, terms
from ..address import Address, link, point_link, trend_link
from ..finding_card import related_findings
from ..live import Snapshot


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    rows = snapshot.rows
    kin = rows[rows["params"] == address.take("params")]
    kin = kin[kin["machine"] == address.take("machine")]
    line = kin[kin["benchmark"] == address.take("benchmark")]
    found = line[line["setup"] == address.take("setup")]
    found = found[found["commit"].astype(str).str.startswith(address.take("commit"))]
    if found.empty:
        trends = parts.go("Trends", link("trends"))
        return [parts.card("No such point", html.P(["Click a point in ", trends, " to see it."]))]
    row = found.iloc[-1]
    address.settled["commit"] = row["commit"][:12]
    entry, before = entry_of(snapshot.folder, row), point_before(line, row)
    siblings = kin[kin["file"] == row["file"]] if pd.notna(row["metric"]) else found.tail(1)
    drift = siblings[siblings["metric"] == "drift"]  # a metric with its own method has no report
    judged = (
        entry if "report" in entry or drift.empty else entry_of(snapshot.folder, drift.iloc[-1])
    )
    setup = snapshot.setups[row["setup"]]
    facts = [
        parts.commit_link(row["link"], snapshot.commits["caption"][row["commit"]]),
        f" · {'torch ' if pd.notna(row['torch']) else ''}{row['setup']} · {row['machine']}",
    ]
    commits = int((line["setup"] == row["setup"]).sum())
    along = "torch" if line["torch"].nunique() > commits else "commit"
    mark = row["commit"][:12] if along == "commit" else row["torch"]
    parameters = parameters_of(found).get(row["params"], {})
    links = [parts.go("This series in Trends", trend_link(row, setup, along, parameters, mark))]
    links += [] if before is None else [parts.go("The point before", point_link(before))]
    cards = [
        *_error_cards(judged),
        *_sample_cards(snapshot, siblings),
        _operators(snapshot, row, entry, before),
        _environment(snapshot, entry, before),
    ]
    names = terms.series_meanings(label(row), snapshot.shapes)
    command = point_command(snapshot.folder, row, setup)
    return [
        html.H1(parts.explained(series_words(label(row), snapshot.shapes), names)),
        html.P(facts, className="muted"),
        html.P(links, className="links"),
        html.Div([_tile(sibling) for sibling in siblings.to_dict("records")], className="tiles"),
        parts.card(
            "Report", *_report(row, judged), parts.command(command, "This measures it again.")
        ),
        related_findings(snapshot, found),
        html.Div([card for card in cards if card is not None], className="columns"),
    ]


def _tile(row: pd.Series) -> Any:
    value = readable(row["value"], row["unit"]) if row["status"] == "ok" else row["status"]
    name = metric_words(row["metric"]) if pd.notna(row["metric"]) else row["unit"]
    said = [parts.term(name)]
    if row["paired"]:
        ratio = f"{row['relative']:.2f}× its baseline ± {2 * row['relative_noise']:.1%}"
        shown = f"as measured; its shown time is {readable(row['shown'], 'seconds')}"
        said += [html.Small(parts.explained(text)) for text in (shown, ratio)]
    elif row["unit"] == "seconds" and row["status"] == "ok":
        said.append(html.Small(parts.term("unpaired")))
    if row["device_time"] > 0:
        said.append(html.Small(f"{readable(row['device_time'], 'seconds')} on the GPU's own clock"))
    return html.Div([html.Strong(value), html.Span(said, className="muted")], className="tile")


def _report(row: pd.Series, entry: Entry) -> list[Any]:
    if pd.isna(row["verdict"]):
        lost = " Its verdict is unknown: the record lacks it." if pd.notna(row["metric"]) else ""
        return [html.P(f"Status: {row['status']}.{lost}")]
    kernel = f" Kernel: {row['kernel']}." if pd.notna(row["kernel"]) else ""
    badge = parts.badge(row["verdict"], row["cause"])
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


def _operators(snapshot: Snapshot, row: pd.Series, entry: Entry, before: Any) -> Any:
    if before is None or not entry:
        return None
    then, now = map(snapshot.entries.operators, (before, row))
    items = [html.Li(html.Code(str(change))) for change in operator_changes(then, now)]
    title = [parts.term("Operators"), " since the point before"]
    return parts.card(title, html.Ul(items, className="said")) if items else None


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
    return parts.card("Environment", parts.table(["", "here", "at the point before"], lines))
