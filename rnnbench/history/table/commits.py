"""The order, subject and link of commits: from git, or else from stored depths and dates."""

import math
from pathlib import Path

import pandas as pd

from rnnbench.git import commit_url
from rnnbench.history.table.ancestry import Ancestry
from rnnbench.history.table.lines import uncommitted


def describe_commits(folder: Path, files: pd.DataFrame) -> pd.DataFrame:
    """One row per commit, oldest first. `depth` counts git's first parents, measured or not."""
    by_commit = files.sort_values("measured_at").groupby("commit", sort=False)
    commits = by_commit[["date", "measured_at", "subject", "link", "source", "depth"]].first()
    commits = commits.astype({"subject": object, "link": object, "date": float, "depth": float})
    commits = commits.assign(rank=math.nan, mainline=True)
    git = Ancestry.read(folder, commits.index.tolist())
    if known := [commit for commit in git.parents if commit in git.measured]:
        known.sort(key=lambda commit: git.joined.get(commit, math.inf))
        commits.loc[known, "rank"] = range(len(known))
        commits.loc[known, "depth"] = [git.depths[commit] for commit in known]
        commits.loc[known, "subject"] = [git.subjects[commit] for commit in known]
        commits.loc[known, "mainline"] = [commit in git.branches[0].commits for commit in known]
        if url := commit_url(git.repository):
            commits.loc[known, "link"] = [url + commit for commit in known]
        commits.loc[known, "date"] = _rising_dates(git, known, commits["date"].to_dict())
    # Away from the repository, the depths that the runs stored keep them in git's order.
    told = commits[commits["rank"].isna() & commits["depth"].notna()].sort_values(["depth", "date"])
    commits.loc[told.index, "date"], commits.loc[told.index, "rank"] = (
        told["date"].cummax(),
        told["depth"],
    )
    commits = commits.sort_values(["date", "rank", "measured_at"], kind="stable")
    commits = _overtaken_first(commits, by_commit["last_measured"].max())
    return commits.assign(position=range(len(commits)))


def _rising_dates(git: Ancestry, known: list[str], dates: dict[str, float]) -> list[float]:
    """A rebase or a merge leaves dates out of order, and no commit may sort before its parent."""
    rising, latest = {}, 0.0
    for commit in filter(git.joined.__contains__, known):
        rising[commit] = latest = max(latest, dates[commit])
    for commit, parents in git.parents.items():
        rising[commit] = max(
            rising.get(relative, dates.get(relative, 0.0)) for relative in [commit, *parents]
        )
    return [rising[commit] for commit in known]


def _overtaken_first(commits: pd.DataFrame, last_measured: pd.Series) -> pd.DataFrame:
    """A run of uncommitted changes or of another branch isn't the latest once the tip had one."""
    loose = uncommitted(commits)
    if not len(main := commits.index[commits["mainline"] & ~loose]):
        return commits
    tip, last_measured = commits.index.get_loc(main[-1]), last_measured.loc[commits.index]
    overtaken = last_measured < last_measured.iloc[tip]
    commits = commits.assign(mainline=commits["mainline"] & ~(loose & overtaken))
    places = [tip - 0.5 if old and at > tip else at for at, old in enumerate(overtaken)]
    return commits.iloc[sorted(range(len(places)), key=places.__getitem__)]
