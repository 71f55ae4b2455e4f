"""Named shapes. Stored results refer to them, so add a name rather than change one."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from rnnbench.cases.case import SIZES, Case
from rnnbench.errors import require_choice
from rnnbench.recurrences.cells import CELLS


def _shape(*sizes: int, **options: Any) -> dict[str, Any]:
    return dict(zip(SIZES, sizes), **options)


WORKLOADS = {
    "tiny": _shape(8, 4, 8, 16),
    "small": _shape(24, 8, 16, 32),
    "odd": _shape(7, 3, 5, 13),
    "medium": _shape(32, 16, 32, 64),
    # One option each.
    "dropout-1": _shape(5, 2, 3, 4, num_layers=2, dropout=1.0),
    "bidirectional": _shape(12, 4, 8, 16, num_layers=2, bidirectional=True),
    "projected": _shape(12, 4, 8, 16, num_layers=2, proj_size=6),
    "batch-first": _shape(12, 4, 8, 16, batch_first=True),
    "strided": _shape(12, 4, 8, 16, contiguous=False),
    "fixed-state": _shape(8, 4, 8, 16, no_grad=("x", "h0", "c0")),
    # From the field.
    "relu-identity": _shape(100, 64, 1, 20, init="identity", bias=False),
    "fastrnns": _shape(100, 64, 512, 512),
    "word-lm": _shape(35, 20, 200, 200, num_layers=2),
    "word-lm-650": _shape(35, 20, 650, 650, num_layers=2),
    "imdb": _shape(150, 64, 125, 100),
    "streaming": _shape(1, 1, 512, 512),
    "ragged": _shape(300, 32, 64, 64, lengths=[300 - 150 * row // 31 for row in range(32)]),
    "ragged-padded": _shape(300, 32, 64, 64),
    "long": _shape(2048, 4, 8, 16),
    "gpu-cell": _shape(128, 128, 1024, 1024),
}
# For a recurrence that makes its own inputs. They differ only in length, so they chart along it.
LENGTH_WORKLOADS = {f"length-{n}": {"seq_len": n, "batch": 2} for n in (1, 16, 64, 256, 1024, 4096)}
BUILT_IN_SIZES = ("width", "heads")  # which only a built-in recurrence takes
RECURRENCE_SIZES = ("seq_len", "batch", *BUILT_IN_SIZES)
# For a built-in recurrence, at sizes that fill a GPU.
GPU_WORKLOADS = {
    "gpu-2048": {"seq_len": 2048, "batch": 4, "width": 64, "heads": 16},
    "gpu-4096": {"seq_len": 4096, "batch": 8, "width": 128, "heads": 16},
}
RECURRENCE_WORKLOADS = {**LENGTH_WORKLOADS, **GPU_WORKLOADS}
NAMED_WORKLOADS: dict[str, Mapping[str, Any]] = {**WORKLOADS, **RECURRENCE_WORKLOADS}
DEFAULT_LENGTH = "length-256"
TIMED_WIDTH = 32  # of a built-in recurrence in a workload that gives none
DEFAULT_WORKLOAD = "medium"  # for a target that comes with no shape


def workload_case(cell: str, shape: Mapping[str, Any]) -> Case:
    """The case of a workload for one cell. A workload may name `c0`, which only an LSTM has."""
    require_choice("cell", cell, CELLS)
    no_grad = [
        name for name in shape.get("no_grad", ()) if name != "c0" or "c" in CELLS[cell].states
    ]
    return Case(cell, **{**shape, "no_grad": no_grad})


def checked_sizes(proj_size: int) -> dict[str, int]:
    """Those from which the default check of a cell starts."""
    return {"seq_len": 12, "batch": 4, "input_size": 8, "hidden_size": max(16, 2 * proj_size)}


def fingerprint(shape: Mapping[str, object]) -> str:
    return hashlib.sha256(json.dumps(shape, sort_keys=True).encode()).hexdigest()[:6]


def length_name(sizes: Mapping[str, int]) -> str:
    """A name that only these sizes of a recurrence have."""
    if named := [name for name, shape in RECURRENCE_WORKLOADS.items() if shape == sizes]:
        return named[0]
    usual = LENGTH_WORKLOADS[DEFAULT_LENGTH]
    others = (
        f"-{n}-{size}" for n, size in sizes.items() if n != "seq_len" and size != usual.get(n)
    )
    return f"length-{sizes['seq_len']}{''.join(others)}"


def workload_name(case: Case) -> str:
    """A name that only this shape has."""
    for name, shape in WORKLOADS.items():
        if json.dumps(shape, sort_keys=True) == json.dumps(case.given(), sort_keys=True):
            return name
    sizes = f"t{case.seq_len}-b{case.batch}-i{case.input_size}-h{case.hidden_size}"
    return sizes if len(case.given()) == len(SIZES) else f"{sizes}-{fingerprint(case.given())}"
