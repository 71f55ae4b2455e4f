"""What a comparison would pass over in silence: unreadable files, and newer results."""

from collections.abc import Collection
from pathlib import Path

import pandas as pd

from rnnbench.history.table.lines import SERIES, TRACK, latest_of, verdicts
from rnnbench.history.table.load import result_paths
from rnnbench.units import counted


def unread_files(folder: Path, rows: pd.DataFrame, commits: Collection[str]) -> list[str]:
    """Of these commits. The categories of `file` are all files that were read, filtered or not."""
    read = rows["file"].cat.categories
    found = result_paths(folder, tuple(f"{commit[:8]}-" for commit in commits))
    stems = {path.relative_to(folder).with_suffix("").as_posix() for path in found}
    if not (unread := stems - {name.rpartition(".")[0] for name in read.tolist()}):
        return []
    left_out = _machines(read) - _machines(rows["file"].unique())
    return [f"{stem}.json" for stem in sorted(unread) if not _machines([stem]) & left_out]


def _machines(files: Collection[str]) -> set[str]:
    return {name.rpartition("/")[0] for name in files}


def newer_rows(head: pd.DataFrame, pairs: pd.DataFrame) -> pd.DataFrame:
    """HEAD's last rows of the series whose pair is of an earlier commit."""
    keys = [*TRACK, *SERIES]
    paired = pairs[[*keys, "position"]].drop_duplicates(keys)
    last = latest_of(head, keys).merge(paired, on=keys, suffixes=("", "_paired"))
    return last[last["position"] > last["position_paired"]]


def newer_note(newer: pd.DataFrame) -> list[str]:
    if newer.empty:
        return []
    series, commit = newer["params"].nunique(), newer["commit"].iloc[newer["position"].argmax()]
    said = f"HEAD has newer results of {counted(series, 'series')}, up to commit {commit[:8]}"
    failing = newer["params"][verdicts(newer) == "error"].nunique()
    said += f", and {failing:,} of them failed" if failing else ""
    return [f"{said}. BASE has none there, so an earlier commit was compared"]
