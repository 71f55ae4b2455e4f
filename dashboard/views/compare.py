"""Two commits, torch versions or devices, side by side."""

import shlex
from typing import Any

import numpy as np
import pandas as pd
from dash import html

from rnnbench.errors import UsageError
from rnnbench.history import wording
from rnnbench.history.compare.comparison import compare_stored
from rnnbench.history.table.lines import choices

from .. import parts
from ..address import Address
from ..charts import ratio_chart
from ..live import Snapshot

_MOST = 30


def _sides(snapshot: Snapshot) -> dict[str, dict[str, str]]:
    """For each kind that has two or more, its sides, newest first."""
    rows = snapshot.rows
    starts = np.flatnonzero(np.diff(rows["position"].to_numpy(), prepend=-1))
    commits = rows.iloc[starts[::-1]][["commit", "subject"]].astype(object).fillna("")
    kinds = {
        "commit": {
            c[:12]: f"{c[:8]} {s[:40]}" for c, s in zip(commits["commit"], commits["subject"])
        }
    }
    for kind in ("torch", "device"):
        kinds[kind] = {f"{kind}={name}": name for name in choices(snapshot.current, kind)[::-1]}
    return {kind: sides for kind, sides in kinds.items() if len(sides) > 1}


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    kinds = _sides(snapshot)
    if not kinds:
        return [
            parts.advice(
                "There is one run so far. Measure another commit to compare with it:",
                "asv run HEAD~2..HEAD",
            )
        ]
    controls = parts.Controls(address, snapshot.current)
    names = {"commit": "commits", "torch": "torch versions", "device": "devices"}
    sides = kinds[controls.option("kind", "Compare", {kind: names[kind] for kind in kinds})]
    base = controls.option("base", "Base", sides, list(sides)[1])
    head = controls.option("head", "Head", sides)
    for column in (
        ("machine", "cell", "variant", "workload")
        if snapshot.has_rnns
        else ("machine", "benchmark")
    ):
        controls.narrow(column, optional=True)
    rows = controls.apply(snapshot.rows)
    try:
        found = compare_stored(snapshot.folder, rows, base, head, accepted=snapshot.accepted)
    except UsageError as error:  # the filters leave nothing of one side
        return [controls.bar(), parts.card("Nothing to compare", html.P(str(error)))]
    page = [
        controls.bar(),
        html.H1(wording.conclusion(found)),
        html.P(wording.sensitivity(found), className="muted"),
    ]
    if len(changed := found.rows[found.rows["metric"] == "verdict"]):
        lines = [_verdict_line(row) for row in changed.head(100).to_dict("records")]
        page.append(
            parts.card("Changed verdicts", parts.table(["series", "change", "", "reason"], lines))
        )
    costs = found.rows[found.rows["unit"].isin(["seconds", "bytes"]) | (found.rows["metric"] == "")]
    costs = costs[np.isfinite(costs["ratio"]) & (costs["ratio"] > 0)]
    if len(costs):
        far = costs.assign(moved=costs["outcome"] != "same", size=np.log(costs["ratio"]).abs())
        shown = far.sort_values(["moved", "size"]).tail(_MOST)
        note = (
            f"The {len(shown)} that moved most, of {len(costs):,}. Bars show noise; "
            "grey points are within it or the threshold."
        )
        page.append(
            parts.card(
                "Ratios", parts.graph(ratio_chart(shown, found.threshold), "ratios"), note=note
            )
        )
    if gaps := wording.gap_lines(found):
        page.append(parts.card("Not compared", html.Ul([html.Li(line) for line in gaps[:_MOST]])))
    return [
        *page,
        parts.advice("The same in a terminal:", shlex.join(["rnnbench", "compare", base, head])),
    ]


def _verdict_line(row: dict[str, Any]) -> list[Any]:
    before, after = (
        parts.badge(state.partition(" ")[0], state) for state in row["outcome"].split(" → ")
    )
    detail = html.Span(row["detail"] if pd.notna(row["detail"]) else "", className="reason")
    return [
        row["series"],
        html.Span([before, " → ", after], className="nowrap"),
        html.Strong("regression" * row["regression"]),
        detail,
    ]
