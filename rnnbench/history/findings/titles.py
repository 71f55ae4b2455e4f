"""A finding in one sentence."""

import math
from typing import Any

import pandas as pd

from rnnbench.cases.series import MODEL_CELL
from rnnbench.history.table.lines import sorted_versions
from rnnbench.units import counted

_ACTIVITIES = {"train_time": "training", "inference_time": "inference", "compile_time": "compiling"}


def title(finding: dict[str, Any], detail: str, facts: list[dict[str, Any]]) -> str:
    kind, ratio = finding["kind"], finding["ratio"]
    factor = max(ratio, 1 / ratio) if ratio > 0 else math.nan
    size = (
        f"{factor:.1f}×"
        if factor >= 2
        else f"{abs(ratio - 1) if kind != 'faster' else factor - 1:.0%}"
    )
    happened = {
        "slower": f"got {size} slower",
        "faster": f"got {size} faster",
        "more memory": f"took {size} more memory",
        "less memory": f"took {size} less memory",
        "changed": f"went {size} {'up' if ratio > 1 else 'down'}",
        "fault": f"is {detail}" if detail != "error" else "fails",
    }.get(
        kind,
        "stopped being measured"
        if detail == "absent"
        else f"went from {detail.replace('→', 'to')}",
    )
    where = f"At commit {finding['start'][:8]}"
    if finding["axis"] == "torch":
        where = f"From torch {finding['previous']} to {finding['start']}"
    elif not finding["start"]:
        versions = sorted_versions(fact["torch"] for fact in facts)
        span = " to ".join(dict.fromkeys(versions[:1] + versions[-1:]))
        where = f"On torch {span}" if versions else "In every run"
    elif finding["unmeasured"] > 0:
        where = f"Between commits {finding['previous'][:8]} and {finding['start'][:8]}"
    return (
        f"{where}, {_subject(facts, bool(detail))} {happened} in "
        f"{counted(finding['count'], 'series')}"
    )


def _subject(facts: list[dict[str, Any]], any_metric: bool) -> str:
    """What the series have in common."""
    shared = {
        key: {str(fact[key]) for fact in facts}
        for key in ("benchmark", "cell", "variant", "workload", "metric")
    }
    one = {key: next(iter(values)) for key, values in shared.items() if len(values) == 1}
    if pd.isna(facts[0]["metric"]):
        return one.get("benchmark") or counted(len(shared["benchmark"]), "benchmark")
    variants = " and ".join(sorted(shared["variant"])) if len(shared["variant"]) <= 2 else ""
    activity = "" if any_metric else _ACTIVITIES.get(one.get("metric", ""), "")
    words = " ".join(filter(None, [variants, one.get("cell"), activity])) or "several variants"
    return (
        f"{words} on {one['workload']}"
        if "workload" in one and one.get("cell") != MODEL_CELL
        else words
    )
