"""What a run measures, as plain data. This module loads without torch."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

from rnnbench.cases.case import CELLS
from rnnbench.cases.model_variants import MODEL_VARIANTS
from rnnbench.cases.series import FIRST_CALL, METRICS, MODEL_CELL, Metric, Series
from rnnbench.cases.variant_names import BASELINES, COMPILING
from rnnbench.cases.workloads import NAMED_WORKLOADS
from rnnbench.checks import Scope
from rnnbench.errors import require_choice
from rnnbench.recurrences.built_in import FORMS
from rnnbench.store.entries import Shape

# Raise it when a case's numbers, the floor or the way of timing changes: results of different
# methods are never joined or compared.
_METHOD = "1"
_OWN_METHODS = {"inference_time": "2"}  # raised alone
# The method of a whole model's errors. It stands as their shape: asv has one version a metric.
MODEL_CHECK = "check-2"
ROUNDS = 5  # of timing, at the least
MOST_ROUNDS = 10  # for a time that keeps being disturbed
QUIET = 1.25  # the machine is at its best while its pace is within this factor of its best
SLOW_SECONDS = 0.1  # a call this long averages over short disturbances by itself
TIMEOUT = 120.0  # seconds for one measurement

Places = Sequence[str]  # where one thing has lain over time. The first that a commit has serves.
_Value = TypeVar("_Value")


def method_of(metric: Metric) -> str:
    return _OWN_METHODS.get(metric, _METHOD)


@dataclass(frozen=True)
class Project:
    """Where a build's targets lie."""

    root: str  # their paths start here
    top: str = ""  # of the checkout or working tree around it
    installed: bool = False  # then its modules are those in the environment
    in_place_of: str = ""  # the working tree's top, where a checkout uses the packages at hand
    lent: Mapping[str, str] = field(default_factory=dict)  # files it was given, with fingerprints
    is_past: bool = False  # it is a commit that isn't checked out, and so may lack a target


@dataclass(frozen=True)
class Plan:
    series: Sequence[str]
    targets: Mapping[str, Places] = field(default_factory=dict)  # of variants that aren't built in
    workloads: Mapping[str, Shape] = field(default_factory=dict)  # beyond the named ones
    recurrences: Mapping[str, Places] = field(default_factory=dict)  # for each cell that isn't
    interpret_triton: bool = False  # on the CPU
    # What to leave out of the verdict and add to it, each by a pattern of series ids.
    skip: Mapping[str, Sequence[str]] = field(default_factory=dict)
    also: Mapping[str, Sequence[str]] = field(default_factory=dict)
    thresholds: Mapping[str, float] = field(default_factory=dict)  # likewise
    budgets: Mapping[str, float | str] = field(default_factory=dict)  # a function by its place
    seq_lens: Mapping[str, Sequence[int]] = field(default_factory=dict)  # that its times go through
    model_variants: Mapping[str, Places] = field(default_factory=dict)  # those that aren't built in

    def threshold(self, series: str) -> float | None:
        return _of_last_match(self.thresholds, series)

    def budget(self, series: str) -> float | str | None:
        """What a user's code is held against gets none."""
        is_baseline = Series.parse(series).variant in set(BASELINES) - {*self.targets}
        return None if is_baseline and self.targets else _of_last_match(self.budgets, series)

    def lengths(self, series: str) -> Sequence[int]:
        return _of_last_match(self.seq_lens, series) or ()

    def target(self, series: Series) -> Places:
        """Empty for a built-in variant of a cell or a recurrence."""
        return self.targets.get(series.target_name, ())

    def own_variant(self, series: Series) -> Places:
        return self.model_variants.get(series.variant, ()) if series.is_model_variant else ()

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

    def metrics_of(self, series: str) -> list[Metric]:
        """Only a built-in variant has a compile time, whatever a user's own is called."""
        one = Series.parse(series)
        code = self.own_variant(one) if one.is_model_variant else self.target(one)
        has = {
            "compile_time": [*code, one.variant][0] in COMPILING,
            FIRST_CALL: self.lengths(series),
        }
        return [metric for metric in METRICS if has.get(metric, True)]

    def compared(self, named: Iterable[str] = ()) -> list[str]:
        """Beside a user's own code, `fused` or `reference` is only stored, unless it is `named`."""
        aside = set(BASELINES) - {*named, *self.targets} if self.targets else set()
        others = [series for series in self.series if Series.parse(series).variant not in aside]
        return others or list(self.series)

    @property
    def lists_of_places(self) -> list[Places]:
        """Of each target and recurrence that is loaded as `file.py:name` or `module:name`."""
        named = self.targets, self.recurrences, self.model_variants
        return [places for each in named for places in each.values() if ":" in places[0]]

    @property
    def places(self) -> list[str]:
        return [place for places in self.lists_of_places for place in places]

    def places_of(self, series: Series) -> list[str]:
        places = [
            *self.target(series),
            *self.recurrences.get(series.cell, ()),
            *self.own_variant(series),
        ]
        return [place for place in places if ":" in place]

    def with_places(self, changed: Callable[[str], str]) -> "Plan":
        targets, recurrences, variants = (
            {name: tuple(map(changed, places)) for name, places in named.items()}
            for named in (self.targets, self.recurrences, self.model_variants)
        )
        return replace(self, targets=targets, recurrences=recurrences, model_variants=variants)


def _of_last_match(by_pattern: Mapping[str, _Value], series: str) -> _Value | None:
    found = [value for pattern, value in by_pattern.items() if fnmatchcase(series, pattern)]
    return found[-1] if found else None


def names_file(target: str) -> bool:
    """Whether it is `file.py:name`, and not `package.module:name` or a variant's name."""
    return target.rpartition(":")[0].lower().endswith(".py")


def target_file(root: Path, target: str) -> Path | None:
    place = target.rpartition(":")[0]
    stem = place.replace(".", "/")
    names = [
        place,
        *(f"{base}{stem}{end}" for base in ("", "src/") for end in (".py", "/__init__.py")),
    ]
    return next((root / name for name in names if (root / name).is_file()), None)


def name_in(target: str) -> str:
    """Its last part, as a series id can hold it."""
    return re.sub(r"[^\w.+-]", "_", target.rpartition(":")[2]).lstrip(".+-")


def cell_name(cell: str) -> str:
    """What stands for the cell in a series id. A user's recurrence never takes a built-in name."""
    name = name_in(cell) if ":" in cell else cell
    return f"own-{name}" if ":" in cell and name in (*CELLS, *FORMS, MODEL_CELL) else name


def variant_name(variant: str) -> str:
    """Likewise for a model's variant."""
    name = name_in(variant) if ":" in variant else variant
    return f"own-{name}" if ":" in variant and name in MODEL_VARIANTS else name


def require_cell(cell: str) -> None:
    if not isinstance(cell, str) or ":" not in cell:
        require_choice("cell", cell, (*CELLS, *FORMS))
