"""`load_results`: any asv results folder as one table."""

import gc
import json
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pandas as pd

from rnnbench.cases.series import BENCHMARK_PREFIX
from rnnbench.errors import one_line
from rnnbench.history.table.asked import asked_text
from rnnbench.history.table.baselines import with_baselines
from rnnbench.history.table.commits import describe_commits
from rnnbench.history.table.notes import NUMBERS, OF_ENTRY, OF_METRIC, Noted, Notes
from rnnbench.history.table.result_file import (
    STATUSES,
    Catalogue,
    Values,
    as_format_2,
    parse_json,
    text,
)
from rnnbench.history.table.samples import with_samples
from rnnbench.history.table.setups import packages_text
from rnnbench.history.table.shown import with_shown
from rnnbench.store.entries import Relative
from rnnbench.store.records import Record, parse_record
from rnnbench.units import counted

COLUMNS = (
    *("machine", "environment", "commit", "date", "benchmark", "params", "version", "unit"),
    *("value", "status", "cell", "variant", "workload", "dtype", "device", "torch", "metric"),
    *("verdict", "cause", "reason", "source"),
    *("kernel", "noise", "note", "yardstick", "hardware", "shape", "measured_at"),
    *("position", "depth", "subject", "link", "file", "asked", "failed_attempt"),
    *("packages", "variables", "target", "case", "interpreted"),
    *("relative", "relative_noise", "baseline", "parameters", "mainline", "device_time"),
    *("passes", "threshold", "judged", "threads", "speedup", "shown"),
)
_OF_SERIES = (
    "benchmark",
    "params",
    "version",
    "unit",
    "cell",
    "variant",
    "workload",
    "dtype",
    "device",
    "metric",
    "parameters",
)
_OF_FILE = ("machine", "environment", "commit", "file", "asked", "packages", "variables")
_UNREADABLE = (OSError, ValueError, KeyError, TypeError, AttributeError, OverflowError)


def load_results(path: str | os.PathLike[str], *, samples: bool = False) -> pd.DataFrame:
    """One row per result file, benchmark and parameter combination.

    A file that can't be read gets a warning, and the rest loads. With `samples=True` the table also
    has `samples`, `ci_low`, `ci_high`, `q25` and `q75`. docs/results-format.md lists the columns.
    """
    rows, problems = read_folder(Path(path))
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    return with_samples(Path(path), rows) if samples else rows


def result_paths(folder: Path, starts: tuple[str, ...] = ("",)) -> list[Path]:
    found = (
        Path(root, name)
        for root, _, names in os.walk(folder)
        for name in names
        if name.lower().endswith((".json", ".jsonl")) and name.startswith(starts)
    )
    return sorted(found, key=str)


@dataclass
class _File:
    facts: dict[str, Any]
    values: Values
    noted: Noted | None = None  # for a file with rnnbench's rows


def read_folder(folder: Path, commits: Iterable[str] = ("",)) -> tuple[pd.DataFrame, list[str]]:
    """The table, and a sentence for each file that could not be read.

    Files are named after their commits, and only those that may be of `commits` are read.
    """
    if not folder.is_dir():
        raise FileNotFoundError(f"there is no results folder {folder}; `rnnbench run` makes one")
    reader = _Reader(folder)
    with _no_collecting():
        paths = result_paths(folder, tuple(commit[:8] for commit in commits))
        results = {path.with_suffix("") for path in paths if path.suffix.lower() == ".json"}
        for path in paths:
            if path.suffix.lower() == ".jsonl" and path.with_suffix("") not in results:
                reader.problems.append(f"{path} was not read: its .json is missing")
            if path.suffix.lower() != ".json" or path.name in ("benchmarks.json", "machine.json"):
                continue
            try:
                reader.files.append(reader.read(path))
            except _UNREADABLE as error:
                why = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
                reader.problems.append(f"{path} was not read: {why}")
    return _table(reader), reader.problems


@contextmanager
def _no_collecting() -> Iterator[None]:
    """Parsed JSON has no cycles, and searching it for some costs as much as parsing it."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class _Reader:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files: list[_File] = []
        self.problems: list[str] = []
        self._machines: dict[Path, Any] = {}
        listed = self._optional(folder / "benchmarks.json")
        self.catalogue = Catalogue({n: b for n, b in listed.items() if isinstance(b, dict)})
        self.notes = Notes(self.catalogue)

    def _optional(self, path: Path) -> dict[str, Any]:
        try:
            return dict(json.loads(path.read_bytes())) if path.exists() else {}
        except _UNREADABLE as error:
            self.problems.append(f"{path} was not read: {one_line(error)}")
            return {}

    def read(self, path: Path) -> _File:
        data = parse_json(path.read_bytes())
        if not isinstance(data, dict):
            raise ValueError("it is not an asv result file")
        commit, results, params = text(data["commit_hash"]), as_format_2(data), data["params"]
        if path.parent not in self._machines:
            self._machines[path.parent] = self._optional(path.parent / "machine.json").get(
                "machine"
            )
        machine = text(params.get("machine", path.parent.name))
        if self._machines[path.parent] not in (None, machine):
            raise ValueError(f"it is from the machine {machine}, and its folder is another's")
        date = float(data["date"])
        if not 0 <= date < 9e12:
            raise ValueError(f"its date {date:g} is no time in milliseconds")
        started = [*next(iter(results.values()), []), *[None] * 4][3]
        variables = sorted((data.get("env_vars") or {}).items())
        facts = {
            "packages": packages_text(params, data.get("requirements") or {}) or None,
            "variables": " ".join(f"{name}={text(value)}" for name, value in variables) or None,
            "machine": machine,
            "environment": text(data.get("env_name")) or path.stem.partition("-")[2],
            "commit": commit,
            "file": path.relative_to(self.folder).as_posix(),
            "date": date,
            "measured_at": started if isinstance(started, int) and 0 < started < 9e12 else date,
            "hardware": ", ".join(
                text(params[k]) for k in ("cpu", "num_cpu", "gpu") if params.get(k)
            ),
            "subject": None,
            "link": None,
            "asked": None,
            "source": None,
            "depth": None,
        }
        facts["last_measured"] = facts["measured_at"]
        file = _File(facts, self.catalogue.read(results))
        if BENCHMARK_PREFIX in "".join(results):
            self._annotate(file, path, text(params.get("torch")) or None)
        return file

    def _record(self, beside: Path) -> Record | None:
        path = beside.with_suffix(".jsonl")
        try:
            record, damaged = parse_record(path.read_bytes(), orjson.loads)
        except FileNotFoundError:
            self.problems.append(f"{path} is missing, so {beside.name} has no verdicts")
            return None
        except (OSError, ValueError) as error:
            self.problems.append(f"{path} was not read: {error}")
            return None
        if damaged:
            self.problems.append(f"{path} is damaged at line {damaged[0]}; the rest was read")
        return record

    def _annotate(self, file: _File, path: Path, torch: str | None) -> None:
        record, facts, values = self._record(path), file.facts, file.values
        file.noted = self.notes.read(values.series, record or Record(""), torch, facts["hardware"])
        if not record:
            return
        facts["subject"], facts["link"] = record.subject or None, record.link or None
        facts["asked"], facts["source"] = asked_text(record.asked) or None, record.source or None
        facts["depth"] = record.depth
        facts["last_measured"] = file.noted.measured_at.max(initial=0) or facts["measured_at"]
        if lost := int(np.sum(file.noted.undescribed & (values.status == STATUSES.index("ok")))):
            self.problems.append(
                f"{path.with_suffix('.jsonl')} is cut short: the verdict is unknown for "
                f"{counted(lost, 'value')}; `rnnbench merge` repairs it from an intact copy"
            )


def _spread(values: list[Any], where: np.ndarray) -> pd.Categorical:
    """`values[where]` as a categorical of text, without making a string for each row."""
    codes, names = pd.factorize(pd.array(values, dtype="str"), sort=True)
    codes = codes.astype(
        np.int8 if len(names) < 127 else np.int16 if len(names) < 32767 else np.int32
    )
    return pd.Categorical.from_codes(codes[where], names, validate=False)


def _table(reader: _Reader) -> pd.DataFrame:
    facts = pd.DataFrame(
        [file.facts for file in reader.files],
        columns=[
            *_OF_FILE,
            "date",
            "measured_at",
            "last_measured",
            "hardware",
            "subject",
            "link",
            "depth",
            "source",
        ],
    )
    commits = describe_commits(reader.folder, facts).loc[facts["commit"]]
    order = np.argsort(commits["position"].to_numpy(), kind="stable")
    files, facts, commits = [reader.files[i] for i in order], facts.iloc[order], commits.iloc[order]
    sizes = np.array([len(file.values.value) for file in files], int)

    def joined(name: str, kind: Any) -> np.ndarray:
        return np.concatenate([np.empty(0, kind), *(getattr(file.values, name) for file in files)])

    def each_row(values: Any, kind: Any) -> np.ndarray:
        return np.repeat(np.asarray(values, kind), sizes)

    series, of_file = (
        joined("series", np.int32).astype(np.intp),
        np.repeat(np.arange(len(files)), sizes),
    )
    # Rows without a record take their notes from their file.
    of_note = each_row(
        [reader.notes.bare(None, hardware, None) for hardware in facts["hardware"]], np.intp
    )
    measured_at = each_row(facts["measured_at"], np.int64)
    numbers = np.full((len(NUMBERS), len(series)), np.nan)
    others: list[tuple[int, Relative]] = []
    for file, start, size in zip(files, np.cumsum(sizes) - sizes, sizes):
        if noted := file.noted:
            span = slice(start, start + size)
            np.copyto(of_note[span], noted.notes, where=noted.notes >= 0)
            np.copyto(measured_at[span], noted.measured_at, where=noted.measured_at > 0)
            numbers[:, start + noted.timed[:, 0].astype(int)] = noted.timed[:, 1:].T
            others += [(int(start) + row, relative) for row, relative in noted.other_relatives]
    columns: dict[str, Any] = {
        "value": joined("value", float),
        "status": _spread(list(STATUSES), joined("status", np.int8)),
        "date": _times(each_row(facts["date"], np.int64)),
        "measured_at": _times(measured_at),
        "position": each_row(commits["position"], np.int32),
        "depth": each_row(commits["depth"], np.float32),
        "mainline": each_row(commits["mainline"], bool),
    }
    for name, column in zip(NUMBERS, numbers):
        columns[name] = column.astype(float if name in ("relative", "device_time") else np.float32)
    columns |= {n: _spread([s.get(n) for s in reader.catalogue.series], series) for n in _OF_SERIES}
    columns |= {n: _spread(list(facts[n]), of_file) for n in _OF_FILE}
    columns |= {n: _spread(list(commits[n]), of_file) for n in ("subject", "link")}
    told = {
        name: [note[i] for note in reader.notes.known]
        for i, name in enumerate(OF_METRIC + OF_ENTRY)
    }
    columns["interpreted"] = np.array(told.pop("interpreted"), bool)[of_note]
    columns["threshold"] = np.array(told.pop("threshold"), np.float32)[of_note]
    columns["threads"] = pd.array(told.pop("threads"), "Int16").take(of_note)
    columns |= {name: _spread(values, of_note) for name, values in told.items()}
    rows = pd.DataFrame({name: columns[name] for name in COLUMNS[:-1]}, copy=False)
    return with_shown(with_baselines(rows, others))


def _times(milliseconds: np.ndarray) -> Any:
    return pd.array(milliseconds.view("datetime64[ms]"), copy=False).tz_localize("UTC")
