"""The order, subject and link of commits: from git where it knows them, else from their dates."""

import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from rnnbench.git import ask_git, commit_url


def hash_lines(commits: Iterable[str]) -> str:
    """Stored text reaches git only where it is a hash."""
    return "\n".join(commit for commit in commits if re.fullmatch(r"[0-9a-f]{40,64}", commit))


def describe_commits(folder: Path, files: pd.DataFrame) -> pd.DataFrame:
    """One row per commit, oldest first. `depth` counts git's commits, measured or not."""
    by_commit = files.sort_values("measured_at").groupby("commit", sort=False)
    commits = by_commit[["date", "measured_at", "subject", "link"]].first()
    commits = commits.astype({"subject": object, "link": object}).assign(depth=float("nan"))
    hashes = hash_lines(commits.index)
    listing = (
        "rev-list",
        "--date-order",
        "--reverse",
        "--ignore-missing",
        "--format=%H %s",
        "--stdin",
    )
    for repository in (folder, Path()) if hashes else ():
        lines = (ask_git(repository, *listing, text_in=hashes) or "").split("\n")[1::2]
        found = {
            line.partition(" ")[0]: (depth, line.partition(" ")[2])
            for depth, line in enumerate(lines)
        }
        if known := [commit for commit in found if commit in commits.index]:
            commits.loc[known, "depth"] = [found[commit][0] for commit in known]
            commits.loc[known, "subject"] = [found[commit][1] for commit in known]
            if url := commit_url(repository):
                commits.loc[known, "link"] = [url + commit for commit in known]
            # A rebase leaves dates out of order; no commit may sort before its parent.
            commits.loc[known, "date"] = commits.loc[known, "date"].cummax()
            break
    commits = commits.sort_values(["date", "depth", "measured_at"], kind="stable")
    return commits.assign(position=range(len(commits)))
