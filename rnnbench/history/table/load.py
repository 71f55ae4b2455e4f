"""`load_results`: any asv results folder as one table."""

import json
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pandas as pd

from rnnbench.errors import one_line
from rnnbench.history.table.asked import asked_text
from rnnbench.history.table.commits import describe_commits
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
from rnnbench.store.entries import Environment
from rnnbench.store.records import Record, parse_record
from rnnbench.units import counted

COLUMNS = (
    *("machine", "environment", "commit", "date", "benchmark", "params", "version", "unit"),
    *("value", "status", "cell", "variant", "workload", "dtype", "device", "torch", "metric"),
    *("verdict", "cause", "reason", "source"),
    *("kernel", "noise", "note", "yardstick", "hardware", "shape", "measured_at"),
    *("position", "depth", "subject", "link", "file", "asked", "failed_attempt"),
    *("packages", "variables", "target", "case", "interpreted"),
    *("relative", "relative_noise", "baseline", "parameters"),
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
_OF_RECORD = (
    "verdict",
    "cause",
    "reason",
    "kernel",
    "note",
    "shape",
    "failed_attempt",
    "target",
    "case",
    "interpreted",
    "baseline",
    "torch",
    "hardware",
    "source",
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


def result_paths(folder: Path) -> list[Path]:
    found = (Path(root, name) for root, _, names in os.walk(folder) for name in names)
    return sorted(path for path in found if path.suffix.lower() in (".json", ".jsonl"))


@dataclass
class _File:
    facts: dict[str, Any]
    values: Values
    # For rnnbench's rows: a position in _Reader.notes, or -1; and noise, yardstick and time.
    notes: np.ndarray | None = None
    numbers: np.ndarray | None = None


def read_folder(folder: Path) -> tuple[pd.DataFrame, list[str]]:
    """The table, and a sentence for each file that could not be read."""
    if not folder.is_dir():
        raise FileNotFoundError(f"there is no results folder {folder}; `rnnbench run` makes one")
    reader = _Reader(folder)
    for path in result_paths(folder):
        if path.suffix.lower() == ".json" and path.name not in ("benchmarks.json", "machine.json"):
            try:
                reader.files.append(reader.read(path))
            except _UNREADABLE as error:
                why = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
                reader.problems.append(f"{path} was not read: {why}")
    return _table(reader), reader.problems


class _Reader:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files: list[_File] = []
        self.problems: list[str] = []
        self.notes: dict[tuple[Any, ...], int] = {}  # each combination of _OF_RECORD
        self._machines: dict[Path, Any] = {}
        listed = self._optional(folder / "benchmarks.json")
        self.catalogue = Catalogue({n: b for n, b in listed.items() if isinstance(b, dict)})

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
        }
        file = _File(facts, self.catalogue.read(results))
        if "rnn.track_" in "".join(results):
            record = self._record(path)
            lost = self._annotate(file, record, text(params.get("torch")) or None)
            if record and lost:
                self.problems.append(
                    f"{path.with_suffix('.jsonl')} is cut short: the verdict is unknown for "
                    f"{counted(lost, 'value')}; `rnnbench merge` repairs it from an intact copy"
                )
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

    def _annotate(self, file: _File, record: Record | None, torch: str | None) -> int:
        """Returns the number of values of which the record says nothing."""
        facts, told = file.facts, {}
        attempts = {a.key: a.reason for a in record.failed_attempts} if record else {}
        hardware, source = facts["hardware"], (record.source or None) if record else None
        if record:
            facts["subject"], facts["link"] = record.subject or None, record.link or None
            facts["asked"] = asked_text(record.asked) or None
        for entry in record.entries if record else ():
            environment = entry["environment"]
            where = environment.get("torch", torch), _hardware(environment) or hardware, source
            case = entry.get("case")
            subject = (
                entry.get("target"),
                orjson.dumps(case).decode() if case and isinstance(case, dict) else None,
                bool(entry.get("interpret_triton")),
            )
            for metric, own in entry["metrics"].items():
                verdict = own.get("verdict", entry["verdict"])
                cause = entry.get("cause") if verdict == entry["verdict"] else None
                reason = own.get("reason", entry.get("reason")) or None
                relative = own.get("relative", {})
                note = (
                    verdict,
                    cause,
                    reason,
                    entry.get("kernel"),
                    own.get("note"),
                    own.get("shape", entry.get("shape")),
                    attempts.get((entry["series"], entry["method"], metric)),
                )
                number = self.notes.setdefault(
                    (*note, *subject, relative.get("baseline"), *where), len(self.notes)
                )
                key = metric, f"series={entry['series']}", entry["method"]
                told[key] = (
                    number,
                    own.get("noise"),
                    own.get("yardstick"),
                    entry.get("measured_at"),
                    relative.get("ratio"),
                    relative.get("noise"),
                )
        bare = self.notes.setdefault(_bare_note(torch, hardware, source), len(self.notes))
        rows = []
        for number in file.values.series.tolist():
            series = self.catalogue.series[number]
            key = series.get("metric"), series["params"], series["version"]
            rows.append(told.get(key) or (bare if key[0] else -1, None, None, None, None, None))
        table = np.array(rows, float).reshape(-1, 6)
        file.notes, file.numbers = table[:, 0].astype(np.int32), table[:, 1:]
        return int(np.sum((file.notes == bare) & (file.values.status == STATUSES.index("ok"))))


def _bare_note(*where: str | None) -> tuple[str | None, ...]:
    """`_OF_RECORD` for a row that no record describes, with only its last members."""
    return (None,) * (len(_OF_RECORD) - len(where)) + where


def _hardware(environment: Environment) -> str:
    if "cpu" not in environment:
        return ""
    threads = environment.get("threads", 1)
    parts = [environment["cpu"], f"{environment.get('cores')} cores", environment.get("gpu")]
    return ", ".join(str(part) for part in [*parts, f"{threads} threads" * (threads != 1)] if part)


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
        columns=[*_OF_FILE, "date", "measured_at", "hardware", "subject", "link"],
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
    # Rows without a record take their notes from their file; those notes follow the records'.
    notes = [*reader.notes, *(_bare_note(None, hardware, None) for hardware in facts["hardware"])]
    of_note = of_file + len(reader.notes)
    measured_at = each_row(facts["measured_at"], np.int64)
    noise, yardstick = np.full((2, len(series)), np.nan, np.float32)
    ratios = np.full((2, len(series)), np.nan)
    for file, stop, size in zip(files, np.cumsum(sizes), sizes):
        if file.notes is not None and file.numbers is not None:
            span, known = slice(stop - size, stop), np.isfinite(file.numbers[:, 2])
            of_note[span][file.notes >= 0] = file.notes[file.notes >= 0]
            noise[span], yardstick[span] = file.numbers[:, :2].T
            ratios[:, span] = file.numbers[:, 3:].T
            measured_at[span][known] = file.numbers[known, 2]
    columns: dict[str, Any] = {
        "value": joined("value", float),
        "status": _spread(list(STATUSES), joined("status", np.int8)),
        "date": _times(each_row(facts["date"], np.int64)),
        "measured_at": _times(measured_at),
        "position": each_row(commits["position"], np.int32),
        "depth": each_row(commits["depth"], np.float32),
        "noise": noise,
        "relative": ratios[0],
        "relative_noise": ratios[1],
        "yardstick": yardstick,
    }
    columns |= {n: _spread([s.get(n) for s in reader.catalogue.series], series) for n in _OF_SERIES}
    columns |= {n: _spread(list(facts[n]), of_file) for n in _OF_FILE}
    columns |= {n: _spread(list(commits[n]), of_file) for n in ("subject", "link")}
    told = {name: [note[i] for note in notes] for i, name in enumerate(_OF_RECORD)}
    columns["interpreted"] = np.array(told.pop("interpreted"), bool)[of_note]
    columns |= {name: _spread(values, of_note) for name, values in told.items()}
    return pd.DataFrame({name: columns[name] for name in COLUMNS}, copy=False)


def _times(milliseconds: np.ndarray) -> Any:
    return pd.array(milliseconds.view("datetime64[ms]"), copy=False).tz_localize("UTC")
