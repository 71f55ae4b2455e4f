"""Two commits, versions of a package, devices, machines or environments, side by side."""

import math
import shlex
from typing import Any

import numpy as np
from dash import html

from rnnbench.cases.series import ERROR_METRICS
from rnnbench.errors import UsageError
from rnnbench.history.compare import wording
from rnnbench.history.compare.compare import compare_stored
from rnnbench.history.compare.comparison import Comparison, ValuePair, VerdictChange
from rnnbench.history.compare.sides import COLUMN_AXES
from rnnbench.history.table.lines import choices
from rnnbench.history.table.setups import setups_of, stored_versions
from rnnbench.units import metric_words, readable

from .. import parts
from ..address import Address
from ..charts import ratio_chart
from ..controls import Controls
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
    named = stored_versions(setups_of(snapshot.current).values())
    named |= {axis: choices(snapshot.current, axis) for axis in COLUMN_AXES if axis != "commit"}
    kinds |= {kind: {f"{kind}={name}": name for name in own[::-1]} for kind, own in named.items()}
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
    controls = Controls(address, snapshot.current)
    names = {kind: f"{kind}s" if kind in COLUMN_AXES else f"{kind} versions" for kind in kinds}
    sides = kinds[kind := controls.option("kind", "Compare", names)]
    base = controls.option("base", "Base", sides, list(sides)[1])
    head = controls.option("head", "Head", sides)
    for column in (
        ("machine", "cell", "variant", "workload")
        if snapshot.has_rnns
        else ("machine", "benchmark")
    ):
        if column != kind:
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
    page += [html.P(line, className="notice") for line in wording.other_differences(found)]
    page += [html.P(f"{note}.", className="muted") for note in found.notes]
    if lines := [_verdict_line(found, change) for change in found.verdicts[:100]]:
        table = parts.table(["series", "change", "", "reason"], lines)
        page.append(parts.card("Changed verdicts", table))
    errors = [v for v in found.values if v.outcome in ("larger error", "smaller error")]
    if lines := [_error_line(found, value) for value in errors[:100]]:
        table = parts.table(["series", "", "base", "head", "change"], lines)
        page.append(parts.card("Changed rounding errors", table))
    costs = [v for v in found.values if v.metric not in ERROR_METRICS and 0 < v.ratio < math.inf]
    if shown := sorted(costs, key=lambda v: (v.outcome != "same", abs(math.log(v.ratio))))[-_MOST:]:
        note = (
            f"The {len(shown)} that moved most, of {len(costs):,}. Bars show noise; "
            "grey points are within it or the threshold."
        )
        page.append(
            parts.card("Ratios", parts.graph(ratio_chart(found, shown), "ratios"), note=note)
        )
    if gaps := wording.gap_lines(found):
        page.append(parts.card("Not compared", html.Ul([html.Li(line) for line in gaps[:_MOST]])))
    return [
        *page,
        parts.advice("The same in a terminal:", shlex.join(["rnnbench", "compare", base, head])),
    ]


def _verdict_line(found: Comparison, change: VerdictChange) -> list[Any]:
    before, after = (parts.badge(state.verdict, str(state)) for state in (change.base, change.head))
    return [
        wording.place_words(found, change.place),
        html.Span([before, " → ", after], className="nowrap"),
        html.Strong("regression" * change.regression),
        html.Span(change.detail, className="reason"),
    ]


def _error_line(found: Comparison, value: ValuePair) -> list[Any]:
    change = f"{max(value.ratio, 1 / value.ratio):,.1f}× {value.outcome}"
    return [
        wording.place_words(found, value.place),
        metric_words(value.metric),
        *map(readable, (value.base, value.head)),
        html.Strong(change) if value.ratio > 1 else change,
    ]
