"""Which commit a view shows, and which of its points may be out of date."""

from typing import Any

import pandas as pd
from dash import html

from rnnbench.history.table.attempts import attempt_notes
from rnnbench.units import counted

from .live import Snapshot


def with_ages(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(is_older=rows["position"] < rows["position"].max())


def commit_line(snapshot: Snapshot, rows: pd.DataFrame, marked: str = "are marked") -> Any:
    """`marked` says how the older ones can be told."""
    if rows.empty:
        return None
    newest, captions = rows["commit"].iloc[rows["position"].argmax()], snapshot.commits["caption"]
    said = [f"Commit {captions[newest]}."]
    if older := rows["commit"].nunique() - 1:
        said.append(f"Results of {counted(older, 'older commit')} {marked}.")
    if newest != captions.index[-1]:
        said.append(f"The latest run, {captions.index[-1][:8]}, adds nothing here.")
    return html.P(" ".join(said), className="muted")


def attempt_notice(rows: pd.DataFrame) -> Any:
    return html.Div([html.P(f"{note}.", className="notice") for note in attempt_notes(rows)])


def age_mark(row: pd.Series) -> Any:
    return html.Small(f"older: {row['commit'][:8]}", className="older") if row["is_older"] else None
