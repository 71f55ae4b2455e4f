"""Joins results folders. A conflict is reported, and never overwritten."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rnnbench.cases.series import metric_of
from rnnbench.errors import UsageError, one_line
from rnnbench.store.entries import Entry, is_whole, with_metrics
from rnnbench.store.files import locked, read_json, write_json, write_whole
from rnnbench.store.grid import Grid, has_value, with_grids
from rnnbench.store.records import FailedAttempt, Key
from rnnbench.store.save import save_benchmarks
from rnnbench.store.stored_run import StoredRun, record_key

_HARDWARE = ("cpu", "num_cpu", "arch", "gpu")


@dataclass
class Merged:
    changed: int = 0  # files
    problems: list[str] = field(default_factory=list)  # conflicts and unreadable files


def merge(
    sources: Sequence[Path], into: Path, keep_newest: bool = False, intact_only: bool = False
) -> Merged:
    """With `keep_newest`, a series that both sides measured takes the later measurement, as it
    would had both runs written to one folder. With `intact_only`, a run whose record is damaged
    is left out; without, it is taken as far as it goes. Either way it is reported.
    """
    for source in sources:
        if not any(source.glob("*/*.json")):
            raise UsageError(f"no results in {source}; give the folder that holds benchmarks.json")
    merged = Merged()
    for source in sources:
        for path in [*sorted(source.glob("*/*.json")), *source.glob("benchmarks.json")]:
            target = into / path.relative_to(source)
            try:
                if path.parent == source:
                    _merge_benchmarks(path, into)
                    continue
                with locked(into):
                    if path.name == "machine.json":
                        merged.changed += read_json(path) != {} and _copy_over_start(path, target)
                    else:
                        _merge_run(path, target, merged, keep_newest, intact_only)
            except (UsageError, OSError, KeyError, TypeError, IndexError) as error:
                why = str(error) if isinstance(error, UsageError) else one_line(error)
                merged.problems.append(f"{path} was not merged: {why}")
    return merged


def _merge_benchmarks(path: Path, into: Path) -> None:
    listed = read_json(into / path.name)
    theirs = {name: b for name, b in read_json(path).items() if isinstance(b, dict)}
    save_benchmarks(into, {n: b for n, b in theirs.items() if metric_of(n) or n not in listed})


def _copy_over_start(origin: Path, copy: Path) -> bool:
    """Where `copy` is absent, or is only the start of `origin`, copying loses nothing."""
    content = origin.read_bytes()
    present = copy.read_bytes() if copy.exists() else b""
    if worthwhile := content != present and content.startswith(present):
        write_whole(copy, content)
    return worthwhile


def _merge_run(
    path: Path, target: Path, merged: Merged, keep_newest: bool, intact_only: bool
) -> None:
    theirs = StoredRun.read(path)
    if damage := theirs.damage():
        if intact_only:
            raise UsageError(damage)
        merged.problems.append(damage)
    copied = False
    if not target.exists() or path.read_bytes().startswith(target.read_bytes()):
        if theirs.record_path.exists():
            copied = _copy_over_start(theirs.record_path, target.with_suffix(".jsonl"))
        copied |= _copy_over_start(path, target)
    ours = StoredRun.read(target)
    merged.changed += _join(ours, theirs, merged, keep_newest) or copied


def _join(ours: StoredRun, theirs: StoredRun, merged: Merged, keep_newest: bool) -> bool:
    """Returns whether anything was written."""
    same_file = ours.path.read_bytes() == theirs.path.read_bytes()
    if same_file and ours.record == theirs.record:
        return False
    recorded = bool(ours.record.entries and theirs.record.entries)
    versions = {ours.data["version"], theirs.data["version"]}
    if _identity(ours, recorded) != _identity(theirs, recorded) or versions != {2}:
        raise UsageError(f"conflict: {ours.path} is of another commit, hardware or format")
    record, before = ours.record, ours.record.dumps()
    values_before = json.dumps(with_grids(ours.data, ours.grids))
    here, there = record.by_key(), theirs.record.by_key()
    newer = {
        key: _standing(there[key], key[2]) > _standing(here[key], key[2])
        for key in (here.keys() & there.keys() if keep_newest else ())
    }
    taken = _add_values(ours.grids, theirs.grids, newer, theirs.path, merged)
    same = theirs.values().items() & ours.values().items()
    wanted = taken | {key for key, _ in same if key not in here}
    record.add(
        with_metrics(e, [m for m in e["metrics"] if (e["series"], e["method"], m) in wanted])
        for e in theirs.record.entries
    )
    record.add_ratios(theirs.record)
    valued = ours.values_with_numbers()
    record.add_attempts(
        FailedAttempt.of(entry, key[2])
        for side in (here, there)
        for key, entry in side.items()
        if key in valued and "value" not in entry["metrics"][key[2]]
    )
    record.add_attempts(theirs.record.failed_attempts)
    record.add_asked(theirs.record.asked)
    record.follows |= theirs.record.follows
    record.depth = record.depth or theirs.record.depth
    if not here:
        record.source, record.subject = theirs.record.source, theirs.record.subject
        record.link = theirs.record.link
    if ours.damaged_lines and ours.unrecorded():
        raise UsageError(f"{ours.damage()}, and this copy does not have all that it lost")
    new_record = bool(record.entries) and (record.dumps() != before or bool(ours.damaged_lines))
    if new_record:
        write_whole(ours.record_path, record.dumps().encode())
    data = with_grids(ours.data, ours.grids)
    if new_values := json.dumps(data) != values_before:
        write_json(ours.path, data)
    return new_record or new_values


def _standing(entry: Entry, metric: str) -> tuple[bool, int]:
    return is_whole(entry["metrics"][metric]), entry["measured_at"]


def _identity(run: StoredRun, recorded: bool) -> tuple[Any, ...]:
    """Records come first: `asv machine` words the hardware in its own way, or leaves it out."""
    if not recorded:
        return run.data["commit_hash"], *map(run.data["params"].get, _HARDWARE)
    environments = (entry["environment"] for entry in run.record.entries)
    return run.data["commit_hash"], {
        (environment.get("cpu"), environment.get("cores")) for environment in environments
    }


def _add_values(
    ours: dict[str, Grid],
    theirs: dict[str, Grid],
    newer: dict[Key, bool],
    path: Path,
    merged: Merged,
) -> set[Key]:
    """Returns what was taken from `theirs`. `newer` settles conflicts."""
    taken = set()
    for name, grid in theirs.items():
        plain, version = name.partition("@")[0], grid.shared.get("version")
        same = plain not in ours or ours[plain].shared.get("version") == version
        home = ours.setdefault(plain if same else f"{plain}@{version}", Grid(grid.shared))
        if len({len(key) for key in [*home.values, *grid.values]}) > 1:
            merged.problems.append(f"conflict: {name} in {path} has other parameters")
            continue
        for params, cell in grid.values.items():
            key, held = record_key(name, grid, params), home.values.get(params)
            here, there = json.dumps(held and held["result"]), json.dumps(cell["result"])
            if held is None:
                take = True
            elif metric_of(name) and has_value(held) != has_value(cell):
                take = has_value(cell)
            elif key in newer:
                take = newer[key]
            elif not metric_of(name) and "NaN" in (here, there):
                take = here == "NaN" != there  # there, NaN also stands for what a filter left out
            else:
                take = False
                if here != there:
                    merged.problems.append(
                        f"conflict: {name}({', '.join(params)}) is {there} in {path}; "
                        f"{here} was kept"
                    )
            if take:
                home.values[params] = cell
                taken.add(key)
    return taken
