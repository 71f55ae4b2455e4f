"""Commands that give a stored answer again when they are pasted."""

import re
import shlex
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from rnnbench.cases.series import ERROR_METRICS, FILTERS, Filters, Series
from rnnbench.errors import UsageError
from rnnbench.history.table.samples import entry_of
from rnnbench.history.table.setups import Setup
from rnnbench.history.table.workloads import named_shape
from rnnbench.store.entries import Shape
from rnnbench.store.location import results_folder

_DEFAULTS = {"dtype": "float32", "device": "cpu"}


class Command(NamedTuple):
    text: str
    note: str = ""  # what to know before running it, such as that it downloads torch


def point_command(folder: Path, row: pd.Series, setup: Setup) -> Command:
    """Measures a row again: its commit, with its packages."""
    if pd.isna(row["metric"]):
        return Command(asv_command(row, "run", f"{row['commit'][:12]}^!"))
    chosen = selection(folder, row, telling(row["metric"]))
    return Command(run_text(folder, row, setup, chosen), caution([row], [setup]))


def compare_command(
    folder: Path, base: str, head: str, filters: Filters | None = None, machine: str = ""
) -> Command:
    """Compares stored results, and measures nothing."""
    chosen = filters or {}
    words = [w for name in FILTERS for value in chosen.get(name, ()) for w in (f"--{name}", value)]
    words += ["--machine", machine] * bool(machine)
    return Command(shlex.join(["rnnbench", "compare", base, head, *words, *results_flag(folder)]))


def results_flag(folder: Path) -> list[str]:
    """Empty for the folder that a command takes by itself."""
    try:
        usual = results_folder(None).resolve() == folder.resolve()
    except UsageError:
        usual = False
    return [] if usual else ["--results", str(folder)]


def selection(folder: Path, row: pd.Series, metric: str) -> list[str]:
    """The arguments of `run`, `bisect` or `compare --measure` that pick this row's series."""
    chosen = {name: row[name] for name in Series._fields} | {"metric": metric}
    entry, words = entry_of(folder, row), []
    case = entry.get("case") or named_shape(row["workload"])
    if entry.get("target") and case:  # a whole model has no case
        words = ["--target", entry["target"], *_case_flags(case)]
        chosen |= {"cell": entry.get("recurrence") or row["cell"], "variant": "", "workload": ""}
    for name, value in chosen.items():
        words += [f"--{name}", value] * (value not in ("", _DEFAULTS.get(name)))
    return words + ["--interpret-triton"] * bool(row["interpreted"])


def _case_flags(options: Shape) -> list[str]:
    flags = []
    for name, value in options.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            flags += [f"--{flag}", text]
    return flags


def telling(metric: str) -> str:
    """All errors come from one check, and drift is the one that decides its verdict."""
    return "drift" if metric in ERROR_METRICS else metric


def release(version: str) -> str:
    return version.partition("+")[0]


def pins(setup: Setup, apart_from: str = "torch") -> list[str]:
    wanted = {name: release(v) for name, v in setup.versions.items() if name != apart_from}
    return [word for name, version in wanted.items() for word in ("--with", f"{name}=={version}")]


def run_text(folder: Path, row: pd.Series, setup: Setup, chosen: list[str]) -> str:
    commit = [row["commit"][:12]] * (row["source"] == "commit")
    torch = ["--torch", release(setup.versions["torch"])] if "torch" in setup.versions else []
    words = [*commit, *torch, *pins(setup), *chosen, *results_flag(folder)]
    return shlex.join(["rnnbench", "run", *words])


def asv_command(row: pd.Series, *words: str) -> str:
    return shlex.join(["asv", *words, "--bench", f"^{re.escape(row['benchmark'])}\\b"])


def caution(rows: Iterable[pd.Series], setups: Iterable[Setup]) -> str:
    """What a command that measures these rows again can't do, and what it downloads."""
    try:
        at_hand = release(metadata.version("torch"))
    except metadata.PackageNotFoundError:
        at_hand = ""
    others = dict.fromkeys(release(setup.versions.get("torch", at_hand)) for setup in setups)
    said = []
    if any(row["source"] != "commit" for row in rows):
        said.append("That run was of no commit, so this measures the working tree.")
    if names := " and ".join(version for version in others if version != at_hand):
        said.append(f"The first time, this downloads torch {names}.")
    return " ".join(said)
