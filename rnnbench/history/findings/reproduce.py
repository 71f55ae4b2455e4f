"""The commands that show a finding again, and that find its commit."""

import math
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import get_args

import pandas as pd

from rnnbench.cases.series import Series
from rnnbench.git import resolve_commit
from rnnbench.history import commands
from rnnbench.history.change.kinds import THRESHOLD, OfResults
from rnnbench.history.commands import Command
from rnnbench.history.findings.events import Event, Group, Located
from rnnbench.history.findings.locate import History
from rnnbench.history.findings.upgrades import Upgrades
from rnnbench.history.table.lines import State, label
from rnnbench.history.table.samples import entry_of, record_beside
from rnnbench.history.table.setups import Setup, may_lie_between
from rnnbench.store.entries import is_release
from rnnbench.verdicts import FAULTY, PASSING


def commands_for(
    history: History, group: Group, ends: tuple[pd.Series, pd.Series], upgrades: Upgrades
) -> tuple[Command, str]:
    """What shows it again, and what bisects it. `group` has the worst first, and `ends` are the
    rows before it and with it.
    """
    like = [one for one in group if _standing_of(one) == _standing_of(group[0])]
    event = min(like, key=lambda one: one.device not in ("cpu", "")).event
    folder, row = history.folder, history.rows.iloc[event.row]
    if event.previous is None:
        return _cheapest_fault(history, group, event), ""
    if upgrades.are_the_cause:
        before = history.rows.iloc[event.previous]
        command, bisect = _of_upgrades(folder, event, before, row, upgrades.parts)
    elif event.axis == "commit":
        command, bisect = _along_commits(folder, event, row, ends, history.setups[row["setup"]])
    else:
        command, bisect = _along_versions(history, event)
    is_fault = (
        event.after and event.after.verdict in FAULTY and event.kind not in get_args(OfResults)
    )
    if is_fault and event.axis != "commit" and pd.notna(row["metric"]):
        command = _cheapest_fault(history, group, event)
    # `bisect` wants an end that is good, or at least one that it can hold the other against.
    has_good_end = not event.before or event.before.verdict in PASSING or event.kind == "more wrong"
    is_unclear = event.after and event.after.verdict == "inconclusive"
    return command, bisect if pd.isna(row["metric"]) or (has_good_end and not is_unclear) else ""


def _standing_of(one: Located) -> tuple[object, ...]:
    return one.event.kind, one.event.axis, one.event.worse, one.event.recovered, one.gone


def _cheapest_fault(history: History, group: Group, event: Event) -> Command:
    """Of the runs that show it: one that needs no GPU, and then one that needs no download."""
    faulty, state = history.rows.iloc[event.row], group[0].state
    rows = history.newest[history.newest["verdict"] == state.verdict]
    labels = {one.label for one in group}
    showing = [
        row
        for row in rows[rows["metric"] == faulty["metric"]].to_dict("records")
        if label(row) in labels and state.is_like(State.of(row["verdict"], row["cause"]))
    ]

    def cost(row: pd.Series) -> tuple[bool, bool]:
        return row["device"] != "cpu", bool(commands.not_at_hand([history.setups[row["setup"]]]))

    row = min([faulty, *showing], key=cost)
    return commands.point_command(
        history.folder, row, history.setups[row["setup"]], any_commit=True
    )


def _chosen(folder: Path, event: Event, row: pd.Series, into: Path | None = None) -> list[str]:
    chosen = commands.selection(folder, row, _metric(event, row))
    return [*chosen, *commands.storing_flag(into or folder)]


def _threshold(event: Event) -> list[str]:
    percent = f"{100 * event.threshold:.4g}"
    return [] if math.isclose(float(percent), 100 * THRESHOLD) else ["--threshold", percent]


def _metric(event: Event, row: pd.Series) -> str:
    return commands.telling(row["metric"]) if event.turn else str(row["metric"])


def _of_stored(folder: Path, event: Event, row: pd.Series, base: str, head: str) -> Command:
    """For two runs that can't be built again."""
    filters = {name: [row[name]] for name in Series._fields} | {"metric": [_metric(event, row)]}
    return commands.compare_command(folder, base, head, filters, row["machine"])


def _along_commits(
    folder: Path, event: Event, row: pd.Series, sides: tuple[pd.Series, pd.Series], setup: Setup
) -> tuple[Command, str]:
    """The comparison and the bisection of `row`'s series, between the commits of `sides`."""
    base, head = (side["commit"][:12] for side in sides)
    if pd.isna(row["metric"]):
        again = commands.asv_command(row, "continuous", base, head)
        finding = commands.asv_command(row, "find", f"{base}..{head}")
        return Command(again), finding if event.size else ""
    chosen = _chosen(folder, event, row)
    if not all(commands.can_build(row, side) for side in sides):
        return _of_stored(folder, event, row, base, head), ""
    earlier = (
        entry_of(folder, sides[0]).get("target") if sides[0]["params"] == row["params"] else None
    )
    if earlier and "--target" in chosen and earlier not in chosen:  # it has moved since
        chosen += ["--target", earlier]
    flags, torch = commands.built_with(row, setup)
    chosen += _threshold(event)
    again = shlex.join(["rnnbench", "compare", base, head, "--measure", *flags, *chosen])
    bisect = shlex.join(["rnnbench", "bisect", base, head, *flags, *chosen])
    return Command(again, torch), bisect


def _along_versions(history: History, event: Event) -> tuple[Command, str]:
    """The comparison and the bisection of an event's series, between two releases."""
    folder, (before, row) = (
        history.folder,
        (history.rows.iloc[n] for n in (event.previous, event.row)),
    )
    axis, old, new = event.axis, history.setups[before["setup"]], history.setups[row["setup"]]
    base, head = (f"{axis}={commands.release(setup.versions[axis])}" for setup in (old, new))
    if pd.isna(row["metric"]):
        return commands.compare_command(folder, base, head, machine=row["machine"]), ""
    # `--measure` takes the working tree, and one version of each other package.
    moved_on = resolve_commit(Path(), row["commit"]) not in (None, resolve_commit(Path(), "HEAD"))
    if old.upgrades(new) == [axis] and not (moved_on and pd.notna(row["target"])):
        flags = [*commands.pins(new, axis), *_chosen(folder, event, row), *_threshold(event)]
        again, bisect = _between_releases(folder, row, base, head, flags)
        return Command(again, commands.not_at_hand([old, new])), bisect
    apart = Path(".asv", "again")  # `run` would skip what the finding's own folder has
    chosen = _chosen(folder, event, row, apart)
    runs = [commands.run_command(*side, chosen) for side in ((before, old), (row, new))]
    names = ["cell", "dtype", "device"] if "--target" in chosen else Series._fields
    stored = commands.compare_command(apart, base, head, {name: [row[name]] for name in names})
    text = "; ".join(command.text for command in (*runs, stored))
    torch = [version for run in runs for version in run.downloads]
    return Command(text, torch, any(run.of_no_commit for run in runs)), ""


def _of_upgrades(
    folder: Path,
    event: Event,
    before: pd.Series,
    row: pd.Series,
    parts: Mapping[str, tuple[str, str]],
) -> tuple[Command, str]:
    """For what packages did. Two commits that are measured now would both get the new ones."""
    releases = [(name, *pair) for name, pair in parts.items() if all(map(is_release, pair))]
    if len(releases) != 1 or len(parts) != 1:
        return _of_stored(folder, event, row, before["commit"][:12], row["commit"][:12]), ""
    name, old, new = releases[0]
    chosen = _chosen(folder, event, row)
    again, bisect = _between_releases(folder, row, f"{name}={old}", f"{name}={new}", chosen)
    return Command(again), bisect


def _between_releases(
    folder: Path, row: pd.Series, base: str, head: str, flags: list[str]
) -> tuple[str, str]:
    """Nothing is to bisect where no release can lie between them, or a bisection found none."""
    (name, _, old), new = base.partition("="), head.partition("=")[2]
    is_next = record_beside(folder / row["file"]).follows.get(name) == old
    bisect = shlex.join(["rnnbench", "bisect", base, head, *flags])
    again = shlex.join(["rnnbench", "compare", base, head, "--measure", *flags])
    return again, bisect if may_lie_between(old, new) and not is_next else ""
