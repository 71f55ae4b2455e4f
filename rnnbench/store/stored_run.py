"""An asv result file with its record, and whether the two still fit each other."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rnnbench.cases.series import metric_of
from rnnbench.errors import UsageError
from rnnbench.store.files import read_json
from rnnbench.store.grid import Grid, has_value, read_grids
from rnnbench.store.records import Key, Record, parse_record
from rnnbench.units import counted


def record_key(name: str, grid: Grid, params: tuple[str, ...]) -> Key:
    """Under which a record would describe this value of the benchmark `name`."""
    return "".join(params)[1:-1], grid.shared.get("version", ""), metric_of(name) or name


@dataclass(frozen=True)
class StoredRun:
    path: Path
    data: dict[str, Any]
    grids: dict[str, Grid]  # none in asv's format 1
    record: Record  # as far as it could be read
    damaged_lines: list[int]

    @classmethod
    def read(cls, path: Path) -> "StoredRun":
        data, beside = read_json(path), path.with_suffix(".jsonl")
        if "results" not in data:
            raise UsageError(f"{path} is not an asv result file")
        record, damaged = parse_record(beside.read_bytes()) if beside.exists() else (Record(), [])
        return cls(path, data, read_grids(data) if data["version"] == 2 else {}, record, damaged)

    @property
    def record_path(self) -> Path:
        return self.path.with_suffix(".jsonl")

    def _cells(self) -> Iterator[tuple[Key, dict[str, Any]]]:
        for name, grid in self.grids.items():
            for params, cell in grid.values.items() if metric_of(name) else ():
                yield record_key(name, grid, params), cell

    def values(self) -> dict[Key, str]:
        """As JSON, in which NaN equals NaN."""
        return {key: json.dumps(cell["result"]) for key, cell in self._cells()}

    def values_with_numbers(self) -> set[Key]:
        return {key for key, cell in self._cells() if has_value(cell)}

    def unrecorded(self) -> set[Key]:
        """The values and failures of which the record says nothing."""
        return {k for k, v in self.values().items() if v != "NaN"} - self.record.by_key().keys()

    def damage(self) -> str:
        """What is wrong with the record, or "". One that never existed is not damaged."""
        if self.damaged_lines:
            return f"{self.record_path} is damaged at line {self.damaged_lines[0]}"
        if self.record_path.exists() and (lost := self.unrecorded()):
            return f"{self.record_path} is cut short: it lacks {counted(len(lost), 'verdict')}"
        return ""
