"""The command that shows a finding again."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from rnnbench.cases.series import ERROR_METRICS, MODEL_CELL, Series
from rnnbench.history.table.samples import entry_of


def case_flags(options: Mapping[str, Any]) -> list[str]:
    flags = []
    for name, value in options.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            flags += [
                f"--{flag}",
                ",".join(map(str, value)) if isinstance(value, list) else str(value),
            ]
    return flags


def selection(folder: Path, row: Any) -> list[str]:
    """The arguments of `run` or `compare --measure` that pick this row's series."""
    entry = entry_of(folder, row)
    names = [
        name
        for name in Series._fields
        if (name, row[name]) not in (("dtype", "float32"), ("device", "cpu"))
    ]
    words = []
    if entry.get("target") and row["cell"] != MODEL_CELL:
        names = [name for name in names if name not in ("variant", "workload")]
        words = ["--target", entry["target"], *case_flags(entry.get("case") or {})]
    words += [word for name in names for word in (f"--{name}", row[name])]
    return [*words, "--metric", "drift" if row["metric"] in ERROR_METRICS else row["metric"]]


def command(folder: Path, row: Any, before: Any, start: Any, along_versions: bool) -> str:
    """`row` is of the series, and `before` and `start` are of the runs around the change."""
    commits = [] if before is None else [before["commit"][:12], start["commit"][:12]]
    if pd.isna(row["metric"]):
        verb = ["continuous", *commits] if commits else ["run", f"{row['commit'][:12]}^!"]
        return shlex.join(["asv", *verb, "--bench", f"^{re.escape(row['benchmark'])}\\b"])
    if along_versions:
        sides = [f"torch={str(side['torch']).partition('+')[0]}" for side in (before, start)]
        verb = ["compare", *sides, "--measure"]
    elif commits and before["source"] == start["source"] == "commit":
        verb = ["compare", *commits, "--measure"]
    else:
        verb = ["run", "--torch", str(row["torch"]).partition("+")[0]]
    return shlex.join(["rnnbench", *verb, *selection(folder, row)])
