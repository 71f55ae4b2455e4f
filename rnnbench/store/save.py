"""Adds measurements to a results folder."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from rnnbench.cases.series import BENCHMARK_PREFIX, metric_of
from rnnbench.errors import UsageError
from rnnbench.store.entries import Entry, Measurement, is_whole, with_metrics
from rnnbench.store.files import locked, read_json, write_json, write_whole
from rnnbench.store.grid import Grid, grid_for, has_value, read_grids, with_grids
from rnnbench.store.records import FailedAttempt, Record, parse_record
from rnnbench.verdicts import STATUS

SourceKind = Literal["commit", "dirty", "none"]


@dataclass(frozen=True)
class Source:
    """The code that was measured."""

    kind: SourceKind
    commit: str
    date: int  # in milliseconds
    subject: str = ""
    link: str = ""
    depth: int | None = None  # its first parents, which order it where git is not at hand


def result_name(commit: str, environment: str) -> str:
    """That of its files, without their ending."""
    return f"{commit[:8]}-{environment}"


@dataclass(frozen=True)
class Run:
    """What one result file is about."""

    source: Source
    environment: str
    params: Mapping[str, str]  # asv's: the machine's facts, python and the requirements
    requirements: Mapping[str, str] = field(default_factory=dict)
    env_vars: dict[str, str] = field(default_factory=dict)
    asked: str = ""  # what was selected, in the command line's words
    finished: bool = False
    follows: Mapping[str, str] = field(default_factory=dict)  # the release before a requirement's

    def path(self, folder: Path) -> Path:
        return (
            folder
            / self.params["machine"]
            / f"{result_name(self.source.commit, self.environment)}.json"
        )


def save(
    folder: Path, run: Run, entries: Sequence[Entry], others: Mapping[str, Any] | None = None
) -> list[FailedAttempt]:
    """Store `entries` beside what is there. `others` are rows of a project's own asv benchmarks.

    A failure or a skip never replaces a value. Those that met one are returned.
    """
    path, source = run.path(folder), run.source
    with locked(folder):
        data = read_json(path)
        if data.get("commit_hash", source.commit) != source.commit:
            raise UsageError(
                f"{path} belongs to another commit, {data['commit_hash']}; move it away"
            )
        grids = read_grids(data)
        record = read_record(path.with_suffix(".jsonl"))
        stored, attempts = _fill(grids, _without_halves(entries, record))
        torch = entries[0]["environment"].get("torch") if entries else None
        data |= {
            "commit_hash": source.commit,
            "env_name": run.environment,
            "date": source.date,
            "params": {**run.params} | data.get("params", {}) | ({"torch": torch} if torch else {}),
            "python": run.params["python"],
            "requirements": run.requirements,
            "env_vars": run.env_vars,
        }
        data = with_grids(data, grids)
        data["results"] |= others or {}
        record.follows |= run.follows
        record.source, record.subject, record.link = source.kind, source.subject, source.link
        record.depth = source.depth or record.depth
        record.add(stored)
        record.add_attempts(attempts)
        record.add_asked({run.asked: run.finished} if run.asked else {})
        write_whole(path.with_suffix(".jsonl"), record.dumps().encode())
        write_json(path, data)
    return attempts


def _without_halves(entries: Sequence[Entry], record: Record) -> list[Entry]:
    """A time that is still being measured doesn't replace one that was finished."""
    whole = {key for key, old in record.by_key().items() if is_whole(old["metrics"][key[2]])}

    def counts(entry: Entry, metric: str) -> bool:
        is_half = entry["metrics"][metric].get("unfinished")
        return not (is_half and (entry["series"], entry["method"], metric) in whole)

    return [with_metrics(e, [m for m in e["metrics"] if counts(e, m)]) for e in entries]


def _fill(
    grids: dict[str, Grid], entries: Sequence[Entry]
) -> tuple[list[Entry], list[FailedAttempt]]:
    """What of `entries` went into the grids, and what gave way to a value."""
    stored, attempts = [], []
    for entry in entries:
        key, taken = (repr(entry["series"]),), []
        for metric, measured in entry["metrics"].items():
            grid = grid_for(grids, BENCHMARK_PREFIX + metric, entry["method"])
            cell = _cell(measured)
            if has_value(grid.values.get(key)) and not has_value(cell):
                attempts.append(FailedAttempt.of(entry, metric))
            else:
                grid.shared["started_at"], grid.values[key] = entry["measured_at"], cell
                taken.append(metric)
        stored.append(with_metrics(entry, taken))
    return stored, attempts


def read_record(path: Path) -> Record:
    """A record that is about to be updated: empty if it is absent, an error if it is damaged."""
    if not path.exists():
        return Record()
    try:
        record, damaged = parse_record(path.read_bytes())
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    if damaged:
        raise UsageError(
            f"{path} is damaged at line {damaged[0]}; repair it with `rnnbench merge` from an "
            "intact copy, or move it away, so that it isn't lost"
        )
    return record


def _cell(measured: Measurement) -> dict[str, Any]:
    status = STATUS.get(measured.get("verdict", ""), "ok")
    if status != "ok":
        return {"result": None if status == "failed" else math.nan}
    cell: dict[str, Any] = {"result": measured["value"]}
    if rounds := measured.get("rounds"):
        best = sorted(min(samples) for samples in rounds)
        cell |= {
            "stats_ci_99_a": best[0],
            "stats_ci_99_b": best[-1],
            "stats_q_25": best[len(best) // 4],
            "stats_q_75": statistics.median_high(best[len(best) // 2 :]),
            "stats_number": measured["number"],
            "stats_repeat": len(best),
            "samples": best,
        }
    return cell


def save_machine(folder: Path, facts: Mapping[str, Any]) -> None:
    with locked(folder):
        write_json(folder / facts["machine"] / "machine.json", {**facts, "version": 1})


def save_benchmarks(folder: Path, benchmarks: Mapping[str, Any], keep_others: bool = True) -> None:
    """Update `benchmarks.json`. asv shows only the series that it lists, so none is taken off."""
    path = folder / "benchmarks.json"
    with locked(folder):
        try:
            listed = read_json(path)
        except UsageError:  # it holds no result, and every run writes it anew
            listed = {}
        listed = {name: b for name, b in listed.items() if keep_others or metric_of(name)}
        for name, benchmark in benchmarks.items():
            if metric_of(name) and not benchmark["params"][0]:
                continue
            if metric_of(name) and name in listed:
                series = dict.fromkeys([*listed[name]["params"][0], *benchmark["params"][0]])
                benchmark = {**benchmark, "params": [list(series)]}
            listed[name] = benchmark
        write_json(path, {**listed, "version": 2})
