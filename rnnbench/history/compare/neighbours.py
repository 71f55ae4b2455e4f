"""Which stored points of a series belong side by side."""

import pandas as pd

from rnnbench.history.table.lines import version_key
from rnnbench.history.table.setups import versions_of


def like_for_like(rows: pd.DataFrame, along: str) -> pd.DataFrame:
    """Along versions: the newest commit that has all of them, or else each version's newest.

    Along commits: the main line, and what has been measured since its last commit.
    """
    if along == "commit":
        if rows["mainline"].all():
            return rows
        last = rows["position"][rows["mainline"]].max() if rows["mainline"].any() else -1
        return rows[rows["mainline"] | (rows["position"] > last)]
    versions = versions_of(rows, along)
    spans = versions.groupby(rows["position"]).nunique()
    if len(whole := spans.index[spans == versions.nunique()]):
        return rows[rows["position"] == whole.max()]
    return rows[rows["position"] == rows["position"].groupby(versions).transform("max")]


def point_before(line: pd.DataFrame, row: pd.Series) -> pd.Series | None:
    """The point before: at an earlier commit, or at the same one under an earlier setup."""
    near = line[line["position"] <= row["position"]]
    near = near[near["position"] >= near["position"].drop_duplicates().nlargest(2).min()].to_dict(
        "records"
    )
    earlier = [
        p
        for p in near
        if p["position"] < row["position"] or version_key(p["setup"]) < version_key(row["setup"])
    ]
    return max(
        earlier,
        key=lambda p: (p["setup"] == row["setup"], p["position"], version_key(p["setup"])),
        default=None,
    )
