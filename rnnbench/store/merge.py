"""Joins results folders. A conflict is reported, and never overwritten."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rnnbench.cases.series import BENCHMARK_PREFIX, metric_of
from rnnbench.errors import UsageError, one_line
from rnnbench.store.files import locked, read_json, write_json, write_whole
from rnnbench.store.grid import Grid, grid_for, read_grids, with_grids
from rnnbench.store.records import Record
from rnnbench.store.save import read_record, save_benchmarks

_HARDWARE = ("cpu", "num_cpu", "arch", "gpu")


@dataclass
class Merged:
    changed: int = 0  # files
    problems: list[str] = field(default_factory=list)  # conflicts and unreadable files


def merge(sources: Sequence[Path], into: Path, keep_newest: bool = False) -> Merged:
    """With `keep_newest`, a series that both sides measured takes the later measurement, as it
    would had both runs written to one folder.
    """
    for source in sources:
        if not any(source.glob("*/*.json")):
            raise UsageError(f"no results in {source}; give the folder that holds benchmarks.json")
    merged = Merged()
    for source in sources:
        for path in [*sorted(source.glob("*/*.json")), *source.glob("benchmarks.json")]:
            try:
                if path.parent == source:
                    _merge_benchmarks(path, into)
                else:
                    with locked(into):
                        _merge_file(path, into / path.relative_to(source), merged, keep_newest)
            except (UsageError, OSError, KeyError, TypeError, IndexError) as error:
                why = str(error) if isinstance(error, UsageError) else one_line(error)
                merged.problems.append(f"{path} was not merged: {why}")
    return merged


def _merge_benchmarks(path: Path, into: Path) -> None:
    listed = read_json(into / path.name)
    theirs = {name: b for name, b in read_json(path).items() if isinstance(b, dict)}
    save_benchmarks(into, {n: b for n, b in theirs.items() if metric_of(n) or n not in listed})


def _merge_file(path: Path, target: Path, merged: Merged, keep_newest: bool) -> None:
    theirs, ours = read_json(path), read_json(target)
    beside, target_beside = path.with_suffix(".jsonl"), target.with_suffix(".jsonl")
    if path.name != "machine.json" and "results" not in theirs:
        raise UsageError("it is not an asv result file")
    if not ours:
        for origin, copy in ((beside, target_beside), (path, target)):
            if origin.exists():
                write_whole(copy, origin.read_bytes())
        merged.changed += 1
        return
    if path.name == "machine.json" or path.read_bytes() == target.read_bytes():
        if beside.exists() and not target_beside.exists():
            write_whole(target_beside, beside.read_bytes())
        return
    record, incoming = read_record(target_beside), read_record(beside)
    recorded = bool(record.entries and incoming.entries)
    facts = [_identity(ours, record, recorded), _identity(theirs, incoming, recorded)]
    if facts[0] != facts[1] or {ours["version"], theirs["version"]} != {2}:
        raise UsageError(f"conflict: {target} is of another commit, hardware or format")
    grids, new_grids = read_grids(ours), read_grids(theirs)
    if keep_newest:
        ours_at, theirs_at = _times(record), _times(incoming)
        for name, version, key in ours_at.keys() & theirs_at.keys():
            later = theirs_at[name, version, key] > ours_at[name, version, key]
            grid_for(grids if later else new_grids, name, version).values.pop(key, None)
    added = _add_values(grids, new_grids, path, merged)
    if not added:
        return
    for entry in incoming.entries:
        key = entry["method"], (repr(entry["series"]),)
        new = {n: m for n, m in entry["metrics"].items() if (BENCHMARK_PREFIX + n, *key) in added}
        record.add([{**entry, "metrics": new}] if new else [])
    if record.entries:
        write_whole(target_beside, record.dumps().encode())
    write_json(target, with_grids(ours, grids))
    merged.changed += 1


def _identity(data: dict[str, Any], record: Record, recorded: bool) -> tuple[Any, ...]:
    """Records come first: `asv machine` words the hardware in its own way, or leaves it out."""
    if not recorded:
        return data["commit_hash"], *map(data["params"].get, _HARDWARE)
    environments = (entry["environment"] for entry in record.entries)
    return data["commit_hash"], {(own.get("cpu"), own.get("cores")) for own in environments}


def _times(record: Record) -> dict[tuple[Any, ...], int]:
    return {
        (BENCHMARK_PREFIX + metric, entry["method"], (repr(entry["series"]),)): entry["measured_at"]
        for entry in record.entries
        for metric in entry["metrics"]
    }


def _add_values(
    ours: dict[str, Grid], theirs: dict[str, Grid], path: Path, merged: Merged
) -> set[tuple[Any, ...]]:
    added = set()
    for name, grid in theirs.items():
        plain, version = name.partition("@")[0], grid.shared.get("version")
        same = plain not in ours or ours[plain].shared.get("version") == version
        home = ours.setdefault(plain if same else f"{plain}@{version}", Grid(grid.shared))
        if len({len(key) for key in [*home.values, *grid.values]}) > 1:
            merged.problems.append(f"conflict: {name} in {path} has other parameters")
            continue
        for key, cell in grid.values.items():
            here = json.dumps(home.values[key]["result"]) if key in home.values else None
            there = json.dumps(cell["result"])
            # In other projects' files, NaN also stands for what a filter left out.
            unselected = () if metric_of(name) else ("NaN",)
            if here is None or (here in unselected and here != there):
                home.values[key] = cell
                added.add((plain, version, key))
            elif here != there and there not in unselected:
                merged.problems.append(
                    f"conflict: {name}({', '.join(key)}) is {there} in {path}; {here} was kept"
                )
    return added
