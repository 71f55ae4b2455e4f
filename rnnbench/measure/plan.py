"""What a run measures, as plain data. This module loads without torch."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rnnbench.cases.case import CELLS, Case
from rnnbench.cases.series import DTYPES, MODEL_CELL, Series
from rnnbench.cases.workloads import DEFAULT_WORKLOAD, WORKLOADS, workload_case
from rnnbench.errors import UsageError, require_choice

# Raise it when a case's numbers, the floor or the way of timing changes: results of different
# methods are never joined or compared.
METHOD = "1"
OWN_METHODS = {"inference_time": "2"}  # raised alone: method 1 timed it in training mode
# The method of a whole model's errors. It stands as their shape: asv has one version a metric.
MODEL_CHECK = "check-2"
ROUNDS = 5  # of timing, at the least
MOST_ROUNDS = 10  # for a time that keeps being disturbed
QUIET = 1.25  # the machine is at its best while its pace is within this factor of its best
SLOW_SECONDS = 0.1  # a call this long averages over short disturbances by itself
TIMEOUT = 120.0  # seconds for one measurement
MARKER = "rnnbench-measured: "  # starts the line on which a benchmark tells asv's process the rest
BASELINE = "fused"


@dataclass(frozen=True)
class Plan:
    series: Sequence[str]
    targets: Mapping[str, str] = field(default_factory=dict)  # for each variant that isn't built in
    workloads: Mapping[str, dict[str, Any]] = field(default_factory=dict)  # beyond the named ones

    def narrowed(self, series: Sequence[Series]) -> "Plan":
        return replace(self, series=[str(one) for one in series])

    def case(self, series: Series) -> Case:
        return workload_case(series.cell, {**WORKLOADS, **self.workloads}[series.workload])


def names_file(target: str) -> bool:
    """Whether it is `file.py:name`, and not `package.module:name` or a variant's name."""
    return target.rpartition(":")[0].lower().endswith(".py")


def project_plan(
    variants: Mapping[str, Sequence[str]],
    workloads: Mapping[str, dict[str, Any]] | Sequence[str] | None = None,
    models: Mapping[str, str] | None = None,
    dtypes: Sequence[str] = ("float32",),
    devices: Sequence[str] = ("cpu", "cuda"),
) -> Plan:
    """Each of a project's variants, beside `fused`, on each workload; and each model."""
    shapes = _shapes(workloads or [DEFAULT_WORKLOAD])
    rows, targets = [], dict(models or {})
    for name in [*variants, *shapes, *targets]:
        if not re.fullmatch(r"\w[\w.+-]*", name):
            raise UsageError(f"the name {name!r} may hold only letters, digits and . _ + -")
    for name, definition in variants.items():
        if isinstance(definition, str) or len(definition) != 2 or name in targets:
            raise UsageError(
                f"give {name} once, as (cell, target), such as ('lstm', 'model.py:Mine')"
            )
        cell, targets[name] = definition
        require_choice("cell", cell, CELLS)
        if name == BASELINE != targets[name]:
            raise UsageError(f"{BASELINE} is torch's own layer; give your variant another name")
        for workload, shape in shapes.items():
            _require_shape(cell, workload, shape)
            rows += [(cell, name, workload), (cell, BASELINE, workload)]
    rows += [(MODEL_CELL, name, "own") for name in models or {}]
    for dtype in dtypes:
        require_choice("dtype", dtype, DTYPES)
    series = [Series(*row, dtype, device) for device in devices for dtype in dtypes for row in rows]
    own = {name: target for name, target in targets.items() if name != target}
    return Plan(list(dict.fromkeys(map(str, series))), own, shapes)


def _shapes(workloads: Mapping[str, dict[str, Any]] | Sequence[str]) -> dict[str, dict[str, Any]]:
    if isinstance(workloads, Mapping):
        return dict(workloads)
    for name in workloads:
        require_choice("workload", name, WORKLOADS)
    return {name: WORKLOADS[name] for name in workloads}


def _require_shape(cell: str, name: str, shape: dict[str, Any]) -> None:
    try:
        case = workload_case(cell, shape)
    except (TypeError, ValueError) as error:
        raise UsageError(f"the workload {name}: {error}") from None
    if name in WORKLOADS and case != workload_case(cell, WORKLOADS[name]):
        raise UsageError(f"{name} is a built-in workload of another shape; give yours another name")
