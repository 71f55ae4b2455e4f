"""The commands that show a finding again, and that find its commit."""

import math
import shlex
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from rnnbench.cases.series import Series
from rnnbench.git import resolve_commit
from rnnbench.history import commands
from rnnbench.history.commands import Command
from rnnbench.history.compare.comparison import THRESHOLD
from rnnbench.history.findings.events import Event
from rnnbench.history.table.lines import version_key
from rnnbench.history.table.samples import entry_of, record_beside
from rnnbench.history.table.setups import Setup
from rnnbench.store.entries import is_release
from rnnbench.verdicts import FAULTY, PASSING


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
    earlier = (
        entry_of(folder, sides[0]).get("target") if sides[0]["params"] == row["params"] else None
    )
    if earlier and "--target" in chosen and earlier not in chosen:  # it has moved since
        chosen += ["--target", earlier]
    flags, torch = commands.built_with(row, setup)
    again = shlex.join(["rnnbench", "compare", base, head, "--measure", *flags, *chosen])
    bisect = shlex.join(["rnnbench", "bisect", base, head, *flags, *chosen])
    return Command(again, torch), bisect if commands.can_build(row) else ""


def along_versions(
    folder: Path, event: Event, before: pd.Series, row: pd.Series, setups: Mapping[str, Setup]
) -> tuple[Command, str]:
    """The comparison and the bisection of `row`'s series, between two releases."""
    axis, old, new = event.axis, setups[before["setup"]], setups[row["setup"]]
    base, head = (f"{axis}={commands.release(setup.versions[axis])}" for setup in (old, new))
    if pd.isna(row["metric"]):
        return commands.compare_command(folder, base, head, machine=row["machine"]), ""
    chosen = _chosen(folder, event, row)
    # `--measure` takes the working tree, and one version of each other package.
    checked_out = resolve_commit(Path(), "HEAD")
    moved_on = resolve_commit(Path(), row["commit"]) not in (None, checked_out)
    if old.upgrades(new) == [axis] and not moved_on:
        again, bisect = _between_releases(
            folder, row, base, head, [*commands.pins(new, axis), *chosen]
        )
        return Command(again, commands.not_at_hand([old, new])), bisect
    apart = Path(".asv", "again")  # `run` would skip what the finding's own folder has
    chosen = _chosen(folder, event, row, apart)
    runs = [commands.run_command(*side, chosen) for side in ((before, old), (row, new))]
    names = ["cell", "dtype", "device"] if "--target" in chosen else Series._fields
    stored = commands.compare_command(apart, base, head, {name: [row[name]] for name in names})
    text = "; ".join(own.text for own in (*runs, stored))
    torch = [version for run in runs for version in run.downloads]
    return Command(text, torch, any(run.of_no_commit for run in runs)), ""


def of_upgrades(
    folder: Path,
    event: Event,
    before: pd.Series,
    row: pd.Series,
    parts: Mapping[str, tuple[str, str]],
) -> tuple[Command, str]:
    """For what packages did. Two commits that are measured now would both get the new ones."""
    releases = [(name, *pair) for name, pair in parts.items() if all(map(is_release, pair))]
    if len(releases) != 1 or len(parts) != 1:
        filters = {name: [row[name]] for name in Series._fields}
        sides = before["commit"][:12], row["commit"][:12]
        return commands.compare_command(folder, *sides, filters, row["machine"]), ""
    name, old, new = releases[0]
    chosen = _chosen(folder, event, row)
    again, bisect = _between_releases(folder, row, f"{name}={old}", f"{name}={new}", chosen)
    return Command(again), bisect


def _between_releases(
    folder: Path, row: pd.Series, base: str, head: str, flags: list[str]
) -> tuple[str, str]:
    """Nothing is to bisect where no release can lie between them, or a bisection found none."""
    (name, _, old), new = base.partition("="), head.partition("=")[2]
    first, last = (version_key(own)[0].release for own in (old, new))
    is_next = first[:-1] == last[:-1] and last[-1] - first[-1] == 1
    is_next |= record_beside(folder / row["file"]).follows.get(name) == old
    bisect = shlex.join(["rnnbench", "bisect", base, head, *flags])
    again = shlex.join(["rnnbench", "compare", base, head, "--measure", *flags])
    return again, "" if is_next or first >= last else bisect


def can_bisect(event: Event, row: pd.Series) -> bool:
    """Whether `bisect` would take the two ends for a good one and a regression against it."""
    if pd.isna(row["metric"]):  # asv's own `find` takes any
        return True
    if event.turn:
        is_failing = event.after and event.after.verdict in (*FAULTY, "unsupported")
        return bool(event.before and event.before.verdict in PASSING and is_failing)
    return event.size > math.log1p(THRESHOLD)
