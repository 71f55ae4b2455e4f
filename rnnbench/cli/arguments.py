"""What the flags that were given stand for."""

import argparse
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from rnnbench import hardware
from rnnbench.cases.case import CELLS, Case
from rnnbench.cases.series import STORED_FILTERS, Filters
from rnnbench.cases.workloads import BUILT_IN_SIZES, DEFAULT_WORKLOAD, RECURRENCE_SIZES, WORKLOADS
from rnnbench.errors import UsageError
from rnnbench.measure.plan import cell_name, variant_name
from rnnbench.recurrences.built_in import FORMS

MEASURING = {  # the flags that mean nothing for stored results
    "target": "--target",
    "suite": "--suite",
    "index_url": "--index-url",
    "existing": "--existing",
    "pins": "--with",
    "interpret_triton": "--interpret-triton",
    "skip": "--skip",
    "also": "--also",
    "budget": "--budget",
    "seq_lens": "--seq-lens",
}
_MOST_THREADS = 1024
CELL_HELP = f"{', '.join([*CELLS, *FORMS])}, or a Recurrence as file.py:name"


def filters_of(arguments: argparse.Namespace) -> Filters:
    wanted = {name: getattr(arguments, name, None) for name in STORED_FILTERS}
    given = {name: names for name, names in wanted.items() if names}
    names = {"cell": cell_name, "variant": variant_name}
    return given | {key: list(map(names[key], given[key])) for key in names.keys() & given.keys()}


def threads_of(arguments: argparse.Namespace) -> list[int]:
    counts = list(dict.fromkeys(arguments.threads or [hardware.thread_count()]))
    if max(counts) > _MOST_THREADS:
        raise UsageError(f"--threads may be {_MOST_THREADS:,} at most, got {max(counts):,}")
    return counts


def case_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The sizes and arguments of `Case` that were given as flags."""
    names = [*(field.name for field in fields(Case)[1:]), *BUILT_IN_SIZES]
    options = {
        name: value for name in names if (value := getattr(arguments, name, None)) is not None
    }
    for name in options.keys() & {"lengths", "no_grad"}:
        options[name] = [item for group in options[name] for item in group]
    if options.get("lengths"):
        options = {"seq_len": max(options["lengths"]), "batch": len(options["lengths"])} | options
    return options


def cell_of(arguments: argparse.Namespace) -> str:
    cells = [arguments.cell] if isinstance(arguments.cell, str) else arguments.cell or []
    if len(cells) != 1:
        raise UsageError(f"give --cell once, as one of {CELL_HELP}")
    return str(cells[0])


def case_of(arguments: argparse.Namespace, workload: str = DEFAULT_WORKLOAD) -> Case:
    """A size that isn't given is the workload's."""
    if (options := case_options(arguments)).keys() & set(BUILT_IN_SIZES):
        raise UsageError("--width and --heads are for a built-in recurrence; use --hidden-size")
    return Case(cell_of(arguments), **WORKLOADS[workload] | options)


def require_only_length(options: Mapping[str, object]) -> None:
    if other := options.keys() - set(RECURRENCE_SIZES):
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in sorted(other))
        raise UsageError(f"a recurrence makes its own inputs, so leave out {flags}")
