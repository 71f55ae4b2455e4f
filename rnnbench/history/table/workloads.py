"""The sizes behind a stored workload's name, and that name in words."""

import json
import re
from collections.abc import Mapping

import pandas as pd

from rnnbench.cases.case import SIZES
from rnnbench.cases.series import OWN_INPUTS, Series
from rnnbench.cases.workloads import DEFAULT_LENGTH, GPU_WORKLOADS, LENGTH_WORKLOADS, WORKLOADS
from rnnbench.store.entries import Shape
from rnnbench.units import counted

# The names that a run makes up, for sizes that a user gave on the command line.
_OF_CELL = re.compile(r"t(\d+)-b(\d+)-i(\d+)-h(\d+)(?:-([0-9a-f]{6}))?")
_OF_RECURRENCE = re.compile(r"length-(\d+)(?:-batch-(\d+))?")
_COUNTED = {"seq_len": "step", "num_layers": "layer"}


def shapes(rows: pd.DataFrame) -> dict[str, Shape]:
    """Each workload's shape, from its newest record or else its name. Empty if neither has it."""
    told = rows[["workload", "case"]].drop_duplicates(keep="last").dropna(subset="workload")
    recorded = {name: json.loads(case) for name, case in told.dropna().itertuples(index=False)}
    return {name: recorded.get(name) or named_shape(name) for name in told["workload"]}


def named_shape(name: str) -> Shape:
    if sizes := _OF_CELL.fullmatch(name):
        return dict(zip(SIZES, map(int, sizes.groups()[:4])))
    if sizes := _OF_RECURRENCE.fullmatch(name):
        usual = LENGTH_WORKLOADS[DEFAULT_LENGTH]["batch"]
        return {"seq_len": int(sizes[1]), "batch": int(sizes[2] or usual)}
    return {**WORKLOADS, **GPU_WORKLOADS}.get(name, {})


def shape_words(shape: Shape) -> str:
    """Such as "32 steps, batch 16, input 32, hidden 64, bidirectional"."""
    words = []
    for name in [*(size for size in SIZES if size in shape), *sorted(shape.keys() - {*SIZES})]:
        value, plain = shape[name], name.removesuffix("_size") if name in SIZES else name
        plain = plain.replace("_", " ")
        if name in _COUNTED and isinstance(value, int):
            words.append(counted(value, _COUNTED[name]))
        elif isinstance(value, bool):
            words.append(plain if value else f"no {plain}")
        elif isinstance(value, list | tuple):
            words.append(f"{plain} {' '.join(map(str, value[:6]))}{' …' if len(value) > 6 else ''}")
        else:
            words.append(f"{plain} {value}")
    return ", ".join(words)


def workload_words(name: str, known: Mapping[str, Shape]) -> str:
    """A name that somebody chose stays as it is."""
    shape = known.get(name) or named_shape(name)
    if made_up := _OF_CELL.fullmatch(name):
        return shape_words(shape) + (", further options" if made_up[5] and len(shape) == 4 else "")
    return "its own inputs" if name == OWN_INPUTS and not shape else name


def series_words(label: str, known: Mapping[str, Shape]) -> str:
    """A series' label, with a workload whose name says nothing taken out and spelled out."""
    if label.count("/") != len(Series._fields) - 1:
        return label
    cell, variant, workload, dtype, device = Series.parse(label)
    words = workload_words(workload, known)
    return label if words == workload else f"{cell}/{variant}/{dtype}/{device} on {words}"
