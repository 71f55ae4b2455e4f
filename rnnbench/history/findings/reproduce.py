"""The commands that show a finding again, and that find its commit."""

import shlex
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from rnnbench.cases.series import Series
from rnnbench.git import resolve_commit
from rnnbench.history import commands
from rnnbench.history.commands import Command
from rnnbench.history.findings.events import Event
from rnnbench.history.table.setups import Setup


def _chosen(folder: Path, event: Event, row: pd.Series, into: Path | None = None) -> list[str]:
    metric = commands.telling(row["metric"]) if event.turn else row["metric"]
    return [*commands.selection(folder, row, metric), *commands.storing_flag(into or folder)]


def along_commits(
    folder: Path, event: Event, row: pd.Series, sides: tuple[pd.Series, pd.Series], setup: Setup
) -> tuple[Command, str]:
    """The comparison and the bisection of `row`'s series, between the commits of `sides`."""
    base, head = (side["commit"][:12] for side in sides)
    if pd.isna(row["metric"]):
        again = commands.asv_command(row, "continuous", base, head)
        return Command(again), commands.asv_command(row, "find", f"{base}..{head}") * bool(
            event.size
        )
    chosen = _chosen(folder, event, row)
    if not all(side["source"] == "commit" for side in sides):
        filters = {name: [row[name]] for name in Series._fields}
        return commands.compare_command(folder, base, head, filters, row["machine"]), ""
    flags, torch = commands.built_with(row, setup)
    again = shlex.join(["rnnbench", "compare", base, head, "--measure", *flags, *chosen])
    return Command(again, torch), shlex.join(["rnnbench", "bisect", base, head, *flags, *chosen])


def along_versions(
    folder: Path, event: Event, before: pd.Series, row: pd.Series, setups: Mapping[str, Setup]
) -> Command:
    axis, old, new = event.axis, setups[before["setup"]], setups[row["setup"]]
    base, head = (f"{axis}={commands.release(setup.versions[axis])}" for setup in (old, new))
    if pd.isna(row["metric"]):
        return commands.compare_command(folder, base, head, machine=row["machine"])
    chosen = _chosen(folder, event, row)
    # `--measure` takes the working tree, and one version of each other package.
    checked_out = resolve_commit(Path(), "HEAD")
    moved_on = resolve_commit(Path(), row["commit"]) not in (None, checked_out)
    if old.upgrades(new) == [axis] and not moved_on:
        words = ["rnnbench", "compare", base, head, "--measure", *commands.pins(new, axis), *chosen]
        return Command(shlex.join(words), commands.not_at_hand([old, new]))
    again = Path(".asv", "again")  # `run` would skip what the finding's own folder has
    chosen = _chosen(folder, event, row, again)
    runs = [commands.run_command(*side, chosen) for side in ((before, old), (row, new))]
    names = ["cell", "dtype", "device"] if "--target" in chosen else Series._fields
    stored = commands.compare_command(again, base, head, {name: [row[name]] for name in names})
    text = "; ".join(own.text for own in (*runs, stored))
    torch = [version for run in runs for version in run.downloads]
    return Command(text, torch, any(run.of_no_commit for run in runs))
