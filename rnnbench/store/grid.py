"""One benchmark's row in an asv result file of format 2, as a mapping that is easy to update."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

COLUMNS = [
    "result",
    "params",
    "version",
    "started_at",
    "duration",
    "stats_ci_99_a",
    "stats_ci_99_b",
    "stats_q_25",
    "stats_q_75",
    "stats_number",
    "stats_repeat",
    "samples",
    "profile",
]
_PER_VALUE = [
    name for name in COLUMNS if name in ("result", "samples") or name.startswith("stats_")
]


@dataclass
class Grid:
    shared: dict[str, Any] = field(default_factory=dict)  # version, started_at, duration, profile
    values: dict[tuple[str, ...], dict[str, Any]] = field(default_factory=dict)  # by parameters

    @classmethod
    def read(cls, columns: list[str], row: list[Any]) -> "Grid":
        named = dict(zip(columns, row))
        combinations = itertools.product(*(named.pop("params", None) or []))
        lists = {name: named.pop(name, None) or [] for name in _PER_VALUE}
        values = {
            combination: {
                name: items[i] if i < len(items) else None for name, items in lists.items()
            }
            for i, combination in enumerate(combinations)
        }
        return cls(named, values)

    def row(self) -> list[Any]:
        """A combination that no one measured is a skip, as asv stores it."""
        axes = [list(dict.fromkeys(axis)) for axis in zip(*self.values)]
        cells = [self.values.get(key, {"result": math.nan}) for key in itertools.product(*axes)]
        named = {**self.shared, "params": axes}
        for name in _PER_VALUE:
            items = [cell.get(name) for cell in cells]
            named[name] = items if name == "result" or any(i is not None for i in items) else None
        row = [named.get(name) for name in COLUMNS]
        while row[-1] is None:
            row.pop()
        return row


def has_value(cell: dict[str, Any] | None) -> bool:
    """Whether it holds a number, and not a failure or a skip."""
    return cell is not None and cell["result"] is not None and cell["result"] == cell["result"]


def read_grids(data: dict[str, Any]) -> dict[str, Grid]:
    return {n: Grid.read(data["result_columns"], row) for n, row in data.get("results", {}).items()}


def with_grids(data: dict[str, Any], grids: dict[str, Grid]) -> dict[str, Any]:
    results = {name: grid.row() for name, grid in grids.items()}
    return {**data, "result_columns": COLUMNS, "results": results, "version": 2}


def grid_for(grids: dict[str, Grid], name: str, version: str | None) -> Grid:
    """asv keeps one version of a benchmark per file, so another moves to `name@version`."""
    if name in grids and grids[name].shared.get("version") != version:
        displaced = grids.pop(name)
        grids[f"{name}@{displaced.shared.get('version')}"] = displaced
    if name not in grids:
        grids[name] = grids.pop(f"{name}@{version}", Grid({"version": version}))
    return grids[name]
