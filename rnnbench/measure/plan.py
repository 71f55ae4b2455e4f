"""What a run measures, as plain data. This module loads without torch."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatchcase

from rnnbench.cases.case import CELLS
from rnnbench.cases.series import MODEL_CELL, Series
from rnnbench.cases.workloads import NAMED_WORKLOADS
from rnnbench.checks import Scope
from rnnbench.errors import require_choice
from rnnbench.recurrences.built_in import FORMS
from rnnbench.store.entries import Shape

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
BASELINES = FUSED, REFERENCE = "fused", "reference"  # beside a cell's target, and a recurrence's


@dataclass(frozen=True)
class Plan:
    series: Sequence[str]
    targets: Mapping[str, str] = field(default_factory=dict)  # for each variant that isn't built in
    workloads: Mapping[str, Shape] = field(default_factory=dict)  # beyond the named ones
    recurrences: Mapping[str, str] = field(default_factory=dict)  # for each cell that isn't
    interpret_triton: bool = False  # on the CPU
    # What to leave out of the verdict and add to it, each by a pattern of series ids.
    skip: Mapping[str, Sequence[str]] = field(default_factory=dict)
    also: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def scope(self, series: Series, regimes: Iterable[str] | None = None) -> Scope:
        """A series that has no `regimes` passes over the names of other series' regimes."""
        skip, also = (
            [name for key, names in by.items() if fnmatchcase(str(series), key) for name in names]
            for by in (self.skip, self.also)
        )
        return Scope.of(skip, also, skip if regimes is None else regimes)

    def narrowed(self, series: Sequence[Series]) -> "Plan":
        return replace(self, series=[str(one) for one in series])

    def shape(self, series: Series) -> Shape | None:
        return {**NAMED_WORKLOADS, **self.workloads}.get(series.workload)

    @property
    def places(self) -> list[str]:
        """Each `file.py:name` and `package.module:name` that it loads."""
        return [own for own in (*self.targets.values(), *self.recurrences.values()) if ":" in own]

    def to_json(self) -> str:
        """Without what is empty, which an older commit of rnnbench may not know."""
        return json.dumps({k: v for k, v in asdict(self).items() if v or k == "series"})


def names_file(target: str) -> bool:
    """Whether it is `file.py:name`, and not `package.module:name` or a variant's name."""
    return target.rpartition(":")[0].lower().endswith(".py")


def name_in(target: str) -> str:
    """Its last part, as a series id can hold it."""
    return re.sub(r"[^\w.+-]", "_", target.rpartition(":")[2]).lstrip(".+-")


def cell_name(cell: str) -> str:
    """What stands for the cell in a series id. A user's recurrence never takes a built-in name."""
    name = name_in(cell) if ":" in cell else cell
    return f"own-{name}" if ":" in cell and name in (*CELLS, *FORMS, MODEL_CELL) else name


def require_cell(cell: str) -> None:
    if not isinstance(cell, str) or ":" not in cell:
        require_choice("cell", cell, (*CELLS, *FORMS))
