"""Speed against error, for one workload."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from dash import html

from rnnbench.history.change.values import judge_pairs, side_by_side
from rnnbench.history.table.lines import baselines, newest, verdicts
from rnnbench.units import readable
from rnnbench.verdicts import PASSING

from .. import parts, terms
from ..address import Address, point_link
from ..charts import tradeoff_chart
from ..controls import Controls
from ..live import Snapshot, as_measured

_METRICS = ["train_time", "grad_error", "memory"]


def view(snapshot: Snapshot, address: Address) -> list[Any]:
    current = snapshot.current
    controls = Controls(snapshot, address, current[current["metric"].notna()])
    controls.narrow("machine", controls.latest("machine"))
    for column in ("cell", "workload", "dtype", "device"):
        timed = controls.rows[column][controls.rows["metric"] == "train_time"]
        usual = ["float32", "cpu"] * (column in ("dtype", "device"))
        controls.narrow(column, *usual, *timed.mode())
    controls.narrow_versions()
    rows = as_measured(newest(controls.rows, ["variant", "metric"]))
    rows = rows.assign(verdict=verdicts(rows))
    table = _ranked(rows)
    left_out = _left_out(rows[~rows["variant"].isin(table["variant"])])
    if table.empty:
        advice = parts.advice("Nothing here has both a training time and an error:", "rnnbench run")
        return [controls.bar(), advice, left_out]
    several, winners = table["commit"].nunique() > 1, table["variant"][table["best"]].tolist()
    lines = [
        [
            parts.go(row["variant"], point_link(row), terms.VARIANTS.get(row["variant"], "")),
            parts.badge(row["verdict"], row["cause"]),
            readable(row["train_time"], "seconds"),
            row["against"],
            f"{row['grad_error']:.1e}",
            readable(row["memory"], "bytes"),
            ("★ tied for fastest" if winners[1:] else "★ fastest correct") * row["best"],
            html.Span(f"at {row['commit'][:8]}" * several, className="muted"),
        ]
        for row in table.to_dict("records")
    ]
    headers = [
        "variant",
        "verdict",
        "training step",
        "baseline",
        "gradient error",
        "memory",
        "",
        "",
    ]
    note = "Down and to the left is better. A larger mark takes more memory."
    note += " These were measured at different commits." * several
    chart = parts.graph(tradeoff_chart(table), "tradeoff", address)
    names = {name: terms.VARIANTS.get(name, "") for name in winners}
    return [
        controls.bar(),
        html.H1(parts.explained(_headline(winners), names)),
        parts.card(controls.title(), chart, parts.table(headers, lines, "list"), note=note),
        left_out,
    ]


def _headline(winners: list[str]) -> str:
    if len(winners) < 2:
        return (
            f"{winners[0]} is the fastest correct variant" if winners else "No variant is correct"
        )
    names = f"{', '.join(winners[:-1])} and {winners[-1]}"
    return f"{names} tie for fastest, within noise"


def _ranked(rows: pd.DataFrame) -> pd.DataFrame:
    """The time's row of each variant that also has an error, fastest first."""
    values = rows.astype({"metric": object}).pivot_table(
        "value", "variant", "metric", observed=True
    )
    values = values.reindex(columns=_METRICS).dropna(subset=_METRICS[:2])
    times = rows[rows["metric"] == "train_time"].join(values, on="variant", how="inner")
    if times.empty:
        return times
    times = times.sort_values("train_time").assign(usual=baselines)
    correct = times["verdict"].isin(PASSING).to_numpy()
    theirs = pd.Index(times["variant"].astype(object)).get_indexer(times["usual"])
    others = np.append(np.full(len(times), correct.argmax()), theirs)
    own = times.iloc[np.tile(np.arange(len(times)), 2)]
    pairs = judge_pairs(side_by_side(times.iloc[others], own))[["ratio", "outcome"]]
    first, usual = pairs[: len(times)], pairs[len(times) :]
    words = [
        f"as fast as {name}, within noise"
        if outcome == "same"
        else f"{max(ratio, 1 / ratio):.3g}× {outcome} than {name}"
        for name, ratio, outcome in zip(times["usual"], usual["ratio"], usual["outcome"])
    ]
    against = np.where(
        (theirs < 0) | (times["usual"] == times["variant"].astype(object)), "", words
    )
    return times.assign(best=correct & (first["outcome"] == "same").to_numpy(), against=against)


def _left_out(rows: pd.DataFrame) -> Any:
    lines, variants = [], defaultdict[str, dict[str, Any]](dict)
    for row in rows.to_dict("records"):
        variants[row["variant"]][row["metric"]] = row
    for variant, own in sorted(variants.items()):
        timed = own.get("train_time", {}).get("status") == "ok"
        lacking = own.get("grad_error" if timed else "train_time")
        row = lacking or next(iter(own.values()))
        why = row["reason"] if lacking else "It was not asked for."
        said = f"{'No gradient error' if timed else 'Not timed'}. {why if pd.notna(why) else ''}"
        name = parts.go(variant, point_link(row), terms.VARIANTS.get(variant, ""))
        badge = parts.badge(row["verdict"], row["cause"])
        lines.append([name, badge, html.Span(said, className="reason")])
    table = parts.table(["variant", "verdict", "reason"], lines, "list")
    return parts.card("Left out", table) if lines else None
