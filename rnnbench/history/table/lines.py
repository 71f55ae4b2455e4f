"""Which rows belong together, and which a user asked for."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from packaging.version import InvalidVersion, Version

from rnnbench.cases.series import FILTERS, Filters
from rnnbench.errors import UsageError, require_choice
from rnnbench.verdicts import UNKNOWN, with_cause

SERIES = ["benchmark", "params"]
HOST = ["machine", "hardware"]
TRACK = [*HOST, "setup"]  # what must stay the same for commits to be compared
METHOD = ["version", "shape"]  # points of different methods are never joined


def with_setup(rows: pd.DataFrame) -> pd.DataFrame:
    """Adds `setup`: the torch version for rnnbench's rows, and the environment for others."""
    torch, environment = rows["torch"].cat, rows["environment"].cat
    names = torch.categories.union(environment.categories)
    of_torch = np.append(names.get_indexer(torch.categories), -1)[torch.codes]
    of_environment = np.append(names.get_indexer(environment.categories), -1)[environment.codes]
    codes = np.where(of_torch >= 0, of_torch, of_environment)
    return rows.assign(setup=pd.Categorical.from_codes(codes, names))


def numbered(rows: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """One number for each combination of these categorical columns. A missing value is a value."""
    key, room = np.zeros(len(rows), np.int64), 1
    for column in columns:
        size = len(rows[column].cat.categories) + 1
        if room * size >= 2**62:
            key, room = pd.factorize(key)[0], len(rows)
        key, room = key * size + rows[column].cat.codes.to_numpy() + 1, room * size
    return pd.factorize(key)[0]


def split_lines(rows: pd.DataFrame, keep: np.ndarray, keys: list[str]) -> list[np.ndarray]:
    """Each line's rows, oldest first, with only the newest measurement of each commit."""
    index = np.flatnonzero(keep)
    if not len(index):
        return []
    line, position = numbered(rows, keys)[index], rows["position"].to_numpy()[index]
    order = np.lexsort((rows["measured_at"].array.asi8[index], position, line))
    index, line, position = index[order], line[order], position[order]
    last = np.append((np.diff(line) != 0) | (np.diff(position) != 0), True)
    return np.split(index[last], np.flatnonzero(np.diff(line[last])) + 1)


def newest(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    return rows.sort_values(["measured_at", "position"], kind="stable").drop_duplicates(
        keys, keep="last"
    )


def version_key(version: str) -> tuple[Version, str]:
    try:
        return Version(version), ""
    except InvalidVersion:
        return Version("0"), version


def sorted_versions(versions: Iterable[Any]) -> list[str]:
    return sorted({str(v) for v in versions if pd.notna(v)}, key=version_key)


def natural_key(text: str) -> list[Any]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]


def choices(rows: pd.DataFrame, column: str) -> list[str]:
    present = rows[column].dropna().unique()
    return sorted_versions(present) if column == "torch" else sorted(present, key=natural_key)


def filtered(rows: pd.DataFrame, filters: Filters) -> pd.DataFrame:
    """A name that no row has, or a selection that is empty, is an error."""
    chosen = rows
    for column in FILTERS:
        if wanted := filters.get(column):
            if not (present := choices(rows, column)):
                raise UsageError(f"these results have no {column}: they are another project's")
            for name in wanted:
                require_choice(column, name, present)
            chosen = chosen[chosen[column].isin(wanted)]
    if chosen.empty and not rows.empty:
        raise UsageError("no stored result matches all of these filters; drop one of them")
    return chosen


def label(row: Any) -> str:
    """A series as people name it: its id, or a benchmark with its parameters."""
    if pd.notna(row["metric"]):
        return str(row["params"]).removeprefix("series=")
    return f"{row['benchmark']}({row['params']})" if row["params"] else str(row["benchmark"])


def state(verdict: Any, cause: Any) -> str:
    """`with_cause` for a table's cells, where no cause is NaN."""
    return with_cause(str(verdict), cause if pd.notna(cause) else None)


def verdicts(rows: pd.DataFrame) -> pd.Series:
    """Each row's verdict. A failure or a skip in the result file counts even without a record.

    Other projects' benchmarks have no verdicts to lose, so for them a value is all that it takes.
    """
    by_status = rows["status"].astype(object).map({"failed": "error", "skipped": "unsupported"})
    unrecorded = rows["metric"].notna().map({True: UNKNOWN, False: "ok"})
    return by_status.fillna(rows["verdict"].astype(object)).fillna(unrecorded)
