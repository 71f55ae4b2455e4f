"""Speed against error, for one workload."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import pandas as pd
from dash import html

from rnnbench.cases.variant_names import OF_FRAMEWORKS
from rnnbench.history.compare.ranking import ERROR_OF, Ranking, Standing, rank, stored_budget
from rnnbench.history.table.lines import TRACK, latest_of, numbered, of_model_variants
from rnnbench.units import metric_words, readable

from .. import parts, terms
from ..address import ANY, Address, point_link
from ..ages import age_mark, attempt_notice, commit_line, with_ages
from ..charts import tradeoff_chart
from ..controls import Controls
from ..live import Snapshot, remembered

_WORKLOAD = ["cell", "workload", "dtype", "device"]
_AMONG = {ANY: "all workloads", "model": "a model's variants", "frameworks": "frameworks"}
_LACKING = {
    "model": (
        "No model's variants are stored here. For a function that returns (model, *inputs), run:",
        "rnnbench variants model.py:example",
    ),
    "frameworks": ("No other framework was measured here. Run:", "rnnbench run --suite frameworks"),
}
_FROM_TURNS = (
    "The order and the ratios are from timing the variants in turns, and are Data's speedup. "
    "The times were taken apart, so on a busy machine go by the ratios."
)
_BUDGETS = (1e-6, 1e-4, 1e-3, 1e-2, 5e-2)


@dataclass(frozen=True)
class Tradeoff:
    controls: Controls
    rows: pd.DataFrame  # one for each variant and metric
    time: str
    ranking: Ranking


@remembered
def _workloads(snapshot: Snapshot, among: str) -> tuple[pd.DataFrame, pd.Series]:
    """Their rows, and for each the number of times that its workload has."""
    rows = snapshot.standing
    workload = pd.Series(numbered(rows, [*TRACK, *_WORKLOAD]), rows.index)
    of_model = of_model_variants(rows)
    if among == "model":
        rows = rows[of_model]
    elif among == "frameworks":
        ported = rows["variant"].isin(OF_FRAMEWORKS) & ~of_model & (rows["status"] == "ok")
        rows = rows[workload.isin(workload[ported])]
    is_timed = rows["metric"].isin(ERROR_OF) & (rows["status"] == "ok")
    return rows, is_timed.groupby(workload).transform("sum")


def choose(snapshot: Snapshot, address: Address) -> Tradeoff:
    controls = Controls(snapshot, address)
    among = controls.option("among", "Among", _AMONG, fixed=True)
    controls.rows, controls.richness = _workloads(snapshot, among)
    if controls.rows.empty:
        return Tradeoff(controls, controls.rows, "", Ranking([], None))
    controls.narrow_machine()
    for column in _WORKLOAD:
        controls.narrow(column, "lstm", "word-lm", "medium")
    controls.narrow_versions()
    controls.narrow_hardware()
    rows = with_ages(latest_of(controls.rows, ["variant", "metric"]))
    timed = rows["metric"][rows["status"] == "ok"]
    time = controls.metric(list(ERROR_OF), max(ERROR_OF, key=lambda name: (timed == name).sum()))
    stored = stored_budget(snapshot.entries, rows)
    sizes = {f"{size:g}": size for size in sorted({*_BUDGETS, stored or _BUDGETS[0]})}
    options = {name: name for name in ("none", *sizes)}
    budget = controls.option("budget", "Budget", options, f"{stored:g}" if stored else "none")
    return Tradeoff(controls, rows, time, rank(snapshot.entries, rows, time, sizes.get(budget)))


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    found = choose(snapshot, address)
    if found.rows.empty:
        return [found.controls.bar(), parts.advice(*_LACKING[address.settled["among"]])]
    if not found.ranking.standings:
        advice = parts.advice("Nothing here has both this time and an error:", "rnnbench run")
        return [found.controls.bar(), commit_line(snapshot, found.rows), advice, _left_out(found)]
    return [
        found.controls.bar(),
        html.H1(_conclusion(found)),
        commit_line(snapshot, found.rows, "are faded and marked"),
        attempt_notice(found.rows),
        card(found, address),
        _left_out(found),
    ]


def _conclusion(found: Tradeoff) -> list[Any]:
    names = {one.variant: terms.VARIANTS.get(one.variant, "") for one in found.ranking.leaders}
    return parts.explained(found.ranking.conclusion, names)


def card(found: Tradeoff, address: Address | None = None, concluded: bool = False) -> Any:
    times = found.rows.loc[[one.row for one in found.ranking.standings]]
    words = [metric_words(name) for name in (found.time, ERROR_OF[found.time])]
    headers = ["variant", "verdict", words[0], "baseline", words[1], "memory", ""]
    rows = zip(found.ranking.standings, times.to_dict("records"))
    table = parts.table(headers, [_line(found.ranking, *entry) for entry in rows], "list")
    note = "Down and to the left is better. A larger mark takes more memory."
    note += f" {terms.SHOWN_TIMES}" if times["paired"].any() else ""
    note += f" {_FROM_TURNS}" if found.ranking.is_from_turns else ""
    chart = parts.graph(tradeoff_chart(times, found.ranking, *words), "tradeoff", address)
    title = [*found.controls.title(), *([": ", *_conclusion(found)] if concluded else [])]
    return parts.card(title, chart, table, note=note)


def _line(ranking: Ranking, standing: Standing, row: pd.Series) -> list[Any]:
    name = parts.go(standing.variant, point_link(row), terms.VARIANTS.get(standing.variant, ""))
    said = ""
    if pd.notna(row["faulty_at"]):
        said = f"faulty since, at {row['faulty_at'][:8]}"
    elif ranking.budget is not None and standing.error > ranking.budget:
        said = "over the budget"
    elif standing.may_be_fastest:
        tie = "may be fastest" if ranking.is_unclear else "tied for fastest"
        said = f"★ {tie if ranking.leaders[1:] else 'fastest correct'}"
    return [
        [name, age_mark(row)],
        parts.badge(row["verdict"], row["cause"]),
        parts.time(row),
        standing.to_baseline.words if standing.to_baseline else "",
        f"{standing.error:.1e}",
        readable(standing.memory, "bytes"),
        said,
    ]


def _left_out(found: Tradeoff) -> Any:
    ranked, error = {one.variant for one in found.ranking.standings}, ERROR_OF[found.time]
    lines, variants = [], defaultdict[str, dict[str, Any]](dict)
    for row in found.rows[~found.rows["variant"].isin(ranked)].to_dict("records"):
        variants[row["variant"]][row["metric"]] = row
    for variant, metrics in sorted(variants.items()):
        timed = metrics.get(found.time, {}).get("status") == "ok"
        lacking = metrics.get(error if timed else found.time)
        row = lacking or list(metrics.values())[-1]
        why = row["reason"] if lacking else "It was not asked for."
        said = f"No {metric_words(error)}." if timed else "Not timed."
        reason = html.Span(f"{said} {why}" if pd.notna(why) else said, className="reason")
        name = parts.go(variant, point_link(row), terms.VARIANTS.get(variant, ""))
        lines.append([[name, age_mark(row)], parts.badge(row["verdict"], row["cause"]), reason])
    table = parts.table(["variant", "verdict", "reason"], lines, "list")
    return parts.card("Left out", table) if lines else None
