"""Commands that give a stored answer again when they are pasted."""

import re
import shlex
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from rnnbench.cases.series import (
    ERROR_METRICS,
    MODEL_CELL,
    OWN_INPUTS,
    ROUND_METRICS,
    STORED_FILTERS,
    Filters,
    Series,
)
from rnnbench.errors import UsageError
from rnnbench.git import ask_git
from rnnbench.history.table.samples import entry_of
from rnnbench.history.table.setups import Setup
from rnnbench.history.table.workloads import named_shape
from rnnbench.store.entries import Shape
from rnnbench.store.location import results_folder

_DEFAULTS = {"dtype": "float32", "device": "cpu"}


class Command(NamedTuple):
    text: str
    downloads: Sequence[str] = ()  # versions of torch
    of_no_commit: bool = False

    @property
    def note(self) -> str:
        """What to know before running it."""
        said = (
            ["That run was of no commit, so this measures the working tree."]
            if self.of_no_commit
            else []
        )
        torch = f"torch {' and '.join(dict.fromkeys(self.downloads))}".strip()
        return " ".join(
            said + ([f"The first time, this downloads {torch}."] if self.downloads else [])
        )


def point_command(folder: Path, row: pd.Series, setup: Setup, any_commit: bool = False) -> Command:
    """Measures a row again, with its packages. With `any_commit`, a built-in variant of the
    installed rnnbench serves, and else the row's own commit is built.
    """
    if pd.isna(row["metric"]):
        return Command(asv_command(row, "run", f"{row['commit'][:12]}^!"))
    chosen = selection(folder, row, telling(row["metric"]))
    if can_build(row) and not (any_commit and pd.isna(row["target"])):
        found = run_command(row, setup, chosen)  # the folder has it already, so it would be skipped
        return found._replace(text=f'{found.text} --results "$(mktemp -d)"')
    return _of_working_tree(row, setup, [*chosen, *storing_flag(folder)])


def compare_command(
    folder: Path, base: str, head: str, filters: Filters | None = None, machine: str = ""
) -> Command:
    """Compares stored results, and measures nothing."""
    chosen = filters or {}
    words = [
        w for name in STORED_FILTERS for value in chosen.get(name, ()) for w in (f"--{name}", value)
    ]
    words += ["--machine", machine] if machine else []
    words += ["--example"] if is_example(folder) else results_flag(folder)
    return Command(shlex.join(["rnnbench", "compare", base, head, *words]))


def accept_command(folder: Path, finding: str) -> Command:
    """It ends in an empty reason, which `accept` refuses: that is the user's to give."""
    words = ["rnnbench", "accept", finding, *results_flag(folder), "--reason", ""]
    return Command(shlex.join(words))


def is_example(folder: Path) -> bool:
    return folder.name == "example" and (folder.parent / "server.py").is_file()


def results_flag(folder: Path) -> list[str]:
    """Empty for the folder that a command takes by itself."""
    try:
        usual = results_folder(None).resolve() == folder.resolve()
    except UsageError:
        usual = False
    return [] if usual else ["--results", str(folder)]


def storing_flag(folder: Path) -> list[str]:
    """For a command that measures. The shipped example is never added to."""
    return [] if is_example(folder) else results_flag(folder)


def selection(folder: Path, row: pd.Series, metric: str) -> list[str]:
    """The arguments of `run`, `bisect` or `compare --measure` that pick this row's series."""
    chosen = {name: row[name] for name in Series._fields} | {"metric": metric}
    entry, words = entry_of(folder, row), []
    case = entry.get("case") or named_shape(row["workload"])
    places = entry.get("places") or filter(None, [entry.get("target")])
    target = [word for place in places for word in ("--target", place)]
    if target and row["cell"] == MODEL_CELL:  # it brings its own inputs
        variant = "" if row["workload"] == OWN_INPUTS else entry.get("variant", row["variant"])
        words, chosen = target, chosen | {"cell": "", "workload": "", "variant": variant}
    elif target and case:
        words = [*target, *_case_flags(case)]
        chosen |= {"cell": entry.get("recurrence") or row["cell"], "variant": "", "workload": ""}
    for name, value in chosen.items():
        words += [f"--{name}", value] if value not in ("", _DEFAULTS.get(name)) else []
    words += [word for name in entry.get("skip", ()) for word in ("--skip", name)]
    words += [word for name in entry.get("also", ()) for word in ("--also", name)]
    words += ["--budget", str(entry["budget"])] if "budget" in entry else []
    words += (
        ["--seq-lens", ",".join(map(str, entry["seq_lens"]))]
        if metric in ROUND_METRICS and "seq_lens" in entry
        else []
    )
    words += (
        ["--threads", str(row["threads"])]
        if pd.notna(row["threads"]) and row["threads"] > 1
        else []
    )
    return words + (["--interpret-triton"] if row["interpreted"] else [])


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
    names = sorted(setup.versions.keys() - {apart_from}, key=lambda name: (name != "torch", name))
    wanted = {name: release(setup.versions[name]) for name in names}
    return [word for name, version in wanted.items() for word in ("--with", f"{name}=={version}")]


def can_build(row: pd.Series, at: pd.Series | None = None) -> bool:
    """Its series, `at` another row's commit or at its own.

    A built-in variant's commit is one of rnnbench's, which needs a worker to be measured.
    """
    run = row if at is None else at
    if run["source"] != "commit":
        return False
    worker = f"{run['commit']}:rnnbench/measure/worker.py"
    return pd.notna(row["target"]) or ask_git(Path(), "cat-file", "-e", worker) is not None


def _torch_at_hand() -> str:
    return next((release(found.version) for found in metadata.distributions(name="torch")), "")


def built_with(row: pd.Series, setup: Setup) -> tuple[list[str], list[str]]:
    """The flags that give a commit this row's packages, and the torch that they download."""
    torch = release(setup.versions.get("torch", ""))
    if row["environment"].startswith("existing-") and torch == _torch_at_hand():
        return ["--existing", *pins(setup)], []
    return pins(setup, ""), [torch]


def not_at_hand(setups: Iterable[Setup]) -> list[str]:
    """The torch that a command downloads to measure the working tree."""
    wanted = (release(setup.versions.get("torch", "")) for setup in setups)
    return [version for version in wanted if version not in ("", _torch_at_hand())]


def run_command(row: pd.Series, setup: Setup, chosen: list[str]) -> Command:
    if can_build(row):
        flags, torch = built_with(row, setup)
        return Command(shlex.join(["rnnbench", "run", row["commit"][:12], *flags, *chosen]), torch)
    return _of_working_tree(row, setup, chosen)


def _of_working_tree(row: pd.Series, setup: Setup, chosen: list[str]) -> Command:
    text = shlex.join(["rnnbench", "run", *pins(setup, ""), *chosen])
    return Command(text, not_at_hand([setup]), row["source"] != "commit")


def asv_command(row: pd.Series, *words: str) -> str:
    return shlex.join(["asv", *words, "--bench", f"^{re.escape(row['benchmark'])}\\b"])
