"""Reads one asv result file, of format 1 or 2."""

import ast
import itertools
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from rnnbench.cases.series import UNITS, Series, metric_of

STATUSES = ("ok", "failed", "skipped")
_SKIPPED = STATUSES.index("skipped")

# orjson is strict, and asv writes bare NaN and Infinity. They pass the parser as these numbers.
_NAN, _INFINITY = "-7.771234567891e-307", "1.7771234567891e308"
_UNIT_BY_PREFIX = {"time": "seconds", "timeraw": "seconds", "mem": "bytes", "peakmem": "bytes"}


def parse_json(content: bytes) -> Any:
    content = content.removeprefix(b"\xef\xbb\xbf")
    if b"N" in content:
        content = content.replace(b"NaN", _NAN.encode())
    if b"I" in content:
        content = content.replace(b"Infinity", _INFINITY.encode())
    return orjson.loads(content)


def text(value: Any) -> str:
    """A string from `parse_json`, with the words that it replaced put back."""
    return "" if value is None else str(value).replace(_NAN, "NaN").replace(_INFINITY, "Infinity")


def as_format_2(data: dict[str, Any]) -> dict[str, list[Any]]:
    """Each benchmark's [result, params, version, started_at, …], in asv's usual order."""
    if data["version"] == 1:
        versions = data.get("benchmark_version") or {}
        return {name: _upgraded(old, versions.get(name)) for name, old in data["results"].items()}
    if data["version"] != 2:
        raise ValueError(f"it has asv's format {data['version']}; upgrade rnnbench")
    columns, first = data["result_columns"], ["result", "params", "version", "started_at"]
    if columns[:4] == first:
        return data["results"]
    named = {name: dict(zip(columns, row)) for name, row in data["results"].items()}
    return {name: [row.get(column) for column in first] for name, row in named.items()}


def _upgraded(old: Any, version: str | None) -> list[Any]:
    result, params = (old.get("result"), old.get("params")) if isinstance(old, dict) else (old, [])
    return [result if result is None or isinstance(result, list) else [result], params, version]


@dataclass(frozen=True)
class Values:
    series: np.ndarray  # positions in Catalogue.series
    value: np.ndarray
    status: np.ndarray  # positions in STATUSES


class Catalogue:
    """Numbers each benchmark, version and parameter combination, over all files.

    Most files repeat another's grids, so those are labelled once and then only recognised.
    """

    def __init__(self, listed: Mapping[str, Any]) -> None:
        self.series: list[dict[str, Any]] = []
        self._listed = listed  # benchmarks.json, which describes only the present
        self._numbers: dict[tuple[str, str, str], int] = {}
        self._grids: dict[str, list[tuple[Any, np.ndarray]]] = {}
        self._layouts: dict[tuple[str, ...], tuple[Any, np.ndarray, list[int]]] = {}

    def read(self, results: dict[str, list[Any]]) -> Values:
        names, rows = tuple(results), results.values()
        grids = [row[1:3] for row in rows]
        layout = self._layouts.get(names)
        if layout is None or layout[0] != grids:
            parts = [self.grid(name, grid) for name, grid in zip(names, grids)]
            layout = grids, np.concatenate([np.empty(0, np.int32), *parts]), list(map(len, parts))
            self._layouts[names] = layout
        _, series, sizes = layout
        try:
            lists = [row[0] or [None] * size for row, size in zip(rows, sizes)]
            if list(map(len, lists)) != sizes:
                raise ValueError
            value = np.fromiter(itertools.chain.from_iterable(lists), float, len(series))
        except (ValueError, TypeError, IndexError):
            series, value = self._read_slowly(results)
        status = np.isnan(value).astype(np.int8)
        skipped, infinite = value == float(_NAN), np.abs(value) == float(_INFINITY)
        status[skipped], value[skipped] = _SKIPPED, math.nan
        value[infinite] *= math.inf
        return Values(series, value, status)

    def _read_slowly(self, results: dict[str, list[Any]]) -> tuple[np.ndarray, np.ndarray]:
        """What is no number has failed, and so has a combination for which a list is too short."""
        series, values = [], []
        for name, row in results.items():
            numbers = self.grid(name, row[1:3]).tolist()
            found = row[0] if row and isinstance(row[0], list) else row[:1]
            version = text(row[2]) if len(row) > 2 else ""
            numbers += [
                self._number(name, [("position", str(i))], version)
                for i in range(len(numbers), len(found))
            ]
            series += numbers
            values += [v if isinstance(v, (int, float)) else math.nan for v in found]
            values += [math.nan] * (len(numbers) - len(found))
        return np.array(series, np.int32), np.array(values, float)

    def grid(self, name: str, grid: list[Any]) -> np.ndarray:
        known = self._grids.setdefault(name, [])
        for other, numbers in reversed(known[-20:]):
            if other == grid:
                return numbers
        params, version = [*grid, None, None][:2]
        axes = [_labels(axis) for axis in params or []]
        if math.prod(map(len, axes)) > 10**6:
            raise ValueError(f"{name} has more than a million parameter combinations")
        names = ["series"] if metric_of(name) else self._listed.get(name, {}).get("param_names")
        if not isinstance(names, list) or len(names) != len(axes):
            names = [f"param{number + 1}" for number in range(len(axes))]
        combinations = (list(zip(map(text, names), values)) for values in itertools.product(*axes))
        numbers = np.array(
            [self._number(name, combination, text(version)) for combination in combinations],
            np.int32,
        )
        known.append((grid, numbers))
        return numbers

    def _number(self, name: str, pairs: list[tuple[str, str]], version: str) -> int:
        params = ", ".join(f"{key}={value}" for key, value in pairs)
        plain = name.removesuffix(f"@{version}")
        key = text(plain), params, version
        if key not in self._numbers:
            self._numbers[key] = len(self.series)
            facts = self._facts(plain, params)
            if "metric" not in facts:
                facts["parameters"] = json.dumps(dict(pairs), ensure_ascii=False)
            self.series.append(dict(zip(("benchmark", "params", "version"), key)) | facts)
        return self._numbers[key]

    def _facts(self, name: str, params: str) -> dict[str, Any]:
        metric = metric_of(name)
        if metric and params.count("/") == len(Series._fields) - 1:
            series = Series.parse(params.removeprefix("series="))
            return {"unit": UNITS[metric], "metric": metric, **series._asdict()}
        by_name = _UNIT_BY_PREFIX.get(name.rpartition(".")[2].partition("_")[0], "")
        return {"unit": text(self._listed.get(name, {}).get("unit", by_name))}


def _labels(axis: list[Any]) -> list[str]:
    """Values are stored as reprs. A string loses its quotes, unless two would then clash."""
    reprs = [text(value) for value in axis]
    plain = [_unquoted(value) for value in reprs]
    return plain if len(set(plain)) == len(plain) else reprs


def _unquoted(value: str) -> str:
    try:
        literal = ast.literal_eval(value) if value.endswith(("'", '"')) else value
    except (ValueError, SyntaxError):
        return value
    return literal if isinstance(literal, str) else value
