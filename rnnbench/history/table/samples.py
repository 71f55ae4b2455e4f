"""What the table leaves in the files: raw samples, intervals and whole record entries."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson
import pandas as pd

from rnnbench.cases.series import BENCHMARK_PREFIX
from rnnbench.history.table.result_file import Catalogue, as_format_2
from rnnbench.store.entries import Entry, Operators
from rnnbench.store.records import Record, parse_record

_OF_ENTRY, _KEPT_FILES = ("file", "params", "version", "metric"), 64
_STATS = {"ci_low": "ci_99_a", "ci_high": "ci_99_b", "q25": "q_25", "q75": "q_75"}


def with_samples(folder: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """`rows` with `samples`, `ci_low`, `ci_high`, `q25` and `q75`. Their files are read again."""
    listed = {}
    with suppress(OSError, ValueError):  # loading has named it already
        listed = json.loads((folder / "benchmarks.json").read_bytes())
    catalogue, found = Catalogue(listed), {}
    for name, of_file in rows.groupby("file", observed=True):
        cells = dict(_cells(folder / str(name), catalogue, set(of_file["benchmark"].unique())))
        for entry in read_entries(folder / str(name)):
            for metric, measured in entry["metrics"].items():
                key = BENCHMARK_PREFIX + metric, f"series={entry['series']}", entry["method"]
                if key in cells and "rounds" in measured:
                    cells[key]["samples"] = [s for samples in measured["rounds"] for s in samples]
        for index, *names in of_file[["benchmark", "params", "version"]].itertuples():
            found[index] = cells.get(tuple(names), {})
    extra = pd.DataFrame([found[i] for i in rows.index], rows.index, ["samples", *_STATS])
    return rows.join(extra.astype(dict.fromkeys(_STATS, float)))


def _cells(
    path: Path, catalogue: Catalogue, wanted: set[str]
) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
    data = json.loads(path.read_bytes())
    for name, row in as_format_2(data).items():
        if name.partition("@")[0] not in wanted and name not in wanted:
            continue
        stored = data["results"][name]
        if data["version"] == 2:
            named = dict(zip(data["result_columns"], stored))
            lists = {column: named.get(f"stats_{key}") for column, key in _STATS.items()}
        else:
            named = stored if isinstance(stored, dict) else {}
            stats = named.get("stats") or []
            old = [one or {} for one in (stats if isinstance(stats, list) else [stats])]
            lists = {"q25": [s.get("q_25") for s in old], "q75": [s.get("q_75") for s in old]}
            for end, column in enumerate(("ci_low", "ci_high")):
                lists[column] = [s.get("ci_99", [None, None])[end] for s in old]
        lists["samples"] = named.get("samples")
        for index, number in enumerate(catalogue.grid(name, row[1:3])):
            series = catalogue.series[number]
            cell = {
                column: (items or [])[index]
                for column, items in lists.items()
                if index < len(items or [])
            }
            yield (series["benchmark"], series["params"], series["version"]), cell


def record_beside(result_file: Path) -> Record:
    try:
        return parse_record(result_file.with_suffix(".jsonl").read_bytes(), orjson.loads)[0]
    except (OSError, ValueError):  # loading has named it already
        return Record()


def read_entries(result_file: Path) -> list[Entry]:
    return record_beside(result_file).entries


class Entries:
    """The records' entries behind rows of the table. Each file is read once."""

    def __init__(self, folder: Path) -> None:
        self._by_key = lru_cache(_KEPT_FILES)(lambda file: record_beside(folder / file).by_key())

    def of(self, row: pd.Series, ending: str = "") -> Entry:
        """Empty for another project's benchmark. `ending` is that of a pair's columns."""
        return self._find(*(row[name + ending] for name in _OF_ENTRY))

    def of_each(self, rows: pd.DataFrame) -> list[Entry]:
        return [self._find(*key) for key in zip(*(rows[name].tolist() for name in _OF_ENTRY))]

    def _find(self, file: str, params: str, version: str, metric: str) -> Entry:
        if pd.isna(metric):
            return {}
        return self._by_key(file).get((params.removeprefix("series="), version, metric), {})

    def operators(self, row: pd.Series, ending: str = "") -> Operators | None:
        return self.of(row, ending).get("metrics", {}).get(row["metric"], {}).get("operators")


def entry_of(folder: Path, row: pd.Series) -> Entry:
    return Entries(folder).of(row)
