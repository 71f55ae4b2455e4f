"""Results, findings and comparisons in words, for a terminal and for Markdown."""

import json
import math
import re
from collections import defaultdict
from typing import Any

import pandas as pd
from tabulate import tabulate

from rnnbench.history.compare.comparison import Comparison
from rnnbench.history.table.lines import label, sorted_versions, verdicts
from rnnbench.units import counted, readable
from rnnbench.verdicts import STORED_VERDICTS, UNKNOWN

_MOST_ROWS = 40


def printable(text: object) -> str:
    """Stored text can't move a terminal's cursor."""
    return "".join(c if c.isprintable() else " " for c in str(text))


def latest_run(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["position"] == rows["position"].max()]


def series_verdicts(rows: pd.DataFrame) -> pd.DataFrame:
    """One row per series and run, with the worst verdict among its metrics."""
    ranked = rows.assign(verdict=pd.Categorical(verdicts(rows), STORED_VERDICTS, ordered=True))
    ranked["series"] = [
        label(row) for row in rows[["benchmark", "params", "metric"]].to_dict("records")
    ]
    return ranked.sort_values("verdict", kind="stable").drop_duplicates(
        ["file", "series"], keep="last"
    )


def verdict_counts(rows: pd.DataFrame) -> dict[str, int]:
    counts = series_verdicts(rows)["verdict"].value_counts(sort=False)
    return {str(verdict): int(count) for verdict, count in counts.items() if count}


def state_sentence(rows: pd.DataFrame) -> str:
    latest = latest_run(rows)
    first, counts = latest.iloc[0], verdict_counts(latest)
    what = {"dirty": "of uncommitted changes", "none": "of no commit"}.get(
        first["source"], f"of commit {first['commit'][:8]}"
    )
    versions = sorted_versions(latest["torch"].unique())
    torch = (
        f" on {len(versions)} torch versions"
        if len(versions) > 1
        else "".join(f" on torch {v}" for v in versions)
    )
    total = sum(counts.values())
    said = {
        "wrong": "wrong",
        "error": "failing",
        "inconclusive": "inconclusive",
        UNKNOWN: "with no verdict",
        "unsupported": "skipped",
    }
    trouble = [f"{counts[verdict]:,} {word}" for verdict, word in said.items() if verdict in counts]
    fine = "right" if versions else "measured"
    outcome = (
        f"{', '.join(trouble)} of {total:,} series" if trouble else f"all {total:,} series {fine}"
    )
    return f"The latest run, {what}{torch}, has {outcome}."


def finding_notes(finding: Any) -> list[str]:
    notes = []
    if finding["noise"] == finding["noise"]:
        notes.append(f"noise {finding['noise']:.1%}")
    if finding["unmeasured"] > 0:
        notes.append(f"{counted(int(finding['unmeasured']), 'commit')} between not measured")
    if finding["changed"]:
        notes.append(f"changed there: {finding['changed']}")
    return notes


def finding_marks(finding: Any) -> list[str]:
    marks = {
        "unconfirmed": not finding["confirmed"],
        "recovered": finding["recovered"],
        "accepted": pd.notna(finding["accepted"]),
    }
    return [mark for mark, applies in marks.items() if applies]


def summary(rows: pd.DataFrame, findings: pd.DataFrame, most: int = 10) -> str:
    sizes = [
        counted(len(rows), "value"),
        *(counted(rows[c].nunique(), c) for c in ("commit", "machine")),
    ]
    counts = ", ".join(
        f"{count} {verdict}" for verdict, count in verdict_counts(latest_run(rows)).items()
    )
    lines = [f"{', '.join(sizes)}.", state_sentence(rows), f"Verdicts: {counts}.", ""]
    if len(retried := rows[rows["failed_attempt"].notna()]):
        lines[-1:-1] = [
            f"{counted(len(retried), 'value')} kept though a later attempt failed, such as "
            f"{label(retried.iloc[-1])}: {retried['failed_attempt'].iloc[-1]}"
        ]
    lines.append(
        f"{counted(len(findings), 'finding')}, {int(findings['news'].sum())} of them news."
    )
    for finding in findings.head(most).to_dict("records"):
        marks = "".join(f" [{mark}]" for mark in finding_marks(finding))
        lines += ["", f"{'!' if finding['news'] else '-'} {finding['title']}{marks}"]
        notes = ["; ".join([f"id {finding['id']}", *finding_notes(finding)])]
        notes += [
            finding[key] for key in ("subject", "reason", "accepted") if pd.notna(finding[key])
        ]
        lines += [f"    {note}" for note in [*notes, f"$ {finding['command']}"]]
    if len(findings) > most:
        lines += [
            "",
            f"{len(findings) - most:,} more: rnnbench report --table findings --csv findings.csv",
        ]
    return "\n".join(map(printable, lines))


def conclusion(comparison: Comparison) -> str:
    rows, gaps = comparison.rows, len(comparison.not_compared)
    regressions = int(rows["regression"].sum())
    verdict = counted(regressions, "regression") if regressions else "no regression"
    said = (
        f"{verdict} in {counted(len(rows), 'comparison')}" if len(rows) else "nothing was compared"
    )
    sides = comparison.base, comparison.head
    base, head = (side[:8] if re.fullmatch(r"[0-9a-f]{12,}", side) else side for side in sides)
    return f"{base} → {head}: {said}{f'; {gaps:,} not compared' * bool(gaps)}."


def sensitivity(comparison: Comparison) -> str:
    margins = comparison.rows.loc[comparison.rows["unit"] == "seconds", "margin"].dropna()
    if margins.empty:
        return "No times were compared."
    typical, worst = (max(comparison.threshold, m) for m in (margins.median(), margins.max()))
    return (
        f"The smallest slowdown that could be seen is {typical:.0%} in the typical "
        f"series, and {worst:.0%} in the noisiest."
    )


def gap_lines(comparison: Comparison) -> list[str]:
    by_reason = defaultdict(list)
    for gap in comparison.not_compared:
        by_reason[gap["why"]].append(gap["series"])
    lines = []
    for why, names in by_reason.items():
        first, *rest = dict.fromkeys(names)
        lines.append(f"{first}{f' and {len(rest):,} more' * bool(rest)}: {why}")
    return lines


def comparison_text(comparison: Comparison, markdown: bool = False) -> str:
    clean = _inert_markdown if markdown else printable
    rows = comparison.rows
    few = comparison.measured and len(rows) <= _MOST_ROWS
    changed = rows[(rows["outcome"] != "same") | (few & (rows["unit"] == "seconds"))]
    table = [
        [
            "REGRESSION" if row["regression"] else "",
            *map(clean, (row["series"], row["metric"])),
            *(
                readable(row[side], row["unit"]) if row["unit"] else _plain(row[side])
                for side in ("base", "head")
            ),
            f"{row['ratio']:.2f} ± {row['margin']:.2f}" if math.isfinite(row["ratio"]) else "",
            clean(row["outcome"]),
        ]
        for row in changed.to_dict("records")
    ]
    parts = [f"**{clean(conclusion(comparison))}**" if markdown else clean(conclusion(comparison))]
    if table:
        headers = ["", "series", "metric", "base", "head", "ratio", "change"]
        parts.append(
            tabulate(table, headers, "github" if markdown else "simple", disable_numparse=True)
        )
    details = dict.fromkeys(
        f"{r['series']}: {r['detail']}" for r in changed.to_dict("records") if r["detail"]
    )
    lists = {"Details": [*details, *comparison.notes], "Not compared": gap_lines(comparison)}
    for heading, lines in lists.items():
        if (more := len(lines) - _MOST_ROWS) > 0:
            lines[_MOST_ROWS:] = [f"… and {more:,} more; --json lists them"]
        if lines:
            parts.append("\n".join([f"{heading}:", *(f"- {clean(line)}" for line in lines)]))
    return "\n\n".join([*parts, sensitivity(comparison)])


def _plain(value: float) -> str:
    return "" if math.isnan(value) else readable(value)


def _inert_markdown(text: object) -> str:
    text = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*\[\]|~!#@$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", lambda m: "\\" + m[0], text)


def comparison_json(comparison: Comparison) -> str:
    rows = [
        {
            key: None if isinstance(v, float) and not math.isfinite(v) else v
            for key, v in row.items()
        }
        for row in comparison.rows.to_dict("records")
    ]
    content = {
        "base": comparison.base,
        "head": comparison.head,
        "exit_status": comparison.exit_status,
        "threshold": comparison.threshold,
        "summary": f"{conclusion(comparison)} {sensitivity(comparison)}",
        "comparisons": rows,
        "not_compared": comparison.not_compared,
        "notes": list(comparison.notes),
    }
    return json.dumps(content, allow_nan=False, indent=1)
