"""The command that shows a finding again."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from rnnbench.cases.series import ERROR_METRICS, Series
from rnnbench.history.findings.events import Event
from rnnbench.history.table.samples import entry_of
from rnnbench.history.table.setups import Setup
from rnnbench.history.table.workloads import named_shape
from rnnbench.store.entries import Shape

_DEFAULTS = {"dtype": "float32", "device": "cpu"}


def case_flags(options: Shape) -> list[str]:
    flags = []
    for name, value in options.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            flags += [
                f"--{flag}",
                ",".join(map(str, value)) if isinstance(value, list) else str(value),
            ]
    return flags


def selection(folder: Path, row: pd.Series, metric: str) -> list[str]:
    """The arguments of `run` or `compare --measure` that pick this row's series."""
    chosen = {name: row[name] for name in Series._fields} | {"metric": metric}
    entry, words = entry_of(folder, row), []
    case = entry.get("case") or named_shape(row["workload"])
    if entry.get("target") and case:  # a whole model has no case
        words = ["--target", entry["target"], *case_flags(case)]
        chosen |= {"cell": entry.get("recurrence") or row["cell"], "variant": "", "workload": ""}
    for name, value in chosen.items():
        words += [f"--{name}", value] * (value not in ("", _DEFAULTS.get(name)))
    return words + ["--interpret-triton"] * bool(row["interpreted"])


def run_command(folder: Path, row: pd.Series, setup: Setup) -> str:
    """Measures the working tree as this row was measured."""
    if pd.isna(row["metric"]):
        return _asv(row, "run", f"{row['commit'][:12]}^!")
    return _run(setup, selection(folder, row, _telling(row["metric"])))


def change_command(
    folder: Path, event: Event, rows: Sequence[pd.Series], setups: Mapping[str, Setup]
) -> str:
    """`rows` are of the series, of the run before the change, and of the run that has it."""
    row, axis = rows[0], event.axis
    old, new = (setups[side["setup"]] for side in rows[1:])
    if axis == "commit":
        sides = [side["commit"][:12] for side in rows[1:]]
    else:
        sides = [f"{axis}={_release(setup.versions[axis])}" for setup in (old, new)]
    if pd.isna(row["metric"]):
        stored = shlex.join(["rnnbench", "compare", *sides, "--machine", row["machine"]])
        return _asv(row, "continuous", *sides) if axis == "commit" else stored
    chosen = selection(folder, row, _telling(row["metric"]) if event.turn else row["metric"])
    if axis == "commit" and not all(side["source"] == "commit" for side in rows[1:]):
        return _run(new, chosen)
    if axis == "commit" or old.upgrades(new) == [axis]:
        pins = _pins(new, "torch" if axis == "commit" else axis)
        return shlex.join(["rnnbench", "compare", *sides, "--measure", *pins, *chosen])
    # Each side needs its own versions of several packages, which only `run` can be told.
    names = ["cell", "dtype", "device"] if "--target" in chosen else Series._fields
    filters = [word for name in names for word in (f"--{name}", row[name])]
    stored = shlex.join(["rnnbench", "compare", *sides, *filters])
    return "; ".join([_run(old, chosen), _run(new, chosen), stored])


def _telling(metric: str) -> str:
    """All errors come from one check, and drift is the one that decides its verdict."""
    return "drift" if metric in ERROR_METRICS else metric


def _release(version: str) -> str:
    return version.partition("+")[0]


def _pins(setup: Setup, apart_from: str) -> list[str]:
    pins = {name: _release(v) for name, v in setup.versions.items() if name != apart_from}
    return [word for name, version in pins.items() for word in ("--with", f"{name}=={version}")]


def _run(setup: Setup, chosen: list[str]) -> str:
    torch = ["--torch", _release(setup.versions["torch"])] if "torch" in setup.versions else []
    return shlex.join(["rnnbench", "run", *torch, *_pins(setup, "torch"), *chosen])


def _asv(row: pd.Series, *words: str) -> str:
    return shlex.join(["asv", *words, "--bench", f"^{re.escape(row['benchmark'])}\\b"])
